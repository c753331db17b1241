//! The agents' part of a plan. It comes after the mods', since a grant needs its mod.

use std::collections::{BTreeMap, BTreeSet};

use modhost_agents::catalog::{
    GROUP_PREFIX, Grant, Tools, check_grantee_name, definitions::queries as definition_queries,
    queries as agent_queries, queries::AgentRecord,
};
use modhost_common::error::{Code, Result};
use modhost_engine::engine::Engine;
use modhost_protocol::{
    ModId,
    text::{excerpt, nearest},
};

use super::{Options, Plan, Work};
use crate::{AgentSetUp, SetUp, SetUpChange};

/// One agent or group: as the set-up has it, and as it is now.
struct Entry<'a> {
    name: &'a str,
    wanted: &'a AgentSetUp,
    had: AgentRecord,
    /// The mods that are installed once the set-up is applied.
    staying: &'a BTreeSet<String>,
    options: Options,
}

pub async fn plan_agents(engine: &Engine, set_up: &SetUp, options: Options, plan: &mut Plan) -> Result<()> {
    // Pins come before the grants, so that no grant offers a tool which they withhold.
    for (name, wanted) in &set_up.mods {
        if let (Ok(id), Some(pins)) = (name.parse(), &wanted.pins)
            && definition_queries::pins(engine.store(), &id).await?.as_ref() != Some(pins)
        {
            plan.add(
                SetUpChange::to_mod("tools.accept", &id, "the pinned definitions"),
                Work::Pin(id, pins.clone()),
            );
        }
    }
    let all = agent_queries::agents_and_groups(engine.store()).await?;
    let mut existing: BTreeMap<_, _> = all.into_iter().map(|agent| (agent.id.clone(), agent)).collect();
    let mut staying: BTreeSet<_> = set_up.mods.keys().cloned().collect();
    if !options.prunes {
        staying.extend(engine.store().installed_ids().await?);
    }
    for (name, wanted) in &set_up.agents {
        plan.accept(&["agents", name], check_grantee_name(name));
        let had = existing.remove(name);
        if had.is_none() && !name.starts_with(GROUP_PREFIX) {
            plan.add(SetUpChange::to_agent("agents.add", name, ""), Work::AddAgent(name.clone()));
        }
        // A person may have chosen their name in order to get this agent's grants.
        if had.as_ref().is_some_and(|had| had.person.is_some()) {
            let error = Code::Conflict
                .because("a person who signs in through the identity provider has this name here");
            plan.refuse(
                &["agents", name],
                error.fix("grant their group instead, or remove their agent first"),
            );
        }
        let entry = Entry { name, wanted, had: had.unwrap_or_default(), staying: &staying, options };
        entry.plan_rate_limits(plan);
        entry.plan_grants(engine, plan).await;
    }
    for agent in existing.into_values().filter(|agent| options.prunes && agent.person.is_none()) {
        let change = SetUpChange::to_agent("agents.remove", &agent.id, "with its token, grants and profile");
        plan.prune(change, Work::RemoveAgent(agent.id));
    }
    Ok(())
}

