use modhost_protocol::{
    RawJson,
    messages::ToolReply,
    mods::{self, ModCall},
};
use serde::{Serialize, de::DeserializeOwned};

use crate::{Host, Result, services::ask};

/// The other mods, of which this one may call those in its `permissions.mods`.
///
/// In a handler, the other mod sees this call's caller. Anywhere else, it sees this mod. A transactional call may call
/// only read-only tools.
///
/// ```
/// # use mod_sdk::{testing::TestHost, *};
/// async fn stars(host: Host) -> Result<u32> {
///     host.mods().call("stars", "count", json!({"issue": 7})).await
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
/// let count = |caller: &Caller, _: Value| Ok(if caller.user() == Some("u1") { 3 } else { 0 });
/// let host = TestHost::builder().tool_of("stars", "count", count).start(Mod::new().tool("stars", stars)).await?;
/// assert_eq!(host.tool("stars", json!({})).caller(User::new("u1")).await?.json::<u32>()?, 3);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Mods(Host);

impl Host {
    /// The other mods.
    pub fn mods(&self) -> Mods {
        Mods(self.clone())
    }
}

impl Mods {
    /// Calls a tool, and returns its value. Of an MCP server's tool, that is the `structuredContent`, or else the
    /// `content`.
    pub async fn call<T: DeserializeOwned>(
        &self,
        id: &str,
        tool: &str,
        arguments: impl Serialize,
    ) -> Result<T> {
        let call = ModCall {
            callee: id.into(),
            tool: tool.into(),
            arguments: Some(RawJson::from_value(&arguments)?),
        };
        let ToolReply { json, content, structured_content, is_error } =
            ask(&self.0, mods::CALL, call).await?;
        let value = json.or(structured_content).map_or_else(|| RawJson::from_value(&content), Ok)?;
        if is_error == Some(true) {
            return Err(format!("the tool `{tool}` of `{id}` failed: {}", value.as_str()).into());
        }
        Ok(value
            .parse()
            .map_err(|why| format!("the result of `{tool}` of `{id}` does not fit its type: {why}"))?)
    }
}
