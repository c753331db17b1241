//! Carries out a plan. A failed task causes only the tasks that depend on it, and all pruning, to be skipped.

use std::{
    collections::{BTreeSet, VecDeque},
    path::Path,
    sync::Arc,
    time::Instant,
};

use modhost_agents::catalog::{
    Catalog, queries as agent_queries,
    skills::{Label, queries as skill_queries},
};
use modhost_common::{
    error::{Code, Result},
    release::Release,
};
use modhost_engine::{
    audit::{About, OK},
    engine::Engine,
    needs,
    operations::{
        install, install::Terms, lifecycle, policy, releases::smoke_test, values, values::StoredValue,
    },
    operators::Operator,
};
use modhost_package::Staged;
use modhost_protocol::messages::ValueKind;
use modhost_services::models::queries as model_queries;
use modhost_store::mods::Source;

use crate::{
    Applied, ChangeOutcome, SetUpChange,
    plan::{Task, Work, check_tools},
};

pub async fn converge(engine: &Engine, tasks: Vec<Task>, operator: &Operator, applied: &mut Applied) {
    let mut has_failed = false;
    let mut unconfigured = BTreeSet::new();
    let mut tasks = VecDeque::from(tasks);
    while let Some(Task { work, changes, prunes }) = take_next(engine, &mut tasks).await {
        let is_held_back = match &work {
            _ if prunes => has_failed,
            Work::Enable(id) => unconfigured.contains(id),
            // If an old release keeps serving, the grant is still applied, because the file may have narrowed it.
            Work::Grant { id, grant: Some(_), .. } if unconfigured.contains(id) => {
                engine.find(id.as_str()).await.is_err()
            }
            _ => false,
        };
        if is_held_back {
            let skipped = |change| SetUpChange { outcome: ChangeOutcome::Skipped, ..change };
            applied.changes.extend(changes.into_iter().map(skipped));
            continue;
        }
        let configures =
            if let Work::Configure { release, .. } = &work { Some(release.id().clone()) } else { None };
        let began = Instant::now();
        let done = perform(engine, work, applied).await;
        let (outcome, code) = match &done {
            Ok(()) => (ChangeOutcome::Done, OK),
            Err(error) => (ChangeOutcome::Failed, error.code()),
        };
        has_failed |= done.is_err();
        unconfigured.extend(configures.filter(|_| done.is_err()));
        for change in changes {
            let about = About {
                operator: operator.name.clone(),
                agent: change.agent.clone(),
                mod_id: change.mod_id.clone(),
                subject: change.key.clone(),
            };
            engine.audit().record_change(&change.action, about, code, began.elapsed()).await;
            let error = done.as_ref().err().map(ToString::to_string);
            applied.changes.push(SetUpChange { outcome, error, ..change });
        }
    }
}

/// The first task that `dependsOn` allows now, with each mod's tasks in their order and pruning last. If there is none,
/// it is the first, which then fails with the cause.
async fn take_next(engine: &Engine, tasks: &mut VecDeque<Task>) -> Option<Task> {
    let prunes = tasks.front()?.prunes;
    let mut waiting = BTreeSet::new();
    let mut next = 0;
    for (index, Task { work, .. }) in tasks.iter().enumerate().take_while(|(_, task)| task.prunes == prunes) {
        let id = work.mod_id();
        if !id.is_some_and(|id| waiting.contains(id)) && !lacks_other_mod(engine, work).await {
            next = index;
            break;
        }
        waiting.extend(id);
    }
    tasks.remove(next)
}

async fn lacks_other_mod(engine: &Engine, work: &Work) -> bool {
    let checked = async {
        match work {
            Work::Configure { release, staged: Some(_), .. } => {
                let old = engine.store().installed(release.id()).await?;
                needs::check_replacement(
                    engine.context(),
                    release,
                    old.as_ref().is_some_and(|old| old.enabled),
                    old.is_none(),
                )
                .await
            }
            Work::Enable(id) => {
                needs::check_own(engine.context(), &engine.current(id.as_str()).await?.1, true).await
            }
            Work::Disable(id) | Work::Uninstall(id) => {
                needs::check_dependents(engine.context(), id, None).await
            }
            _ => Ok(()),
        }
    };
    checked.await.is_err_and(|error| error.code == Code::UnmetDependency)
}

