//! The agents' part of a plan. It comes after the mods', since a grant needs its mod.

use std::collections::{BTreeMap, BTreeSet};

use modhost_agents::catalog::{check_name, queries as agent_queries, queries::Grant};
use modhost_common::error::{Code, Result};
use modhost_engine::engine::Engine;
use modhost_protocol::{
    ModId,
    text::{excerpt, nearest},
};

use super::{Options, Plan, Work};
use crate::{SetUp, SetUpChange};

pub async fn plan_agents(engine: &Engine, set_up: &SetUp, options: Options, plan: &mut Plan) -> Result<()> {
    let agents = agent_queries::agents(engine.store()).await?;
    let mut existing: BTreeMap<_, _> = agents.into_iter().map(|agent| (agent.id, agent.grants)).collect();
    let mut staying: BTreeSet<_> = set_up.mods.keys().cloned().collect();
    if !options.prunes {
        staying.extend(engine.store().installed_ids().await?);
    }
    for (agent, wanted) in &set_up.agents {
        plan.accept(&["agents", agent], check_name(agent));
        let mut had = existing.remove(agent).unwrap_or_else(|| {
            plan.add(SetUpChange::to_agent("agents.add", agent, ""), Work::AddAgent(agent.clone()));
            BTreeMap::new()
        });
        for (name, tools) in &wanted.grants {
            let field = ["agents", agent, "grants", name];
            let Some(id) = name.parse::<ModId>().ok().filter(|_| staying.contains(name)) else {
                let near = nearest(name, staying.iter().map(String::as_str));
                let fix = near.map_or("add the mod, or remove the grant".into(), |near| {
                    format!("did you mean `{near}`?")
                });
                let error = Code::ModNotFound.because(format!("the set-up has no mod `{}`", excerpt(name)));
                plan.refuse(&field, error.fix(fix));
                continue;
            };
            let grant = match tools {
                None => Some(Grant::Whole),
                Some(tools) => (!tools.is_empty()).then(|| Grant::Tools(tools.clone())),
            };
            let before = had.remove(&id);
            if grant == before {
                continue;
            }
            // A release that is yet to run may have other tools. Its grants are checked once it has.
            let is_replaced = plan
                .tasks
                .iter()
                .any(|task| matches!(&task.work, Work::Configure { release, .. } if *release.id() == id));
            if let Some(tools) = tools.as_ref().filter(|_| !is_replaced) {
                let added = if let Some(Grant::Tools(had)) = &before { tools - had } else { tools.clone() };
                plan.accept(&field, check_tools(engine, &id, &added).await);
            }
            plan.add(change_of(agent, &id, grant.as_ref()), Work::Grant { agent: agent.clone(), id, grant });
        }
        for id in had.into_keys().filter(|_| options.prunes) {
            plan.prune(change_of(agent, &id, None), Work::Grant { agent: agent.clone(), id, grant: None });
        }
    }
    for agent in existing.into_keys().filter(|_| options.prunes) {
        let change = SetUpChange::to_agent("agents.remove", &agent, "with its token, grants and profile");
        plan.prune(change, Work::RemoveAgent(agent));
    }
    Ok(())
}

/// Checks that the mod has these tools. Any name passes if the mod has never run.
pub async fn check_tools(engine: &Engine, id: &ModId, tools: &BTreeSet<String>) -> Result<()> {
    let Ok((_, Some(known))) = engine.known_tools(id.as_str()).await else { return Ok(()) };
    let unknown: Vec<_> = tools.difference(&known).map(|tool| excerpt(tool)).collect();
    let Some(first) = unknown.first() else { return Ok(()) };
    let near = nearest(first, known.iter().map(String::as_str));
    let fix =
        near.map_or(format!("`modhost show {id}` lists its tools"), |near| format!("did you mean `{near}`?"));
    Err(Code::ToolNotFound.because(format!("`{id}` has no tool `{}`", unknown.join("` or `"))).fix(fix))
}

fn change_of(agent: &str, id: &ModId, grant: Option<&Grant>) -> SetUpChange {
    let (action, detail) = match grant {
        None => ("revoke", String::new()),
        Some(Grant::Whole) => ("grant", "the whole mod".into()),
        Some(Grant::Tools(tools)) => ("grant", Vec::from_iter(tools.iter().map(String::as_str)).join(", ")),
    };
    SetUpChange { mod_id: Some(id.to_string()), ..SetUpChange::to_agent(action, agent, &detail) }
}
