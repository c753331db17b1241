//! One run of a point through the mods that extend it.

use std::sync::Arc;

use futures_util::{TryStreamExt, stream::FuturesUnordered};
use modhost_common::{
    error::{Code, Error, Result},
    json::{Refusal, Schema},
    util::before,
};
use modhost_protocol::{
    ModId, RawJson,
    points::{Mode, OnFailure, PointReply},
    text::shorten,
};
use modhost_sandbox::logs::Logs;
use tokio::time::Instant;

use super::Point;
use crate::{
    audit::Audit,
    dispatch::{Extenders, ModDispatcher, Ordered, Request},
};

const MAX_REASON_BYTES: usize = 4096;

pub struct Run<'a> {
    pub point: &'a Point,
    pub request: &'a Arc<Request>,
    pub extenders: &'a Extenders,
    pub audit: &'a Audit,
    pub logs: &'a Logs,
}

/// Reads a mod's output, or says why it is wrong.
type Parse<T> = fn(&RawJson) -> Result<T, String>;

impl Run<'_> {
    pub async fn check_input(&self, input: &RawJson) -> Result<()> {
        let name = &self.point.name;
        match self.check(self.point.input.as_ref(), input).await {
            Ok(()) => Ok(()),
            Err(why @ Refusal::NotChecked(_)) => Err(Code::Overloaded
                .because(format!("the input for `{name}` is not judged: {why}"))
                .fix("try again shortly")),
            Err(why) => Err(Code::InvalidArguments
                .because(format!("the input does not fit the point `{name}`: {why}"))
                .fix("`modhost points list --json` shows its schema")),
        }
    }

    /// The outputs with their mods, in the mods' order. A chain has only its last one, and none if all mods pass.
    pub async fn outputs<T>(&self, input: RawJson, parse: Parse<T>) -> Result<Vec<(ModId, T)>> {
        let Some(mods) = self.extenders.of(&self.point.name) else { return Ok(Vec::new()) };
        self.through(&mods, input, parse).await
    }

    /// [`Run::outputs`], for a caller that has looked up the point's mods.
    pub async fn through<T>(
        &self,
        mods: &Ordered,
        mut input: RawJson,
        parse: Parse<T>,
    ) -> Result<Vec<(ModId, T)>> {
        let mode = self.point.declaration.mode;
        if mode == Mode::All {
            let ask = |index: usize| {
                let (mod_dispatcher, input) = (&mods[index].1, &input);
                async move { Ok::<_, Error>((index, self.ask(mod_dispatcher, input, parse).await?)) }
            };
            let mut answers: Vec<_> =
                (0..mods.len()).map(ask).collect::<FuturesUnordered<_>>().try_collect().await?;
            answers.sort_by_key(|(index, _)| *index);
            return Ok(answers
                .into_iter()
                .filter_map(|(index, output)| Some((mods[index].1.id.clone(), output?.1)))
                .collect());
        }
        let mut last = None;
        for (_, mod_dispatcher) in mods.iter() {
            let Some((raw, output)) = self.ask(mod_dispatcher, &input, parse).await? else { continue };
            (input, last) = (raw, Some((mod_dispatcher.id.clone(), output)));
            if mode == Mode::First {
                break;
            }
        }
        Ok(Vec::from_iter(last))
    }

    /// `None` if the mod passes, or is left out.
    async fn ask<T>(
        &self,
        mod_dispatcher: &Arc<ModDispatcher>,
        input: &RawJson,
        parse: Parse<T>,
    ) -> Result<Option<(RawJson, T)>> {
        let (id, name, began) = (&mod_dispatcher.id, &self.point.name, Instant::now());
        let limit = self.point.timeout();
        let late = || {
            Code::Timeout
                .because(format!("`{id}` did not answer within {} ms", limit.as_millis()))
                .fix(format!("see `modhost show {id}`; the limit is the point's `timeoutMs`"))
        };
        let error = match self.call(mod_dispatcher, input, parse, began + limit).await {
            Ok(output) => return Ok(output),
            Err(error) if error.code != Code::Timeout => error,
            _ => late(),
        };
        self.audit.record_point(self.request, id, name, error.code(), began.elapsed());
        if error.code == Code::Rejected {
            return Err(error);
        }
        // It may have been disabled, or upgraded to a release that does not extend the point.
        let is_still_needed =
            self.extenders.of(name).is_some_and(|mods| mods.iter().any(|(_, other)| other.id == *id));
        if !is_still_needed || self.point.declaration.on_failure == OnFailure::Skip {
            return Ok(None);
        }
        let code = if error.code == Code::ModNotFound { Code::ModUnavailable } else { error.code };
        Err(Error { code, ..error }.during(format_args!("the point `{name}` failed")))
    }

    async fn call<T>(
        &self,
        mod_dispatcher: &Arc<ModDispatcher>,
        input: &RawJson,
        parse: Parse<T>,
        deadline: Instant,
    ) -> Result<Option<(RawJson, T)>> {
        let (id, name) = (&mod_dispatcher.id, &self.point.name);
        let mut permit = Arc::clone(mod_dispatcher).admit(self.request)?;
        permit.grow(input.as_str().len())?;
        let rejected = |reason: &str| {
            Error::rejected(
                id.as_str(),
                shorten(&self.logs.of(id).clean_for_caller(reason), MAX_REASON_BYTES),
            )
        };
        let raw = match permit.call_point(self.request, name, input, self.point.timeout()).await {
            Ok(None) => return Ok(None),
            Ok(Some(PointReply::Output(raw))) => raw,
            Ok(Some(PointReply::Reject(reason))) => return Err(rejected(&reason)),
            // A guard that throws is wrong, whatever status it names. The SDKs send a refusal as `reject`.
            Err(error) if matches!(error.code, Code::ModRefused(_)) => {
                return Err(self.wrong(id, &error.message));
            }
            Err(error) => return Err(error),
        };
        let checked = before(Some(deadline), self.check(self.point.output.as_ref(), &raw)).await;
        let checked =
            checked.ok_or_else(|| Code::Timeout.because("its output could not be checked in time"))?;
        let output = checked.map_err(|why| why.to_string()).and_then(|()| parse(&raw));
        output
            .map(|output| Some((raw, output)))
            .map_err(|why| self.wrong(id, &format!("its output does not fit: {why}")))
    }

    async fn check(&self, schema: Option<&Schema>, value: &RawJson) -> Result<(), Refusal> {
        let Some(schema) = schema else { return Ok(()) };
        schema.check(value.as_str(), || self.request.key.to_string()).await
    }

    /// The cause goes only to the log, since the application may pass the error on to its user.
    fn wrong(&self, id: &ModId, why: &str) -> Error {
        let request_id = &self.request.id;
        self.logs.of(id).note("error", &format!("point {} failed: {why}", self.point.name), Some(request_id));
        Code::ModError
            .because(format!("`{id}` gave a wrong answer"))
            .fix(format!("`modhost logs {id}` has the cause, under request {request_id}"))
    }
}
