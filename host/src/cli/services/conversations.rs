//! `modhost conversations`.

use axum::http::Method;
use modhost_protocol::services::{Conversation, Message};
use serde::de::IgnoredAny;

use super::{brief, print_table, show_all, when};
use crate::cli::{
    Outcome,
    args::services::{ConversationVerb, OneConversation},
    client::{Call, Client},
    output::{self, BOLD},
    table::Cell,
};

pub async fn run(client: &Client<'_>, verb: ConversationVerb) -> Outcome {
    match verb {
        ConversationVerb::List { agent, since } => {
            show_all(
                client,
                || Call::get(&["conversations"]).query("agent", agent.as_ref()).query("since", since),
                print_list,
            )
            .await
        }
        ConversationVerb::Show(OneConversation { agent, session }) => {
            show_all(client, || Call::get(&["conversations", &agent, &session]), print_messages).await
        }
        ConversationVerb::Remove(OneConversation { agent, session }) => {
            let removing =
                client.ask::<IgnoredAny>(Call::new(Method::DELETE, &["conversations", &agent, &session]));
            removing.await.map(|_| output::note(&format!("Removed {session}.")))
        }
    }
}

fn print_list(conversations: Vec<Conversation>) {
    let rows = conversations.iter().map(|each| {
        let [count, last] = [each.message_count.to_string(), when(each.updated_at)].map(Cell::from);
        [(&each.agent_id).into(), (&each.session_id).into(), count, last, brief(each.title.as_deref())]
    });
    print_table(
        ["AGENT", "SESSION", "MESSAGES", "LAST", "TITLE"],
        rows,
        "There are none. The embedding application records them.",
    );
}

/// Their text is indented, so that it cannot pass for the head of another message.
fn print_messages(newest_first: Vec<Message>) {
    for message in newest_first.iter().rev() {
        output::print(output::paint(
            BOLD,
            format_args!("{} {}", when(message.time), output::one_line(&message.role)),
        ));
        message.content.lines().for_each(|line| output::print(format_args!("    {}", output::plain(line))));
    }
}