async fn perform(engine: &Engine, work: Work, applied: &mut Applied) -> Result<()> {
    match work {
        Work::Configure { release, staged, values } => {
            let warnings = configure(engine, &release, staged, values).await?;
            applied.warnings.extend(warnings.iter().map(|warning| format!("`{}`: {warning}", release.id())));
        }
        Work::Budget(id, tokens) => model_queries::set_budget(engine.store(), &id, Some(tokens)).await?,
        // The mod that ships the skill may not be installed yet.
        Work::DisableSkill(id) => {
            let label = serde_json::json!(Label::Disabled);
            engine
                .store()
                .edit_cached(skill_queries::label_skill(engine.store(), &id, label.as_str()))
                .await?;
        }
        Work::Enable(id) => match lifecycle::enable(engine, id.as_str()).await {
            // The plan has warned of that.
            Err(error) if error.code == Code::NeedsConfig => {}
            // If the mod stayed enabled, the next run would see no change and overlook that it is down.
            Err(error) => {
                lifecycle::disable(engine, id.as_str()).await?;
                return Err(error.fix(format!("it is disabled again; see `modhost logs {id}`")));
            }
            Ok(_) => {}
        },
        Work::Disable(id) => _ = lifecycle::disable(engine, id.as_str()).await?,
        Work::Uninstall(id) => _ = lifecycle::uninstall(engine, id.as_str(), false).await?,
        Work::AddAgent(agent) => {
            applied.credentials.push(engine.service::<Catalog>()?.add_agent(engine, &agent).await?)
        }
        Work::RemoveAgent(agent) => engine.service::<Catalog>()?.remove_agent(engine, &agent).await?,
        Work::Pin(id, pins) => engine.service::<Catalog>()?.replace_pins(engine, &id, &pins).await?,
        Work::LimitRate { agent, id, per_minute } => {
            let store = engine.store();
            store.edit_cached(agent_queries::set_rate_limit(store, &agent, id.as_ref(), per_minute)).await?;
        }
        Work::Grant { agent, id, grant } => {
            if grant.as_ref().is_some_and(|grant| grant.is_pinned) {
                applied.warnings.extend(engine.service::<Catalog>()?.prepare_pinning(engine, &id).await?);
            }
            if let Some(tools) = grant.as_ref().and_then(|grant| grant.tools.names()) {
                applied
                    .warnings
                    .extend(check_tools(engine, &id, tools).await.err().map(|error| error.to_string()));
            }
            engine
                .store()
                .edit_cached(agent_queries::set_grant(engine.store(), &agent, &id, grant.as_ref()))
                .await?;
        }
    }
    Ok(())
}

/// If the mod does not start with its new release or values, it gets its old values back, and its old policy
/// unless the new one restricts it. Returns warnings.
async fn configure(
    engine: &Engine,
    release: &Arc<Release>,
    staged: Option<Box<Staged>>,
    values: Vec<StoredValue>,
) -> Result<Vec<String>> {
    let id = release.id();
    let store = engine.store();
    // Values are written before the release is installed, because its smoke test may need them.
    store.introduce(id).await?;
    let mut earlier = Vec::new();
    let is_new = store.installed(id).await?.is_none();
    // The old release may need what is to be removed, and an upgrade is tried only beside one that can run. A server's
    // stored setting, though, would hide its new variable.
    let is_server = release.manifest.mcp_server().is_some();
    let (first, last): (Vec<_>, Vec<_>) = values
        .into_iter()
        .partition(|(kind, _, value)| value.is_some() || (is_server && *kind == ValueKind::Setting));
    let mut before = store.generation(id).await?;
    let mut warnings = Vec::new();
    let old_policy = store.policy(id).await?;
    let mut restores_policy = old_policy != release.overrides;
    let change = async {
        if restores_policy {
            store.set_policy(id, &release.overrides).await?;
        }
        values::swap_values(engine, release, first, &mut earlier).await?;
        let is_replaced = staged.is_some();
        if let Some(staged) = staged {
            warnings = install::install_staged(engine, *staged, terms_for(engine, release)).await?.1;
            earlier = Vec::new();
            restores_policy = false;
            before = store.generation(id).await?;
        }
        values::swap_values(engine, release, last, &mut earlier).await?;
        if let Some(generation) = store.generation(id).await?.filter(|now| Some(*now) != before) {
            engine.settle_start(release, generation).await?;
        }
        if !is_replaced && engine.awaits_smoke_test(release) {
            smoke_test::run_on_current(engine, id.as_str()).await?;
        }
        Ok(warnings)
    };
    let changed: Result<_> = change.await;
    if changed.is_err() && !is_new && (restores_policy || !earlier.is_empty()) {
        let (_, current) = engine.current(id.as_str()).await?;
        if restores_policy
            && !policy::takes_away(engine, &current.with_overrides(old_policy.clone()), &current)
        {
            store.set_policy(id, &old_policy).await?;
        }
        // Secrets were written for the new release's destination, and settings must fit the one that stays.
        let is_same_destination = current.destination == release.destination;
        values::restore_values(engine, if is_same_destination { &current } else { release }, earlier).await?;
        if let Some(generation) = store.generation(id).await? {
            _ = engine.settle(id, generation).await;
        }
    }
    changed
}

fn terms_for(engine: &Engine, release: &Release) -> Terms {
    let drop_in = engine.root().drop_ins().join(release.id().as_str());
    let is_drop_in = !engine.store().is_fleet()
        && release.provenance.location.as_ref().is_some_and(|location| Path::new(location) == drop_in);
    let source = if is_drop_in { Source::DropIn } else { Source::Folder };
    // The plan has already checked new permissions against the operator's choice.
    Terms { source, allows_new_permissions: true, is_about_to_start: false }
}
