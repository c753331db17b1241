//! `modhost approvals`.

use clap::Subcommand;
use modhost_agents::catalog::approvals::{
    Approval, verbs as approval_verbs,
    verbs::{ApprovalList, Decided},
};

use crate::{
    Outcome,
    args::examples,
    client::{Call, Client},
    terminal::{
        output,
        output::{BOLD, DIM, one_line, paint},
    },
};

#[derive(Subcommand)]
pub enum ApprovalVerb {
    /// List the calls that wait, with their arguments
    #[command(after_help = examples(&["modhost approvals list"]))]
    List,
    /// Let a call go on
    #[command(after_help = examples(&["modhost approvals allow 3f9a0c5d12be"]))]
    Allow {
        /// As `modhost approvals list` shows it
        id: String,
    },
    /// Refuse a call
    #[command(after_help = examples(&["modhost approvals deny 3f9a0c5d12be"]))]
    Deny {
        /// As `modhost approvals list` shows it
        id: String,
    },
}

pub async fn run(client: &Client<'_>, verb: ApprovalVerb) -> Outcome {
    let (verb, id, done) = match verb {
        ApprovalVerb::List => return client.show(Call::to(approval_verbs::LIST, []), print).await.map(drop),
        ApprovalVerb::Allow { id } => (approval_verbs::ALLOW, id, "Allowed"),
        ApprovalVerb::Deny { id } => (approval_verbs::DENY, id, "Denied"),
    };
    let Decided { agent, mod_id, tool, .. } = client.ask(Call::to(verb, [&id])).await?;
    output::note(&format!("{done} the call of {agent} to {tool} of {mod_id}."));
    Ok(())
}

fn print(ApprovalList(waiting): &ApprovalList) {
    if waiting.is_empty() {
        output::note("No call waits for a person.");
    }
    for Approval { id, agent, mod_id, tool, arguments_text, expires_at, .. } in waiting {
        let call = one_line(&format!("{agent} calls {tool} of {mod_id}"));
        let until = paint(DIM, format_args!("until {}", output::when(*expires_at)));
        output::print(format_args!("{}  {call}  {until}", paint(BOLD, one_line(id))));
        // On one line, so that the arguments cannot pass for another call's heading.
        output::print(format_args!("  {}", one_line(arguments_text)));
    }
}
