//! The restrictions in a plan: mods' policies and budgets, hidden skills, and what only `modhost.toml` can give.

use std::sync::Arc;

use modhost_common::{
    error::{Code, Result},
    release::{
        Release,
        overrides::{INSTANCES, Overrides, SANDBOX},
    },
};
use modhost_engine::{
    engine::Engine,
    operations::{policy, status::permissions},
};
use modhost_protocol::manifest::Policy;
use modhost_services::models::queries as model_queries;

use super::{Options, Plan, Work};
use crate::{ModSetUp, SetUp, SetUpChange, export::disabled_skills};

/// Returns the release with the policy that it is to have, and the changes that lead there.
pub async fn plan_policy(
    engine: &Engine,
    release: Arc<Release>,
    wanted: &ModSetUp,
    options: Options,
    plan: &mut Plan,
) -> (Arc<Release>, Vec<SetUpChange>) {
    let id = release.id();
    let config = engine.config();
    let fixed = config.overrides_for(&release);
    let mut named = release.overrides.clone();
    let mut changes = Vec::new();
    let change = |action: &str, key: &str, detail: &str| SetUpChange {
        key: Some(key.into()),
        ..SetUpChange::to_mod(action, id, detail)
    };
    for (key, value) in &wanted.policy.0 {
        // Skip a value that is already in force, so that applying this host's own export changes nothing.
        let is_in_force = [&fixed, &release.overrides].iter().any(|source| source.0.get(key) == Some(value));
        if !is_in_force
            && plan
                .accept(&["mods", id.as_str(), "policy", key], policy::check_override(engine, key, value))
                .is_some()
        {
            named.0.insert(key.clone(), value.clone());
            changes.push(change("policy.set", key, &value.to_string()));
        }
    }
    let mut kept = named.clone();
    if options.prunes {
        // An earlier set-up does not say that a server is shared, and its agents would no longer find their data.
        kept.0.retain(|key, _| wanted.policy.0.contains_key(key) || key == INSTANCES);
        let pruned = named.0.keys().filter(|key| !kept.0.contains_key(*key));
        changes.extend(pruned.map(|key| change("policy.unset", key, "")));
    }
    let planned = Arc::new(release.with_overrides(kept));
    let at = ["mods", id.as_str(), "policy"];
    let unpruned = release.with_overrides(named);
    if !options.allows_new_permissions && policy::takes_away(engine, &planned, &unpruned) {
        let error = Code::NewPermissions.because(format!("--prune would lift a restriction of `{id}`"));
        let fix =
            format!("add what `modhost policy list {id}` shows to the file, or add --allow-new-permissions");
        plan.refuse(&at, error.fix(fix));
    }
    plan.accept(&at, check_not_loosened(engine, &planned, &wanted.policy));
    if !changes.is_empty() {
        plan.accept(&at, policy::check_data_version(engine, &engine.config(), &planned).await);
    }
    let keys = changes.iter().filter_map(|change| change.key.as_deref());
    let warnings = keys.flat_map(|key| policy::override_warnings(engine, &planned, key));
    plan.warnings.extend(warnings.map(|warning| format!("`{id}`: {warning}")));
    (planned, changes)
}

/// This host's `modhost.toml` wins over a policy, and must not take a restriction of the set-up's away.
fn check_not_loosened(engine: &Engine, planned: &Release, wanted: &Overrides) -> Result<()> {
    let config = engine.config();
    let in_force = config.policy_for(planned);
    let mut as_wanted = in_force.clone();
    wanted.apply_to(&mut as_wanted);
    let mut gained = permissions::gained(&as_wanted.permissions, &in_force.permissions);
    if wanted.sandbox().is_some_and(|mode| config.sandbox_for(planned).is_weaker_than(mode)) {
        gained.push(format!("run with a weaker `{SANDBOX}`"));
    }
    let limits = |policy: &Policy| {
        let millicores = policy.cpus.map(|cpus| cpus.millicores.into());
        [policy.memory_mb, Some(policy.processes.into()), millicores, policy.disk_mb]
            .map(|limit| limit.unwrap_or(u64::MAX))
    };
    let compared = ["memory", "processes", "CPU time", "disk"]
        .into_iter()
        .zip(limits(&in_force))
        .zip(limits(&as_wanted));
    gained.extend(
        compared
            .filter(|((_, in_force), wanted)| in_force > wanted)
            .map(|((name, _), _)| format!("use more {name}")),
    );
    if gained.is_empty() {
        return Ok(());
    }
    let id = planned.id();
    Err(Code::Conflict
        .because(format!("this host's modhost.toml wins over it, and lets `{id}` {}", gained.join(", and ")))
        .fix(format!("take that out of [mods.{id}] there, or out of the set-up")))
}

/// Must be planned before the mods, so that the restrictions are in force when they are enabled.
pub async fn plan_restrictions(engine: &Engine, set_up: &SetUp, plan: &mut Plan) -> Result<()> {
    if set_up.require_signatures && !engine.config().require_signatures {
        let error = Code::Conflict.because("this host installs packages that are not signed");
        let fix = "set `require_signatures` and `trusted_keys` in its modhost.toml, or remove this line";
        plan.refuse(&["require_signatures"], error.fix(fix));
    }
    let budgets = model_queries::budgets(engine.store()).await?;
    for (name, wanted) in &set_up.mods {
        let stored = budgets.get(name).and_then(|tokens| u64::try_from(*tokens).ok());
        if let (Ok(id), Some(tokens)) = (name.parse(), wanted.daily_tokens)
            && stored != Some(tokens)
        {
            let change = SetUpChange::to_mod("models.budget", &id, &format!("{tokens} tokens a day"));
            plan.add(change, Work::Budget(id, tokens));
        }
    }
    for skill in set_up.disabled_skills.difference(&disabled_skills(engine).await?) {
        let change = SetUpChange {
            agent: None,
            key: Some(skill.clone()),
            ..SetUpChange::to_agent("skills.label", "", "disabled")
        };
        plan.add(change, Work::DisableSkill(skill.clone()));
    }
    Ok(())
}
