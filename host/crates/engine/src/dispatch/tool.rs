//! Calls to a mod's tools.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use modhost_common::{
    error::{Code, Error, Result},
    json::{Fields, Schema},
};
use modhost_protocol::{
    RawJson,
    contract::method,
    messages::{ToolCall, ToolReply},
    text::{excerpt, nearest},
};
use serde::Serialize;
use serde_json::Value;

use super::{
    delivery::{Call, CallPolicy, LARGE_BYTES},
    forward::Work,
    mod_dispatcher::CallPermit,
    request::Request,
    stream::OpenStream,
};
use crate::instance::{AdaptedCall, CheckedRegistrations};

impl CallPermit {
    /// Returns the result as the mod sent it.
    pub async fn call_tool(
        mut self,
        request: &Arc<Request>,
        name: &str,
        arguments: RawJson,
    ) -> Result<Bytes> {
        let caller = request.caller.clone();
        let request_id = request.id.clone();
        self.deliver(request, ToolCall { name: name.into(), arguments, caller, timeout_ms: 0, request_id })
            .await
    }
}

impl Call for ToolCall {
    const METHOD: &str = method::TOOL_CALL;
    type Reply = Bytes;

    async fn resolve(
        &mut self,
        registered: &Arc<CheckedRegistrations>,
        default_timeout: Duration,
    ) -> Result<CallPolicy> {
        let has_references =
            registered.tool(&self.name).is_some_and(|(_, schema)| schema.is_ok_and(Schema::has_references));
        let is_costly = has_references || self.arguments.as_str().len() >= LARGE_BYTES;
        let policy = if is_costly {
            let registered = Arc::clone(registered);
            let name = self.name.clone();
            let arguments = self.arguments.clone();
            tokio::task::spawn_blocking(move || check(&registered, &name, &arguments, default_timeout))
                .await??
        } else {
            check(registered, &self.name, &self.arguments, default_timeout)?
        };
        self.timeout_ms = policy.timeout.as_millis().try_into().unwrap_or(u64::MAX);
        Ok(policy)
    }

    fn params(&self) -> impl Serialize {
        self
    }

    fn as_adapted(&self) -> Option<AdaptedCall<'_>> {
        Some(AdaptedCall::Tool { name: &self.name, arguments: &self.arguments })
    }

    fn as_forwarded(&self) -> (Work, Bytes) {
        (Work::Tool { name: self.name.clone() }, self.arguments.as_str().to_owned().into())
    }

    fn describe(&self) -> String {
        format!("tool {}", self.name)
    }

    fn parse(result: Bytes, _: impl FnOnce() -> Option<OpenStream>) -> Result<Bytes, String> {
        let reply = Some(&result)
            .filter(|result| result.starts_with(b"{"))
            .map(|result| serde_json::from_slice(result));
        match reply.transpose().map_err(|why| why.to_string())? {
            Some(ToolReply { json: None, content: None, structured_content: None, .. }) | None
                if !Fields::parse(&result).is_some_and(|fields| fields.requires_input()) =>
            {
                Err("it must be an object with `json`, `content` or `structuredContent`".into())
            }
            _ => Ok(result),
        }
    }
}

fn check(
    registered: &CheckedRegistrations,
    name: &str,
    arguments: &RawJson,
    default_timeout: Duration,
) -> Result<CallPolicy> {
    let (tool, schema) = registered.tool(name).ok_or_else(|| no_such_tool(name, registered))?;
    let fits = |value: Value| {
        match schema {
            _ if !value.is_object() => Err("they must be an object".to_owned()),
            // If the host cannot compile an MCP server's schema, the server checks the arguments itself.
            Err(_) if registered.is_adapted() => Ok(()),
            schema => schema?.check(&value),
        }
    };
    arguments.parse().and_then(fits).map_err(|why| {
        Code::InvalidArguments
            .because(format!("the arguments do not fit the tool `{name}`: {why}"))
            .fix("`modhost tools --json` shows each tool's schema")
    })?;
    let timeout = tool.timeout_ms.map_or(default_timeout, Duration::from_millis);
    Ok(CallPolicy { is_idempotent: tool.is_idempotent(), timeout })
}

fn no_such_tool(name: &str, registered: &CheckedRegistrations) -> Error {
    let error = Code::ToolNotFound.because(format!("the mod has no tool `{}`", excerpt(name)));
    match nearest(name, registered.registrations.tools.iter().map(|tool| tool.name.as_str())) {
        Some(near) => error.fix(format!("did you mean `{near}`?")),
        None => error.fix("`modhost tools` lists the tools"),
    }
}
