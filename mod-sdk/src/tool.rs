use std::time::Duration;

use modhost_protocol::{
    RawJson,
    registrations::{self, Availability},
};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    Handler,
    arguments::output_schema,
    handler::{Erased, Needs, erase},
};

/// A tool with options, for [`Mod::register`](crate::Mod::register).
///
/// Its schema comes from the handler's input type, and its descriptions from that type's doc comments. The
/// host checks arguments against the schema before the handler sees them.
///
/// ```
/// # use mod_sdk::{testing::TestHost, *};
/// use mod_sdk::{Mod, Result, Tool};
///
/// /// Adds two numbers.
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Add {
///     a: f64,
///     b: f64,
/// }
///
/// async fn add(numbers: Add) -> Result<f64> {
///     Ok(numbers.a + numbers.b)
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
/// let host = TestHost::start(Mod::new().register(Tool::new("add", add).read_only())).await?;
/// assert_eq!(host.tool("add", json!({"a": 2, "b": 3})).await?.json::<f64>()?, 5.0);
/// # Ok(()) }
/// ```
#[must_use]
pub struct Tool<S = ()> {
    pub(crate) wire: registrations::Tool,
    pub(crate) handler: Erased<S, RawJson>,
    needs: Needs,
}

impl<S: Send + Sync + 'static> Tool<S> {
    /// A name is 1 to 128 letters, digits, `.`, `_` and `-`.
    pub fn new<P>(name: &str, handler: impl Handler<S, P, Output: Serialize>) -> Self {
        let needs = Needs::of(&handler);
        let mut schema =
            needs.inputs.first().map(|schema| schema().ensure_object().clone()).unwrap_or_default();
        // The title is only the Rust type's name.
        schema.remove("title");
        schema.entry("type").or_insert(json!("object"));
        let wire = registrations::Tool {
            name: name.into(),
            description: schema
                .remove("description")
                .as_ref()
                .and_then(Value::as_str)
                .unwrap_or_default()
                .into(),
            input_schema: schema.into(),
            transactional: needs.transaction,
            ..registrations::Tool::default()
        };
        Self { wire, handler: erase(handler, |output| Ok(RawJson::from_value(&output)?)), needs }
    }

    /// Tells agents what it does, in place of the input type's doc comment.
    pub fn description(mut self, description: impl Into<String>) -> Self {
        self.wire.description = description.into();
        self
    }

    /// Gives it a name for people to read.
    pub fn title(self, title: impl Into<String>) -> Self {
        self.annotate("title", title.into())
    }

    /// Publishes the schema of `T` as that of its result.
    pub fn returns<T: JsonSchema>(mut self) -> Self {
        self.wire.output_schema = Some(output_schema::<T>().into());
        self
    }

    /// Says that it changes nothing, so a call may be delivered again after a crash.
    pub fn read_only(self) -> Self {
        self.annotate("readOnlyHint", true)
    }

    /// Says that repeating a call does no harm, so it may be delivered again after a crash.
    pub fn idempotent(self) -> Self {
        self.annotate("idempotentHint", true)
    }

    /// Tells agents whether it may delete or overwrite. Their clients assume so unless it is read-only.
    pub fn destructive(self, destructive: bool) -> Self {
        self.annotate("destructiveHint", destructive)
    }

    /// Offers it to every agent without a grant; the handler then guards it by [`Call::caller`](crate::Call::caller).
    /// Unless the mod has `permissions.ungrantedTools`, it needs a grant all the same.
    pub fn mod_authorized(mut self) -> Self {
        self.wire.availability = Availability::ModAuthorized;
        self
    }

    /// Gives it a deadline of its own, in place of the manifest's `timeouts.callMs`.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.wire.timeout_ms = Some(timeout.as_millis().try_into().unwrap_or(u64::MAX));
        self
    }

    fn annotate(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.wire.annotations.insert(name.into(), value.into());
        self
    }

    /// Describes a mistake in this registration that would make every call fail, if there is one.
    pub(crate) fn mistake(&self) -> Option<String> {
        let mistake = if self.needs.http() {
            "its handler takes `Path`, `Query` or `Body`, which only routes have; take the arguments as a struct"
        } else if self.needs.tool_use {
            "its handler takes `ToolUse`, which only hooks have"
        } else if self.needs.inputs.len() > 1 || self.wire.input_schema["type"] != "object" {
            "a tool's arguments are named; take them as the fields of one struct"
        } else {
            return None;
        };
        Some(format!("tool {}: {mistake}", self.wire.name))
    }
}
