//! What a mod may ask of its host beyond its values. [`Host`] has a method for each service.
//!
//! Each needs its name in the manifest's `permissions.services`. A refusal has a stable
//! [code](crate::Error::code), such as `permission_denied`. A request stops when its future is dropped, or when the
//! call whose handler made it is cancelled.
//!
//! ```
//! # use mod_sdk::{testing::TestHost, *};
//! use mod_sdk::services::Paging;
//!
//! async fn agents(host: Host) -> Result<Vec<String>> {
//!     let (mut ids, mut next) = (Vec::new(), Some(Paging::default()));
//!     while let Some(paging) = next {
//!         let page = host.agents().list(paging).await?;
//!         next = page.next_page();
//!         ids.extend(page.items.into_iter().map(|agent| agent.id));
//!     }
//!     Ok(ids)
//! }
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
//! let host = TestHost::builder().agent("ada").start(Mod::new().get("/agents", agents)).await?;
//! assert_eq!(host.get("/agents").await?.json::<Vec<String>>()?, ["ada"]);
//! # Ok(()) }
//! ```

mod models;
mod scheduler;

pub(crate) use models::Deltas;
pub use models::{Generating, Models};
pub use modhost_protocol::services::{
    Agent, Artifact, Conversation, ConversationFilter, Delta, Effort, Generation, Incomplete, Inspection,
    Job, Message, Missed, ModelError, ModelInfo, ModelMessage, ModelRequest, ModelTool, ModelToolCall,
    OperatorInfo, Page, Paging, Role, Run, RunStatus, ScheduledJob, ServiceError, Usage, wire::Submission,
};
use modhost_protocol::{
    Feature,
    peer::CallError,
    services::wire::{self, ListConversations, OwnCall, ReadConversation},
};
pub use scheduler::Scheduler;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Map;

use crate::{Call, Error, Host, Result, logging::CURRENT_CALL};

impl Host {
    /// The host's agents.
    pub fn agents(&self) -> Agents {
        Agents(self.clone())
    }

    /// Whoever runs the host.
    pub fn operator(&self) -> Operator {
        Operator(self.clone())
    }

    /// The agents' conversations.
    pub fn conversations(&self) -> Conversations {
        Conversations(self.clone())
    }

    /// The mod's jobs.
    pub fn scheduler(&self) -> Scheduler {
        Scheduler(self.clone())
    }

    /// The operator's language models.
    pub fn models(&self) -> Models {
        Models(self.clone())
    }

    /// One of the embedding application's own services.
    pub fn service(&self, name: &str) -> Service {
        Service { host: self.clone(), name: name.into() }
    }
}

/// The host's agents. It needs the permission `agents`.
#[derive(Clone, Debug)]
pub struct Agents(pub(crate) Host);

impl Agents {
    /// A page of them.
    pub async fn list(&self, paging: Paging) -> Result<Page<Agent>> {
        ask(&self.0, wire::LIST_AGENTS, paging).await
    }
}

/// Whoever runs the host. It needs the permission `operator`.
#[derive(Clone, Debug)]
pub struct Operator(pub(crate) Host);

impl Operator {
    /// Their name and their time zone.
    pub async fn get(&self) -> Result<OperatorInfo> {
        ask(&self.0, wire::GET_OPERATOR, Map::new()).await
    }
}

/// What the embedding application has recorded of its agents' sessions. It needs the permission `conversations`.
#[derive(Clone, Debug)]
pub struct Conversations(pub(crate) Host);

impl Conversations {
    /// A page of those that match, the latest first.
    pub async fn list(&self, filter: ConversationFilter, paging: Paging) -> Result<Page<Conversation>> {
        ask(&self.0, wire::LIST_CONVERSATIONS, ListConversations { filter, paging }).await
    }

    /// A page of one's messages, the newest first, of at most 256,000 bytes; or `conversation_not_found`.
    pub async fn read(&self, agent_id: &str, session_id: &str, paging: Paging) -> Result<Page<Message>> {
        let read = ReadConversation { agent_id: agent_id.into(), session_id: session_id.into(), paging };
        ask(&self.0, wire::READ_CONVERSATION, read).await
    }
}

/// One of the embedding application's own services. It needs the permission of its name.
///
/// ```
/// # use mod_sdk::{testing::TestHost, *};
/// async fn price(host: Host) -> Result<u32> {
///     host.service("shop").call("price", "tea").await
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
/// let shop = TestHost::builder().service("shop", "price", |item: String| Ok(item.len()));
/// let host = shop.start(Mod::new().get("/price", price)).await?;
/// assert_eq!(host.get("/price").await?.json::<u32>()?, 3);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Service {
    pub(crate) host: Host,
    pub(crate) name: String,
}

