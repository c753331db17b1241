//! Calls to a mod's tools.

use std::{fmt::Display, sync::Arc, time::Duration};

use bytes::Bytes;
use modhost_common::{
    error::{Code, Error, Result},
    json::{Fields, Refusal},
};
use modhost_protocol::{
    Caller, JsonText, RawJson,
    contract::method,
    messages::ToolReply,
    text::{excerpt, nearest},
};
use serde::Serialize;

use super::{
    delivery::{Call, CallPolicy},
    forward::Work,
    mod_dispatcher::ModDispatcher,
    permit::CallPermit,
    request::Request,
    stream::OpenStream,
    tally::Answered,
};
use crate::instance::{AdaptedCall, CheckedRegistrations};

/// A call waits for its check as long as it would for its answer, and at least this long.
const LEAST_WAIT_FOR_CHECK: Duration = Duration::from_secs(10);

/// [`ToolCall`](modhost_protocol::messages::ToolCall), borrowed.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ToolDelivery<'a> {
    name: &'a str,
    arguments: RawJson,
    caller: &'a Caller,
    timeout_ms: u64,
    request_id: &'a str,
}

impl CallPermit {
    /// Returns the result as the mod sent it.
    pub async fn call_tool(
        mut self,
        request: &Arc<Request>,
        name: &str,
        arguments: RawJson,
    ) -> Result<Bytes> {
        let call =
            ToolDelivery { name, arguments, caller: &request.caller, timeout_ms: 0, request_id: &request.id };
        let (result, _) = self.deliver(request, call).await?;
        self.hold_answer(result)
    }
}

impl ModDispatcher {
    /// By its last registrations.
    pub fn is_read_only_tool(&self, name: &str) -> bool {
        self.registered().is_some_and(|registered| registered.has_read_only_tool(name))
    }
}

impl Call for ToolDelivery<'_> {
    const METHOD: &'static str = method::TOOL_CALL;
    const HAS_CALLER: bool = true;
    type Reply = (Bytes, Answered);

    async fn resolve(
        &mut self,
        registered: &Arc<CheckedRegistrations>,
        default_timeout: Duration,
    ) -> Result<CallPolicy> {
        let name = self.name;
        let (tool, schema) = registered.tool(name).ok_or_else(|| no_such_tool(name, registered))?;
        let timeout = tool.timeout_ms.map_or(default_timeout, Duration::from_millis);
        let unfit = |why: &dyn Display| {
            Code::InvalidArguments
                .because(format!("the arguments do not fit the tool `{name}`: {why}"))
                .fix("`modhost tools --json` shows each tool's schema")
        };
        let arguments = self.arguments.as_str();
        if !arguments.trim_start().starts_with('{') {
            return Err(unfit(&"they must be an object"));
        }
        let unchecked = |why: &dyn Display| {
            Code::Overloaded
                .because(format!("the arguments for `{name}` are not judged: {why}"))
                .fix("try again shortly")
        };
        // An MCP server judges its own arguments. Many take more than their schemas say, and clients rely on that.
        let known = if registered.is_adapted() { Some(Ok(())) } else { schema.check_if_cheap(arguments) };
        let verdict = match known {
            Some(verdict) => verdict,
            None => {
                let sender = format!("{:?} {:?}", self.caller.kind, self.caller.id);
                let check = schema.check_apart(arguments, &sender);
                let checked = Box::pin(tokio::time::timeout(timeout.max(LEAST_WAIT_FOR_CHECK), check)).await;
                checked.map_err(|_| unchecked(&"this caller has too many costly schema checks waiting"))?
            }
        };
        verdict.map_err(
            |why| if matches!(why, Refusal::NotChecked(_)) { unchecked(&why) } else { unfit(&why) },
        )?;
        self.timeout_ms = timeout.as_millis().try_into().unwrap_or(u64::MAX);
        Ok(CallPolicy { is_idempotent: tool.is_idempotent(), is_transactional: tool.transactional, timeout })
    }

    fn is_read_only(&self, registered: &CheckedRegistrations) -> bool {
        registered.has_read_only_tool(self.name)
    }

    fn check_pins(&self, registered: &CheckedRegistrations, pins: &[String]) -> Result<()> {
        if pins.iter().any(|pin| Some(pin.as_str()) == registered.digest_of(self.name)) {
            return Ok(());
        }
        Err(Code::Conflict
            .because(format!("the tool `{}` has just changed, so it was not called", excerpt(self.name)))
            .fix("list the tools again"))
    }

    fn params(&self) -> impl Serialize {
        self
    }

    fn as_adapted(&self) -> Option<AdaptedCall<'_>> {
        Some(AdaptedCall::Tool { name: self.name, arguments: &self.arguments })
    }

    fn as_forwarded(&self) -> (Work, Bytes) {
        (Work::Tool { name: self.name.into() }, self.arguments.as_str().to_owned().into())
    }

    fn describe(&self) -> String {
        format!("tool {}", self.name)
    }

    fn judge((_, answered): &Self::Reply) -> Answered {
        *answered
    }

    fn parse(result: Bytes, _: impl FnOnce() -> Option<OpenStream>) -> Result<Self::Reply, String> {
        let reply = Some(&result)
            .filter(|result| result.starts_with(b"{"))
            .map(|result| serde_json::from_slice::<ToolReply<JsonText>>(result));
        match reply.transpose().map_err(|why| why.to_string())? {
            Some(ToolReply { json: None, content: None, structured_content: None, .. }) | None
                if !Fields::parse(&result).is_some_and(|fields| fields.requires_input()) =>
            {
                Err("it must be an object with `json`, `content` or `structuredContent`".into())
            }
            Some(ToolReply { is_error: Some(true), .. }) => Ok((result, Answered::ToolError)),
            _ => Ok((result, Answered::Well)),
        }
    }
}

fn no_such_tool(name: &str, registered: &CheckedRegistrations) -> Error {
    let error = Code::ToolNotFound.because(format!("the mod has no tool `{}`", excerpt(name)));
    match nearest(name, registered.registrations.tools.iter().map(|tool| tool.name.as_str())) {
        Some(near) => error.fix(format!("did you mean `{near}`?")),
        None => error.fix("`modhost tools` lists the tools"),
    }
}
