//! Being asked before, and told after, an agent's tool call.

use std::{fmt, sync::Arc, time::Duration};

use modhost_protocol::{
    RawJson,
    listeners::{self, OnFailure},
    services::wire::HookCall,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

use crate::{
    Caller, Handler, Result, Verdict,
    handler::{Erased, Needs, erase},
};

/// A hook with options, for [`Mod::register`](crate::Mod::register). It needs the permission `hooks`.
///
/// It sees each agent's call to any mod's tool. A mod has at most one before and one after.
///
/// ```
/// # use mod_sdk::{testing::TestHost, *};
/// use mod_sdk::{Hook, Result, ToolUse, Verdict};
///
/// async fn guard(call: ToolUse) -> Result<Verdict> {
///     Ok(if call.tool() == "delete" { Verdict::Block("Ask first.".into()) } else { Verdict::Pass })
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
/// let host = TestHost::start(Mod::new().register(Hook::before_tool(guard).block_on_failure())).await?;
/// let verdict: Verdict = host.before_tool("files", "delete", json!({})).await?.json()?;
/// assert_eq!(verdict, Verdict::Block("Ask first.".into()));
/// # Ok(()) }
/// ```
#[must_use]
pub struct Hook<S = ()> {
    pub(crate) moment: Moment,
    pub(crate) wire: listeners::Hook,
    pub(crate) handler: Erased<S, Option<Verdict>>,
    needs: Needs,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Moment {
    Before,
    After,
}

/// The tool call that a [`Hook`] is about. Take it as the handler's parameter.
#[derive(Clone)]
pub struct ToolUse(pub(crate) Arc<HookCall>);

/// A tool's result in either of its forms, or why there is none.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Outcome {
    json: Option<Box<RawValue>>,
    content: Option<Vec<Value>>,
    is_error: Option<bool>,
    error: Option<Value>,
}

impl<S: Send + Sync + 'static> Hook<S> {
    /// The call waits for the handler's [`Verdict`].
    pub fn before_tool<P>(handler: impl Handler<S, P, Output = Verdict>) -> Self {
        let needs = Needs::of(&handler);
        let handler = erase(handler, |verdict| Ok(Some(verdict)));
        Self { moment: Moment::Before, wire: listeners::Hook::default(), handler, needs }
    }

    /// The handler returns `()`, or a [`Verdict`] whose note the agent reads with its result. It is too late to
    /// block, so that counts as a warning.
    pub fn after_tool<P>(handler: impl Handler<S, P, Output: Into<Verdict>>) -> Self {
        let needs = Needs::of(&handler);
        let handler = erase(handler, |output| {
            Ok(match output.into() {
                Verdict::Warn(note) | Verdict::Block(note) => Some(Verdict::Warn(note)),
                _ => None,
            })
        });
        Self { moment: Moment::After, wire: listeners::Hook::default(), handler, needs }
    }

    /// How long the host waits for it: a second by default, and five at most.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.wire.timeout_ms = timeout.as_millis().try_into().unwrap_or(u64::MAX);
        self
    }

    /// Blocks the call if this hook fails or is late. Otherwise it goes ahead. Only for a hook before.
    pub fn block_on_failure(mut self) -> Self {
        self.wire.on_failure = OnFailure::Block;
        self
    }

    pub(crate) fn name(&self) -> &'static str {
        if self.moment == Moment::Before { "before_tool" } else { "after_tool" }
    }

    /// Describes a mistake in this registration that would make every call fail, if there is one.
    pub(crate) fn mistake(&self) -> Option<String> {
        (self.needs.http() || self.needs.transaction || !self.needs.inputs.is_empty()).then(|| {
            format!("{}: its handler can take only `ToolUse`, `Call`, `Host` and `State`", self.name())
        })
    }
}

impl ToolUse {
    /// The mod that serves the tool.
    pub fn mod_id(&self) -> &str {
        &self.0.mod_id
    }

    /// The tool's name in that mod.
    pub fn tool(&self) -> &str {
        &self.0.tool
    }

    /// What the agent sent. Any arguments fit a [`Value`].
    pub fn arguments<T: DeserializeOwned>(&self) -> Result<T> {
        Ok(self.0.arguments.parse().map_err(|why| format!("in the arguments of {}: {why}", self.tool()))?)
    }

    /// The agent: its id, and its session if it has one.
    pub fn caller(&self) -> &Caller {
        &self.0.caller
    }

    /// Whether the call failed, was blocked or was cancelled. False before the call.
    pub fn failed(&self) -> bool {
        self.outcome().is_some_and(|outcome| outcome.error.is_some() || outcome.is_error == Some(true))
    }

    /// The host's code for why the call has no result, such as `blocked`, `timeout` or `invalid_arguments`.
    pub fn error_code(&self) -> Option<String> {
        self.outcome()?.error?["code"].as_str().map(Into::into)
    }

    /// The result's text, its JSON as text, or why it failed. Empty before the call.
    pub fn text(&self) -> String {
        let Outcome { json, content, error, .. } = self.outcome().unwrap_or_default();
        if let Some(json) = json {
            return serde_json::from_str(json.get()).unwrap_or_else(|_| json.get().into());
        }
        let parts = content.iter().flatten().map(|part| &part["text"]);
        let texts = error.iter().map(|error| &error["message"]).chain(parts);
        texts.filter_map(Value::as_str).collect::<Vec<_>>().join("\n")
    }

    fn outcome(&self) -> Option<Outcome> {
        self.0.outcome.as_ref().map(RawJson::parse)?.ok()
    }
}

impl fmt::Debug for ToolUse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ToolUse")
            .field("mod_id", &self.mod_id())
            .field("tool", &self.tool())
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_form_of_outcome_has_a_text() {
        let content =
            json!([{"type": "text", "text": "a"}, {"type": "image"}, {"type": "text", "text": "b"}]);
        for (outcome, failed, text) in [
            (Value::Null, false, ""),
            (json!({"json": "words"}), false, "words"),
            (json!({"json": {"error": 1}}), false, r#"{"error":1}"#),
            (json!({"content": content}), false, "a\nb"),
            (json!({"content": content, "isError": true}), true, "a\nb"),
            (json!({"error": {"code": "blocked", "message": "no"}}), true, "no"),
        ] {
            let call = json!({"mod": "m", "tool": "t", "arguments": {}, "outcome": outcome,
                              "caller": {"kind": "agent"}, "timeoutMs": 1, "requestId": "r"});
            let call = ToolUse(Arc::new(serde_json::from_str(&call.to_string()).unwrap()));
            assert_eq!((call.failed(), call.text().as_str()), (failed, text), "{outcome}");
        }
    }
}
