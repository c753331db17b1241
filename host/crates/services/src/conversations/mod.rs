//! The service `conversations`: what the embedding application records of its agents' conversations.

mod queries;
pub mod verbs;

use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use modhost_common::{
    error::{Code, Error, Result},
    util::random,
};
use modhost_engine::{
    context::HostContext,
    engine::{HostService, MethodCall, Reply, reply, verb::Verbs},
};
use modhost_protocol::{
    services::{
        Conversation, Message, Page, Paging, wire,
        wire::{ListConversations, ReadConversation},
    },
    text::excerpt,
};
use modhost_store::Store;
use serde::Deserialize;
use utoipa::ToSchema;

use self::queries::PAGE_BYTES;
use crate::labels::{MAX_LABEL_BYTES, check_label};

const MAX_MESSAGES: usize = 1000;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Appended {
    /// Replaces the title that it has.
    title: Option<String>,
    /// Oldest first, and at most 1,000.
    messages: Vec<NewMessage>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewMessage {
    /// One that the conversation already has is not added again, so an append can be repeated.
    id: Option<String>,
    role: String,
    content: String,
    /// Without it, now.
    #[schema(value_type = Option<String>, format = DateTime)]
    time: Option<Timestamp>,
}

pub struct Conversations {
    store: Store,
}

impl Conversations {
    pub fn new(context: &HostContext) -> Self {
        Self { store: context.store.clone() }
    }

    /// All the messages are added, or none.
    pub async fn append(
        &self,
        agent: &str,
        session: &str,
        Appended { title, messages }: Appended,
    ) -> Result<Conversation> {
        check_label("the agent's id", agent)?;
        check_label("the session's id", session)?;
        let title = title.map(|title| modhost_protocol::text::shorten(&title, MAX_LABEL_BYTES).to_string());
        if messages.len() > MAX_MESSAGES {
            return Err(Code::TooLarge
                .because(format!("an append holds at most {MAX_MESSAGES} messages"))
                .fix("send them in parts"));
        }
        let checked = |(at, new): (usize, NewMessage)| {
            new.checked().map_err(|error| error.during(format!("messages[{at}]")))
        };
        let messages = messages.into_iter().enumerate().map(checked).collect::<Result<Vec<_>>>()?;
        queries::append_messages(&self.store, agent, session, title.as_deref(), &messages).await
    }

    pub async fn messages(&self, agent: &str, session: &str, paging: &Paging) -> Result<Page<Message>> {
        queries::messages(&self.store, agent, session, paging).await?.ok_or_else(|| not_found(agent, session))
    }

    pub async fn delete_conversation(&self, agent: &str, session: &str) -> Result<()> {
        queries::delete_conversation(&self.store, agent, session)
            .await?
            .then_some(())
            .ok_or_else(|| not_found(agent, session))
    }
}

#[async_trait]
impl HostService for Conversations {
    fn name(&self) -> Option<&str> {
        Some(modhost_protocol::services::wire::CONVERSATIONS)
    }

    async fn call(self: Arc<Self>, call: MethodCall) -> Reply {
        match call.method.as_str() {
            wire::LIST_CONVERSATIONS => {
                let ListConversations { filter, paging } = call.parse()?;
                reply(queries::conversations(&self.store, &filter, &paging).await?)
            }
            wire::READ_CONVERSATION => {
                let ReadConversation { agent_id, session_id, paging } = call.parse()?;
                reply(self.messages(&agent_id, &session_id, &paging).await?)
            }
            _ => call.no_such_method(),
        }
    }

    fn verbs(&self) -> Verbs {
        verbs::verbs()
    }
}

impl NewMessage {
    fn checked(self) -> Result<Message> {
        let mut message = Message::default();
        message.id = self.id.unwrap_or_else(random::hex::<12>);
        message.time = self.time.unwrap_or_else(Timestamp::now);
        message.role = self.role;
        message.content = self.content;
        check_label("`id`", &message.id)?;
        check_label("`role`", &message.role)?;
        if serde_json::json!(message).to_string().len() > PAGE_BYTES {
            return Err(Code::TooLarge
                .because(format!("a message has at most {PAGE_BYTES} bytes as JSON"))
                .fix("split it"));
        }
        Ok(message)
    }
}

fn not_found(agent: &str, session: &str) -> Error {
    Code::NotFound("conversation_not_found")
        .because(format!("`{}` has no conversation `{}`", excerpt(agent), excerpt(session)))
        .fix("list the conversations to see their ids")
}
