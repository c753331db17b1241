//! `modhost conversations`.

use clap::{Args, Subcommand};
use jiff::Timestamp;
use modhost_protocol::services::{Conversation, Message};
use modhost_services::conversations::verbs as conversation_verbs;

use super::{brief, print_table, show_all};
use crate::{
    Outcome,
    args::{examples, parse_since},
    client::{Call, Client},
    terminal::{
        Cell, output,
        output::{BOLD, when},
    },
};

#[derive(Args)]
pub struct OneConversation {
    /// The agent's id
    pub agent: String,
    /// The session's id
    pub session: String,
}

#[derive(Subcommand)]
pub enum ConversationVerb {
    /// List the conversations, the latest to begin first
    #[command(after_help = examples(&["modhost conversations list --agent claude --since 24h"]))]
    List {
        /// Only this agent's
        #[arg(long)]
        agent: Option<String>,
        /// Only those with a message in this while, or from this time on
        #[arg(long, value_name = "WHEN", value_parser = parse_since)]
        since: Option<Timestamp>,
    },
    /// Print a conversation
    #[command(after_help = examples(&["modhost conversations show claude 2027-01-31"]))]
    Show(OneConversation),
    /// Delete a conversation
    #[command(after_help = examples(&["modhost conversations remove claude 2027-01-31"]))]
    Remove(OneConversation),
}

pub async fn run(client: &Client<'_>, verb: ConversationVerb) -> Outcome {
    match verb {
        ConversationVerb::List { agent, since } => {
            let filter = conversation_verbs::Filter { agent, since };
            show_all(client, || Call::to(conversation_verbs::LIST, []).filter(&filter), print_list).await
        }
        ConversationVerb::Show(OneConversation { agent, session }) => {
            show_all(client, || Call::to(conversation_verbs::READ, [&agent, &session]), print_messages).await
        }
        ConversationVerb::Remove(OneConversation { agent, session }) => {
            let removing = client.ask(Call::to(conversation_verbs::REMOVE, [&agent, &session]));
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
