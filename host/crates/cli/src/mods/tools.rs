//! `modhost tools` and `modhost call`.

use std::{io, io::Read};

use clap::Subcommand;
use modhost_agents::catalog::definitions::{
    ToolChange, verbs as definition_verbs,
    verbs::{Acceptance, OfMod, ToolChanges},
};
use modhost_common::error::{Code, Error};
use modhost_engine::{
    operations::tools::{verbs as tool_verbs, verbs::ToolList},
    supervisor::State,
};
use modhost_protocol::{RawJson, User, messages::ToolReply, text};
use serde::Deserialize;

use crate::{
    Outcome,
    args::examples,
    client::{Call, Client, JSON},
    terminal::{
        Cell, Table, output,
        output::{BAD, BOLD, DIM, GOOD, one_line, paint},
    },
};

#[derive(Subcommand)]
pub enum ToolVerb {
    /// Show how tools differ from their accepted definitions
    #[command(after_help = examples(&["modhost tools changes", "modhost tools changes github"]))]
    Changes {
        /// The mod's id [default: every mod]
        id: Option<String>,
    },
    /// Accept a mod's new and changed tools, which pinned grants withhold until then
    #[command(after_help = examples(&["modhost tools accept github", "modhost tools accept github create_issue"]))]
    Accept {
        /// The mod's id
        id: String,
        /// Its tools, or the digests that `modhost tools changes` has shown [default: all]
        #[arg(value_name = "TOOL")]
        only: Vec<String>,
    },
}

pub async fn run(client: &Client<'_>, verb: Option<ToolVerb>) -> Outcome {
    match verb {
        None => list(client).await,
        Some(ToolVerb::Changes { id }) => {
            let call = Call::to(definition_verbs::LIST, []).query(&OfMod { mod_id: id });
            client.show(call, print_changes).await.map(drop)
        }
        Some(ToolVerb::Accept { id, only }) => {
            let call = Call::to(definition_verbs::ACCEPT, [&id]).json(&Acceptance { only });
            let ToolChanges { changes } = client.show(call, print_changes).await?;
            if !changes.is_empty() {
                output::note(&format!("Accepted these changes of {id}."));
            }
            Ok(())
        }
    }
}

fn print_changes(ToolChanges { changes }: &ToolChanges) {
    if changes.is_empty() {
        output::note("No tool is new or has changed.");
    }
    for ToolChange { mod_id, tool, is_new, digest, agent, difference } in changes {
        let what = if *is_new { "new" } else { "changed" };
        let whose = agent.as_ref().map(|agent| format!(" in the instance of {agent}")).unwrap_or_default();
        let name = paint(BOLD, one_line(&format!("{mod_id} {tool}")));
        output::print(format_args!("{name}  {what}{}  {}", one_line(&whose), paint(DIM, one_line(digest))));
        for line in difference.lines() {
            let style = match line.as_bytes() {
                [b'+', ..] => GOOD,
                [b'-', ..] => BAD,
                _ => DIM,
            };
            output::print(format_args!("  {}", paint(style, one_line(line))));
        }
    }
}

async fn list(client: &Client<'_>) -> Outcome {
    let print = |ToolList { tools }: &ToolList| {
        if tools.is_empty() {
            return output::note("No enabled mod has registered a tool.");
        }
        let mut table = Table::with_header(&["MOD", "TOOL", "DESCRIPTION"]);
        for tool in tools {
            let owner = match tool.state {
                State::Running | State::Idle | State::Stopped => tool.mod_id.clone(),
                state => format!("{} ({})", tool.mod_id, state.name()),
            };
            table.row(
                [&*owner, &tool.name, tool.description.lines().next().unwrap_or_default()].map(Cell::from),
            );
        }
        table.print("");
    };
    client.show(Call::to(tool_verbs::LIST, []), print).await.map(drop)
}

/// `-` stands for standard input.
pub fn json_argument(argument: String) -> Outcome<String> {
    if argument != "-" {
        return Ok(argument);
    }
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes).map_err(|why| Error::invalid_json("standard input", &why))?;
    Ok(text::decode(&bytes).map_err(|why| Error::invalid_json("standard input", &why))?)
}

pub fn parsed_argument(what: &str, argument: String) -> Outcome<RawJson> {
    Ok(RawJson::from_slice(json_argument(argument)?.as_bytes())
        .map_err(|why| Error::invalid_json(what, &why))?)
}

pub async fn call(
    client: &Client<'_>,
    id: &str,
    tool: &str,
    arguments: String,
    user: Option<User>,
) -> Outcome {
    let reply: ToolReply = match user {
        None => {
            client
                .show(
                    Call::to(tool_verbs::CALL, [id, tool])
                        .body(JSON, json_argument(arguments)?)
                        .answered_with(),
                    print_reply,
                )
                .await?
        }
        Some(user) => {
            let arguments = Some(parsed_argument("the arguments", arguments)?);
            let call = tool_verbs::UserCall { user, mod_id: id.into(), tool: tool.into(), arguments };
            client
                .show(Call::to(tool_verbs::CALL_AS_USER, []).json(&call).answered_with(), print_reply)
                .await?
        }
    };
    if reply.is_error == Some(true) {
        return Err(Code::ModError.because(format!("the tool `{tool}` reported an error")).into());
    }
    Ok(())
}

fn print_reply(reply: &ToolReply) {
    #[derive(Deserialize)]
    struct Text {
        text: String,
    }

    if let Some(value) = reply.json.as_ref().or(reply.structured_content.as_ref()) {
        return output::json(value.as_str());
    }
    for block in reply.content.iter().flatten() {
        match block.parse() {
            Ok(Text { text }) => output::print(output::plain(&text)),
            Err(_) => output::json(block.as_str()),
        }
    }
}
