use std::{cmp::Reverse, collections::BTreeMap};

use modhost_protocol::services::wire::{ListConversations, ReadConversation};
use serde_json::json;

use super::{Served, page, page_of_size, start_of};
use crate::{
    Timestamp,
    services::{Conversation, Message, Page, ServiceError},
};

const PAGE_BYTES: usize = 256_000;

/// Messages, oldest first, by agent and session.
#[derive(Default)]
pub(in crate::testing) struct Conversations(BTreeMap<(String, String), Vec<Message>>);

impl Conversations {
    pub fn append(&mut self, agent: &str, session: &str, role: &str, content: &str, time: Timestamp) {
        let messages = self.0.entry((agent.into(), session.into())).or_default();
        let mut message = Message::default();
        message.id = (messages.len() + 1).to_string();
        message.role = role.into();
        message.content = content.into();
        message.time = time;
        messages.push(message);
    }

    pub(super) fn list(
        &self,
        ListConversations { filter, paging }: &ListConversations,
    ) -> Served<Page<Conversation>> {
        let mut all: Vec<_> = self.0.iter().map(|(key, messages)| summary(key, messages)).collect();
        all.retain(|each| filter.agent_id.as_ref().is_none_or(|id| *id == each.agent_id));
        all.retain(|each| filter.since.is_none_or(|since| each.updated_at >= since));
        all.sort_by_key(|each| Reverse(each.updated_at));
        page(all, paging)
    }

    pub(super) fn read(
        &self,
        ReadConversation { agent_id, session_id, paging }: ReadConversation,
    ) -> Served<Page<Message>> {
        let why = format!("the agent `{agent_id}` has no conversation `{session_id}`");
        let messages = self.0.get(&(agent_id, session_id));
        let newest_first =
            messages.ok_or_else(|| ServiceError::new("conversation_not_found", why))?.iter().rev();
        let mut bytes = 0;
        let fitting =
            newest_first.clone().skip(start_of(&paging)?).take(paging.size()).take_while(|message| {
                bytes += json!(message).to_string().len();
                bytes <= PAGE_BYTES
            });
        let size = fitting.count().max(1);
        page_of_size(newest_first.cloned(), &paging, size)
    }
}

fn summary(key: &(String, String), messages: &[Message]) -> Conversation {
    let mut conversation = Conversation::default();
    let times = messages.iter().map(|message| message.time);
    (conversation.agent_id, conversation.session_id) = key.clone();
    conversation.message_count = messages.len() as u64;
    conversation.created_at = times.clone().min().unwrap_or_default();
    conversation.updated_at = times.max().unwrap_or_default();
    conversation
}
