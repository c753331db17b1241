//! `modhost agents`, `grant` and `revoke`.

pub mod approvals;
pub mod bridge;
pub mod login;
pub mod profile;
pub mod servers;
pub mod skills;

use modhost_agents::catalog::{
    AgentStatus, Credential, Grant, GrantRequest, Regranted, verbs as agent_verbs,
    verbs::{AgentId, AgentList, RateLimit},
};
use modhost_engine::engine::verb::Verb;
use serde_json::json;

use crate::{
    Outcome,
    args::{AgentVerb, GrantArgs, Terms},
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
            output::note(&format!("Removed {name}, with its grants, its profile and its own credentials."));
            output::note(&format!(
                "Any folder of its in workspace/, and its conversations, are kept as {name}.removed-…, and jobs with prompts for it are paused."
            ));
        }
        AgentVerb::Limit { name, calls, mod_id } => {
            let to = mod_id.as_ref().map_or("in all".into(), |id| format!("to {id}"));
            let limit = RateLimit { mod_id, calls_per_minute: calls.0 };
            client.ask(Call::to(agent_verbs::LIMIT_RATE, [&name]).json(&limit)).await?;
            output::note(&match calls.0 {
                Some(calls) => format!("{name} may make {calls} calls a minute {to}."),
                None => format!("{name} has no limit on its calls {to}."),
            });
        }
        AgentVerb::List => _ = client.show(Call::to(agent_verbs::LIST_AGENTS, []), print_agents).await?,
    }
    Ok(())
}

/// For `grant` and `revoke`.
pub async fn regrant(
    client: &Client<'_>,
    verb: Verb<1, Regranted, GrantRequest>,
    GrantArgs { agent, id, tools }: GrantArgs,
    Terms { ask, no_ask, pinned, no_pinned }: Terms,
) -> Outcome {
    let grant = GrantRequest {
        mod_id: id.clone(),
        tools: Some(tools).filter(|tools| !tools.is_empty()),
        ask: (ask || no_ask).then_some(ask),
        pinned: (pinned || no_pinned).then_some(pinned),
    };
    let Regranted { agent, warnings } = client.ask(Call::to(verb, [&agent]).json(&grant)).await?;
    warnings.iter().for_each(|warning| output::warn(warning));
    output::note(&match agent.grants.iter().find(|grant| grant.mod_id == id) {
        None => format!("{} is granted nothing of {id}.", agent.id),
        Some(grant) => format!("{} is granted, of {id}: {}.", agent.id, Grant::from(grant)),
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

fn print_agents(AgentList { agents, groups }: &AgentList) {
    if agents.is_empty() && groups.is_empty() {
        return output::note("There are no agents. Add one with `modhost agents add NAME`.");
    }
    let mut table = Table::with_header(&["AGENT", "MOD", "GRANTED"]);
    for agent in agents.iter().chain(groups) {
        for (mod_id, granted) in rows_of(agent) {
            table.row([(&agent.id).into(), mod_id.into(), granted]);
        }
    }
    table.print("");
}

/// What the agent has, each with its mod.
fn rows_of(agent: &AgentStatus) -> Vec<(&str, Cell)> {
    let mut rows: Vec<_> =
        agent.grants.iter().map(|grant| (&*grant.mod_id, Grant::from(grant).to_string().into())).collect();
    if let Some(groups) = agent.groups.as_ref().filter(|groups| !groups.is_empty()) {
        let names = Vec::from_iter(groups.iter().map(String::as_str)).join(", ");
        rows.push(("", Cell::styled(format!("what these groups have: {names}"), DIM)));
    }
    if rows.is_empty() {
        rows.push(("", Cell::styled("nothing", DIM)));
    }
    let by_mod = agent.mod_calls_per_minute.iter().map(|(id, calls)| (id.as_str(), *calls));
    for (mod_id, calls) in agent.calls_per_minute.map(|calls| ("", calls)).into_iter().chain(by_mod) {
        rows.push((mod_id, Cell::styled(format!("at most {calls} calls a minute"), DIM)));
    }
    rows
}
