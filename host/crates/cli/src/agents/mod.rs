//! `modhost agents`, `grant` and `revoke`.

pub mod bridge;
pub mod login;
pub mod profile;
pub mod servers;
pub mod skills;

use modhost_agents::catalog::{
    Credential, GrantStatus, Regranted, verbs as agent_verbs,
    verbs::{AgentId, AgentList},
};
use modhost_engine::engine::verb::Verb;
use serde_json::json;

use crate::{
    Outcome,
    args::{AgentVerb, GrantArgs},
    client::{Call, Client},
    terminal::{Cell, Table, output, output::DIM},
};

pub async fn run(client: &Client<'_>, verb: AgentVerb) -> Outcome {
    match verb {
        AgentVerb::Add { name } => {
            client
                .show(Call::to(agent_verbs::ADD_AGENT, []).json(&AgentId { id: name.clone() }), print_entry)
                .await?;
            output::note(&format!("It has no tools yet: grant it some with `modhost grant {name} ID`."));
        }
        AgentVerb::Rotate { name } => {
            client.show(Call::to(agent_verbs::ROTATE_TOKEN, [&name]), print_entry).await?;
            output::note("The old token has ended.");
        }
        AgentVerb::Remove { name } => {
            client.ask(Call::to(agent_verbs::REMOVE_AGENT, [&name])).await?;
            output::note(&format!("Removed {name}, with its grants and its profile."));
            output::note(&format!(
                "Any folder of its in workspace/, and its conversations, are kept as {name}.removed-…, and jobs with prompts for it are paused."
            ));
        }
        AgentVerb::List => _ = client.show(Call::to(agent_verbs::LIST_AGENTS, []), print_agents).await?,
    }
    Ok(())
}

/// For `grant` and `revoke`.
pub async fn regrant(
    client: &Client<'_>,
    verb: Verb<1, Regranted, GrantStatus>,
    GrantArgs { agent, id, tools }: GrantArgs,
) -> Outcome {
    let grant = GrantStatus { mod_id: id.clone(), tools: Some(tools).filter(|tools| !tools.is_empty()) };
    let Regranted { agent, warnings } = client.ask(Call::to(verb, [&agent]).json(&grant)).await?;
    warnings.iter().for_each(|warning| output::warn(warning));
    output::note(&match agent.grants.iter().find(|grant| grant.mod_id == id).map(|grant| &grant.tools) {
        None => format!("{} is granted nothing of {id}.", agent.id),
        Some(None) => format!("{} is granted the whole of {id}.", agent.id),
        Some(Some(tools)) => {
            format!("{} is granted these tools of {id}: {}.", agent.id, output::one_line(&tools.join(", ")))
        }
    });
    Ok(())
}

fn print_entry(Credential { id, token, url }: &Credential) {
    output::note(&format!(
        "This is the entry for {id}, as Claude Code and Cursor take it. Its token is not shown again."
    ));
    let entry = json!({"type": "http", "url": url, "headers": {"Authorization": format!("Bearer {token}")}});
    output::json(&format!("{:#}", json!({"mcpServers": {"modhost": entry}})));
    output::note(
        "A client that runs commands, such as Codex or Claude Desktop, runs `modhost mcp` with the token in MODHOST_TOKEN.",
    );
}

fn print_agents(AgentList { agents }: &AgentList) {
    if agents.is_empty() {
        return output::note("There are no agents. Add one with `modhost agents add NAME`.");
    }
    let mut table = Table::with_header(&["AGENT", "MOD", "GRANTED"]);
    for agent in agents {
        if agent.grants.is_empty() {
            table.row([(&agent.id).into(), "".into(), Cell::styled("nothing", DIM)]);
        }
        for GrantStatus { mod_id, tools } in &agent.grants {
            table.row([
                (&agent.id).into(),
                mod_id.into(),
                tools.as_ref().map_or("the whole mod".into(), |tools| tools.join(", ").into()),
            ]);
        }
    }
    table.print("");
}