impl Service {
    /// Calls one of its methods. The application decides what each takes and gives.
    pub async fn call<T: DeserializeOwned>(&self, verb: &str, input: impl Serialize) -> Result<T> {
        let call = OwnCall { input: serde_json::to_value(input)? };
        ask(&self.host, &format!("{}.{verb}", self.name), call).await
    }
}

#[derive(Serialize)]
pub(crate) struct WithParent<P> {
    #[serde(flatten)]
    pub params: P,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<u64>,
}

/// Not the `requestId`, which a hook shares with its tool's call.
pub(crate) fn current_parent() -> Option<u64> {
    CURRENT_CALL.try_with(Call::wire_id).ok().flatten()
}

pub(crate) async fn ask<T: DeserializeOwned>(host: &Host, method: &str, params: impl Serialize) -> Result<T> {
    ask_under(current_parent(), host, method, params).await
}

/// Asks about the data of the user whose call `parent` is.
pub(crate) async fn ask_for_user<T: DeserializeOwned>(
    parent: Option<u64>,
    host: &Host,
    method: &str,
    params: impl Serialize,
) -> Result<T> {
    #[derive(Serialize)]
    struct ForUser<P> {
        #[serde(flatten)]
        params: P,
        user: bool,
    }

    // An older host would ignore `user`, and mix all users' data.
    if !host.0.welcome.features.contains(&Feature::Points) {
        return Err("this host keeps no data for each user; upgrade it".into());
    }
    ask_under(parent, host, method, ForUser { params, user: true }).await
}

pub(crate) async fn ask_under<T: DeserializeOwned>(
    parent: Option<u64>,
    host: &Host,
    method: &str,
    params: impl Serialize,
) -> Result<T> {
    host.0.peer.ask(method, &WithParent { params, parent }).await.map_err(|error| match error {
        CallError::Remote(fault) => Error::from(ServiceError::from(fault)),
        CallError::TooLarge(_) => ServiceError::new("too_large", format!("{method}: {error}")).into(),
        other => format!("{method}: {other}").into(),
    })
}

#[cfg(test)]
mod tests {
    use modhost_protocol::peer::{Limits, Peer};
    use serde_json::{Value, json};
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream};

    use crate::{Host, Mod, server};

    struct Wire(BufReader<DuplexStream>);

    impl Wire {
        async fn send(&mut self, mut message: Value) {
            message["jsonrpc"] = "2.0".into();
            self.0.write_all(format!("{message}\n").as_bytes()).await.unwrap();
        }

        async fn receive(&mut self) -> Value {
            let mut line = String::new();
            self.0.read_line(&mut line).await.unwrap();
            serde_json::from_str(&line).unwrap()
        }
    }

    #[tokio::test]
    async fn a_request_names_the_call_that_made_it_and_is_cancelled_with_it() {
        let app = Mod::new().job("ask", async |host: Host| host.models().generate_text("Hi").await);
        let (ours, theirs) = tokio::io::duplex(4096);
        let (mut wire, (reader, writer)) = (Wire(BufReader::new(ours)), tokio::io::split(theirs));
        tokio::spawn(server::serve(app, Peer::new(Limits::NONE), String::new(), reader, writer));
        let hello = wire.receive().await;
        wire.send(
            json!({"id": hello["id"], "result": {"protocol": 1, "id": "m", "dataDir": "", "baseUrl": ""}}),
        )
        .await;
        wire.send(json!({"id": 1, "method": "activate", "params": {}})).await;
        assert_eq!(wire.receive().await["result"]["requires"], json!(["scheduler"]));

        let delivery = json!({"id": "r", "name": "ask", "attempt": 1, "time": "2026-01-01T00:00:00Z"});
        let run = json!({"handler": "ask", "delivery": delivery, "payload": null,
                         "caller": {"kind": "scheduler"}, "timeoutMs": 1000, "requestId": "r"});
        wire.send(json!({"id": 7, "method": "job.run", "params": run})).await;
        let request = wire.receive().await;
        assert_eq!(request["params"], json!({"messages": [{"role": "user", "text": "Hi"}], "parent": 7}));
        wire.send(json!({"method": "$/cancel", "params": {"id": 7}})).await;
        let notice = wire.receive().await;
        assert_eq!((&notice["method"], &notice["params"]["id"]), (&json!("$/cancel"), &request["id"]));
    }
}