impl Entry<'_> {
    async fn plan_grants(&self, engine: &Engine, plan: &mut Plan) {
        let Self { name: agent, wanted, options, .. } = *self;
        for (table, names) in
            [("ask", Vec::from_iter(wanted.ask.keys())), ("pinned", wanted.pinned.iter().collect())]
        {
            for name in names.into_iter().filter(|name| !wanted.grants.contains_key(*name)) {
                let error = Code::InvalidArguments
                    .because(format!("the agent is granted no mod `{}`", excerpt(name)));
                plan.refuse(&["agents", agent, table], error.fix("correct the id, or add it to `grants`"));
            }
        }
        let mut had = self.had.grants.clone();
        for (name, tools) in &wanted.grants {
            let field = ["agents", agent, "grants", name];
            let Some(id) = self.staying_mod(name, &field, plan) else { continue };
            let before = had.remove(&id);
            let mut grant = Grant {
                tools: tools.clone().into(),
                asked: wanted.ask.get(name).cloned().map(Tools::from).unwrap_or_default(),
                is_pinned: wanted.pinned.contains(name),
            };
            // Only pruning lifts an approval or a pin that the set-up does not name.
            if let Some(before) = before.as_ref().filter(|_| !options.prunes) {
                grant = Grant { tools: grant.tools.clone(), ..grant.union(before) };
            }
            let grant = grant.unless_empty();
            if grant == before {
                continue;
            }
            // A release that is yet to run may have other tools. Its grants are checked once it has.
            let is_replaced = plan
                .tasks
                .iter()
                .any(|task| matches!(&task.work, Work::Configure { release, .. } if *release.id() == id));
            if !is_replaced {
                let named = |grant: &Option<Grant>| -> BTreeSet<String> {
                    let lists = grant.iter().flat_map(|grant| [grant.tools.names(), grant.asked.names()]);
                    lists.flatten().flatten().cloned().collect()
                };
                plan.accept(&field, check_tools(engine, &id, &(&named(&grant) - &named(&before))).await);
            }
            plan.add(change_of(agent, &id, grant.as_ref()), Work::Grant { agent: agent.into(), id, grant });
        }
        for id in had.into_keys().filter(|_| options.prunes) {
            plan.prune(change_of(agent, &id, None), Work::Grant { agent: agent.into(), id, grant: None });
        }
    }

    fn plan_rate_limits(&self, plan: &mut Plan) {
        let mut wanted = BTreeMap::from_iter(self.wanted.calls_per_minute.map(|calls| (None, calls)));
        for (name, calls) in &self.wanted.mod_calls_per_minute {
            let field = ["agents", self.name, "mod_calls_per_minute", name];
            wanted.extend(self.staying_mod(name, &field, plan).map(|id| (Some(id), *calls)));
        }
        let task = |id: &Option<ModId>, per_minute: Option<u64>| {
            let detail = per_minute.map_or("none".into(), |calls| format!("{calls} calls a minute"));
            let change = SetUpChange::to_agent("agents.limit", self.name, &detail);
            let work = Work::LimitRate { agent: self.name.into(), id: id.clone(), per_minute };
            (SetUpChange { mod_id: id.as_ref().map(ToString::to_string), ..change }, work)
        };
        for (id, calls) in wanted.iter().filter(|(id, calls)| self.had.rate_limits.get(id) != Some(calls)) {
            let (change, work) = task(id, Some(*calls));
            plan.add(change, work);
        }
        for id in self.had.rate_limits.keys().filter(|id| self.options.prunes && !wanted.contains_key(id)) {
            let (change, work) = task(id, None);
            plan.prune(change, work);
        }
    }

    fn staying_mod(&self, name: &str, field: &[&str], plan: &mut Plan) -> Option<ModId> {
        let id = name.parse().ok().filter(|_| self.staying.contains(name));
        if id.is_none() {
            let near = nearest(name, self.staying.iter().map(String::as_str));
            let fix = near
                .map_or("add the mod, or remove the grant".into(), |near| format!("did you mean `{near}`?"));
            plan.refuse(
                field,
                Code::ModNotFound.because(format!("the set-up has no mod `{}`", excerpt(name))).fix(fix),
            );
        }
        id
    }
}

/// Checks that the mod has these tools. Any name passes if the mod has never run.
pub async fn check_tools(engine: &Engine, id: &ModId, tools: &BTreeSet<String>) -> Result<()> {
    let Ok((_, Some(known))) = engine.known_tools(id.as_str(), None).await else { return Ok(()) };
    let unknown: Vec<_> = tools.difference(&known).map(|tool| excerpt(tool)).collect();
    let Some(first) = unknown.first() else { return Ok(()) };
    let near = nearest(first, known.iter().map(String::as_str));
    let fix =
        near.map_or(format!("`modhost show {id}` lists its tools"), |near| format!("did you mean `{near}`?"));
    Err(Code::ToolNotFound.because(format!("`{id}` has no tool `{}`", unknown.join("` or `"))).fix(fix))
}

fn change_of(agent: &str, id: &ModId, grant: Option<&Grant>) -> SetUpChange {
    let (action, detail) = grant.map_or(("revoke", String::new()), |grant| ("grant", grant.to_string()));
    SetUpChange { mod_id: Some(id.to_string()), ..SetUpChange::to_agent(action, agent, &detail) }
}
