//! The verbs that read a set-up, and converge on one.

use std::collections::BTreeMap;

use bytes::Bytes;
use modhost_common::{
    error::{Code, Error, IoContext, Result},
    release::Provenance,
};
use modhost_engine::{
    engine::{
        Engine,
        verb::{Input, Streamed, Verb, Verbs},
    },
    request::body::Unread,
};
use modhost_package::source::{self, Contents, FetchedPackage, Source};
use tokio::io::AsyncWriteExt;

use crate::{Applied, ApplyRequest, ChangeOutcome, Enclosure, Exported, export::export};

pub const EXPORT: Verb<0, Exported> = Verb::get("export", "set-up")
    .summary("Get the mods, settings, agents and grants, with the secrets' keys alone.")
    .answers("`setUp` can be applied as it is");

pub const APPLY: Verb<0, Applied, Streamed<ApplyRequest>> = Verb::post("apply", "set-up")
.summary("Make the host match a set-up.")
.description("With `archives`, the JSON is followed by a NUL byte and then by the archives, so that all is checked before anything changes.")
.answers("Its faults, or else each change and how it ended")
.audit("apply");

pub(crate) fn verbs() -> Verbs {
    Verbs::new().add(EXPORT, async |engine, _| export(&engine).await).add(APPLY, apply)
}

async fn apply(
    engine: Engine,
    Input { body, audit, operator, .. }: Input<0, Streamed<ApplyRequest>>,
) -> Result<Applied> {
    let mut parts = Parts { body: body.unread, unread: Bytes::new() };
    let json = parts.until_nul(engine.limits().body_bytes).await?;
    // Parsed directly, because a setting that is as deep as the limit allows is deeper still inside the request.
    let request: ApplyRequest = serde_json::from_slice(&json).map_err(|why| {
        if why.is_data() {
            Code::InvalidArguments
                .because(format!("the body does not fit, at line {} column {}", why.line(), why.column()))
                .fix("/api/v1/openapi.json describes what it takes")
        } else {
            Error::invalid_json("the body", &why)
        }
    })?;
    let mut fetched_packages = BTreeMap::new();
    for entry in &request.archives {
        fetched_packages.insert(entry.mod_id.clone(), receive(&engine, &request, entry, &mut parts).await?);
    }
    let applied = crate::apply(&engine, request, fetched_packages, &operator).await?;
    if applied.changes.iter().all(|change| change.outcome == ChangeOutcome::Planned) {
        audit.skip();
    }
    if applied.changes.iter().any(|change| change.error.is_some()) {
        audit.fail(Code::Conflict);
    }
    Ok(applied)
}

async fn receive(
    engine: &Engine,
    request: &ApplyRequest,
    entry: &Enclosure,
    parts: &mut Parts,
) -> Result<FetchedPackage> {
    let context = engine.context();
    let Enclosure { mod_id, bytes, revision, signature } = entry;
    let written = request.set_up.mods.get(mod_id).and_then(|wanted| wanted.source.as_deref());
    let name = Source::parse(written.unwrap_or_default())?.location();
    source::check_length(&name, *bytes, &context.config.limits())?;
    let folder = context.root.staging();
    let mut archive = tokio::fs::File::from(source::spool_in(&folder)?);
    let mut left = *bytes;
    while left > 0 {
        let cut =
            || Code::InvalidArguments.because(format!("the body ends within {name}")).fix("send it again");
        let part = parts.next(left.try_into().unwrap_or(usize::MAX)).await?.ok_or_else(cut)?;
        archive.write_all(&part).await.cannot("write in", &folder)?;
        left -= part.len() as u64;
    }
    archive.flush().await.cannot("write in", &folder)?;
    Ok(FetchedPackage {
        contents: Contents::Archive(archive.into_std().await),
        provenance: Provenance {
            location: Some(name.clone()),
            revision: revision.clone(),
            ..Provenance::default()
        },
        name,
        signature: signature.clone(),
        warning: None,
    })
}

struct Parts {
    body: Unread,
    unread: Bytes,
}

impl Parts {
    async fn next(&mut self, at_most: usize) -> Result<Option<Bytes>> {
        while self.unread.is_empty() {
            let Some(part) = self.body.next_part().await? else { return Ok(None) };
            self.unread = part;
        }
        Ok(Some(self.unread.split_to(at_most.min(self.unread.len()))))
    }

    /// Reads up to the first NUL byte, or to the end of the body.
    async fn until_nul(&mut self, limit: usize) -> Result<Vec<u8>> {
        let mut head = Vec::new();
        while let Some(part) = self.next(usize::MAX).await? {
            let end = part.iter().position(|&byte| byte == 0);
            head.extend_from_slice(&part[..end.unwrap_or(part.len())]);
            if head.len() > limit {
                let message =
                    format!("the set-up is larger than the limit of {limit} bytes (limits.body_bytes)");
                return Err(Code::TooLarge.because(message).fix("apply it in parts, or raise the limit"));
            }
            if let Some(end) = end {
                self.unread = part.slice(end + 1..);
                break;
            }
        }
        Ok(head)
    }
}
