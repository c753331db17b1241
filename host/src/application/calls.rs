//! The application's calls to mods: runs of points, and tools.

use std::sync::Arc;

use bytes::Bytes;
use modhost_common::error::{Code, Error, Result};
use modhost_engine::{dispatch::Request, operations::users::caller_of};
use modhost_protocol::{
    Caller, CallerKind, JsonText, ModId, RawJson, User,
    messages::ToolReply,
    points::{All, Chain, First, Kind, Point},
};
use serde::{Serialize, de::DeserializeOwned};

use super::Host;

/// A host whose calls are made as one user. [`Host::as_user`] makes one.
#[derive(Clone, Copy, Debug)]
pub struct AsUser<'a> {
    host: &'a Host,
    user: &'a User,
}

/// What a run of a point gives.
pub trait Outcome<I, O> {
    /// For a [`Chain`], the last value. For a [`First`], the output if a mod gave one. For an [`All`], the outputs in
    /// the mods' order, each with its mod's id.
    type Value;

    #[doc(hidden)]
    fn of(input: I, outputs: Vec<(ModId, O)>) -> Self::Value;
}

/// What a tool answered.
#[derive(Clone, Debug)]
pub struct ToolResult(Bytes);

impl Host {
    /// Mods see this user as the caller, as do the services and the other mods that they call meanwhile.
    pub fn as_user<'a>(&'a self, user: &'a User) -> AsUser<'a> {
        AsUser { host: self, user }
    }

    /// Runs a point for no user. See [`AsUser::run`].
    pub async fn run<K: Kind, I: Serialize, O: DeserializeOwned>(
        &self,
        point: &Point<K, I, O>,
        input: I,
    ) -> Result<<Point<K, I, O> as Outcome<I, O>>::Value, Error>
    where
        Point<K, I, O>: Outcome<I, O>,
    {
        self.run_as(None, point, input).await
    }

    /// Calls a tool as the operator. Dropping the future cancels the call.
    pub async fn call_tool(
        &self,
        id: &str,
        tool: &str,
        arguments: impl Serialize,
    ) -> Result<ToolResult, Error> {
        self.call_tool_as(Caller::new(CallerKind::Operator).into(), id, tool, arguments).await
    }

    async fn run_as<K: Kind, I: Serialize, O: DeserializeOwned>(
        &self,
        user: Option<&User>,
        point: &Point<K, I, O>,
        input: I,
    ) -> Result<<Point<K, I, O> as Outcome<I, O>>::Value>
    where
        Point<K, I, O>: Outcome<I, O>,
    {
        let engine = self.engine();
        let undeclared = |error: Error| error.fix("declare it with `HostBuilder::point`");
        let declared = engine.context().points.get(point.name()).map_err(undeclared)?;
        if declared.declaration.mode != K::MODE {
            let why = format!(
                "`{}` is declared with the mode `{}`",
                point.name(),
                declared.declaration.mode.name()
            );
            return Err(Code::InvalidArguments.because(why).fix("run the same value that was declared"));
        }
        let mut outputs = Vec::new();
        if let Some(mods) = engine.dispatcher()?.extenders.of(point.name()) {
            let caller = user.map_or_else(|| Ok(Caller::new(CallerKind::Application).into()), caller_of)?;
            let request = Request::new(caller, None);
            let json = RawJson::from_value(&input).map_err(|why| Error::invalid_json("the input", &why))?;
            outputs =
                engine.begin_run(&declared, &request)?.through(&mods, json, |output| output.parse()).await?;
        }
        Ok(Point::<K, I, O>::of(input, outputs))
    }

    async fn call_tool_as(
        &self,
        caller: Arc<Caller>,
        id: &str,
        tool: &str,
        arguments: impl Serialize,
    ) -> Result<ToolResult> {
        let arguments =
            RawJson::from_value(&arguments).map_err(|why| Error::invalid_json("the arguments", &why))?;
        self.engine().call_tool(&Request::new(caller, None), id, tool, arguments).await.map(ToolResult)
    }
}

impl AsUser<'_> {
    /// Runs a point through the enabled mods that extend it. Dropping the future cancels the run.
    ///
    /// It fails if a mod rejects the input, which [`Error::rejection`] tells. Unless the point skips failures, it also
    /// fails if one is down, late or wrong.
    pub async fn run<K: Kind, I: Serialize, O: DeserializeOwned>(
        self,
        point: &Point<K, I, O>,
        input: I,
    ) -> Result<<Point<K, I, O> as Outcome<I, O>>::Value, Error>
    where
        Point<K, I, O>: Outcome<I, O>,
    {
        self.host.run_as(Some(self.user), point, input).await
    }

    /// Calls a tool. Whether this user may is for the application to decide.
    pub async fn call_tool(
        self,
        id: &str,
        tool: &str,
        arguments: impl Serialize,
    ) -> Result<ToolResult, Error> {
        self.host.call_tool_as(caller_of(self.user)?, id, tool, arguments).await
    }
}

impl<T> Outcome<T, T> for Chain<T> {
    type Value = T;

    fn of(input: T, mut outputs: Vec<(ModId, T)>) -> T {
        outputs.pop().map_or(input, |(_, last)| last)
    }
}

impl<I, O> Outcome<I, O> for First<I, O> {
    type Value = Option<O>;

    fn of(_: I, mut outputs: Vec<(ModId, O)>) -> Option<O> {
        outputs.pop().map(|(_, only)| only)
    }
}

impl<I, O> Outcome<I, O> for All<I, O> {
    type Value = Vec<(String, O)>;

    fn of(_: I, outputs: Vec<(ModId, O)>) -> Self::Value {
        outputs.into_iter().map(|(id, output)| (id.into(), output)).collect()
    }
}

impl ToolResult {
    /// Reads the tool's value: its `json`, or the `structuredContent` of an MCP result.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let value = self.reply().and_then(|reply| reply.json.or(reply.structured_content));
        let parsed = value.ok_or_else(|| "it has only `content`".to_owned()).and_then(JsonText::parse);
        parsed
            .map_err(|why| Code::ModError.because(format!("the tool's result does not fit its type: {why}")))
    }

    /// Whether it is an MCP result with `isError`.
    pub fn is_error(&self) -> bool {
        self.reply().is_some_and(|reply| reply.is_error == Some(true))
    }

    /// The whole result as JSON text, as the mod sent it.
    pub fn as_json(&self) -> &str {
        std::str::from_utf8(&self.0).unwrap_or_default()
    }

    fn reply(&self) -> Option<ToolReply<JsonText<'_>>> {
        serde_json::from_slice(&self.0).ok()
    }
}
