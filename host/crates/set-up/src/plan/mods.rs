//! One mod's part of a plan: its release, its values, and whether it is enabled.

use std::sync::Arc;

use modhost_agents::servers::stage_server;
use modhost_common::{
    error::{Code, Result},
    release::Release,
};
use modhost_engine::{
    engine::Engine,
    operations::{install, releases, status, status::permissions::Allowed},
    supervisor::State,
};
use modhost_package::{
    Staged,
    servers::ServerSpec,
    source::{FetchedPackage, Fetching, Source},
};
use modhost_protocol::{ModId, messages::ValueKind, text::excerpt};
use modhost_store::mods::{ModRecord, ReleaseRecord};

use super::{
    Options, Plan, Task, Work,
    policy::plan_policy,
    values::{change_of, lacking, plan_values},
};
use crate::{ModSetUp, SetUpChange, export::origin_of};

pub async fn plan_mod(
    engine: &Engine,
    name: &str,
    wanted: &ModSetUp,
    fetched_package: Option<FetchedPackage>,
    options: Options,
    plan: &mut Plan,
) -> Result<()> {
    let no_id = |why| Code::InvalidArguments.because(format!("`{}` cannot be an id: {why}", excerpt(name)));
    let Some(id) = plan.accept(&["mods", name], name.parse::<ModId>().map_err(no_id)) else {
        return Ok(());
    };
    let old = engine.store().installed(&id).await?;
    let field = ["mods", name, server_key(wanted)];
    let Some(wanted) = &plan.accept(&field, complete_server(engine, &id, wanted, old.as_ref()).await) else {
        return Ok(());
    };
    let Some((release, staged)) =
        plan_release(engine, &id, wanted, fetched_package, old.as_ref(), plan).await
    else {
        return Ok(());
    };
    let (release, mut changes) = plan_policy(engine, release, wanted, options, plan).await;
    if staged.is_some() {
        let field = ["mods", name, "source"];
        plan.accept(&field, releases::check_release(engine, &release).await);
        // A server needs no check for new permissions, because the set-up itself states them.
        if let Some(old) = old.as_ref().filter(|_| !options.allows_new_permissions && wanted.server.is_none())
        {
            // The set-up also states what the policy adds, so both releases are compared under the new policy.
            let current = ReleaseRecord { overrides: release.overrides.clone(), ..old.current.clone() };
            let old = ModRecord { current, ..old.clone() };
            plan.accept(&field, releases::check_permissions(engine, &old, &release).await);
        }
        let action = if wanted.server.is_some() { "connect" } else { "install" };
        changes.push(SetUpChange::to_mod(action, &id, &describe(engine, &release, old.as_ref()).await?));
    }
    let values = plan_values(engine, &release, wanted, options, plan).await?;
    changes.extend(values.iter().map(|value| change_of(&id, wanted, value)));

    let is_enabled = old.as_ref().is_some_and(|old| old.enabled);
    match lacking(engine, &release, &values).await?.filter(|_| wanted.enabled) {
        Some(keys) if is_enabled && !changes.is_empty() && releases::can_run(engine, old.as_ref()).await => {
            let error = Code::NeedsConfig.because(format!("`{id}` would stop, since it needs {keys}"));
            plan.refuse(&["mods", name], error.fix("add that to its settings or secrets"));
        }
        Some(keys) => plan.warnings.push(format!("`{id}` does not start until it has {keys}")),
        None if is_enabled && wanted.enabled && changes.is_empty() => {
            let status = status::of(engine, name).await?;
            if matches!(status.state, State::Failed | State::Backoff) {
                plan.warnings
                    .push(format!("`{id}` is as wanted, but keeps crashing; see `modhost crashes {id}`"));
            }
        }
        None => {}
    }
    if is_enabled && !wanted.enabled {
        plan.add(SetUpChange::to_mod("disable", &id, ""), Work::Disable(id.clone()));
    }
    if !changes.is_empty() {
        let work = Work::Configure { release, staged: staged.map(Box::new), values };
        plan.tasks.push(Task { work, changes, prunes: false });
    }
    if wanted.enabled && !is_enabled {
        plan.add(SetUpChange::to_mod("enable", &id, ""), Work::Enable(id));
    }
    Ok(())
}

/// The release that is to run, with its files unless it is the installed one. `None` after a fault.
async fn plan_release(
    engine: &Engine,
    id: &ModId,
    wanted: &ModSetUp,
    fetched_package: Option<FetchedPackage>,
    old: Option<&ModRecord>,
    plan: &mut Plan,
) -> Option<(Arc<Release>, Option<Staged>)> {
    let had = old.map(|old| origin_of(engine, old)).unwrap_or_default();
    let at = |key| ["mods", id.as_str(), key];
    let staged = match (&wanted.server, &wanted.source) {
        (Some(_), _) if wanted.source.is_some() || wanted.digest.is_some() => {
            let error = Code::InvalidArguments.because("an MCP server has no source or digest");
            return plan.accept(&at("source"), Err(error.fix("keep one of the two")));
        }
        (Some(server), _)
            if had.server == Some(ServerSpec { plain: Default::default(), ..server.clone() }) =>
        {
            None
        }
        (Some(server), _) => {
            let staged = stage_server(engine, id, server.clone(), ServerSpec::define_as_it_is).await;
            let (definition, staged) = plan.accept(&at(server_key(wanted)), staged)?;
            let lacks = definition.lacks.iter().map(|lack| format!("confined, it lacks {lack}"));
            let notes = lacks.chain(definition.warnings);
            // A secret variable is declared in two ways, so the digests may differ where the servers do not.
            let differs =
                had.server.is_none() || had.server != ServerSpec::recall(&staged.inspected.manifest);
            plan.warnings.extend(notes.filter(|_| differs).map(|note| format!("`{id}`: {note}")));
            differs.then_some(staged)
        }
        (None, Some(source)) if fetched_package.is_some() || !wanted.is_pinned_to(&had) => {
            Some(plan.accept(
                &at("source"),
                stage_source(engine, id, source, fetched_package, wanted.digest.is_some()).await,
            )?)
        }
        (None, _) => None,
    };
    let Some(found) = staged.as_ref().map(|staged| &staged.digest).or(old.map(|old| &old.current.digest))
    else {
        let error = Code::ModNotFound.because(format!("`{id}` is not installed, and has no source"));
        let fix = "add a `source`, a `command` or a `url`; `modhost reload` takes up a drop-in";
        return plan.accept(&["mods", id.as_str()], Err(error.fix(fix)));
    };
    if wanted.digest.as_ref().is_some_and(|pin| pin != found) {
        let holder = if staged.is_some() { "the source holds" } else { "the installed release has" };
        let error = Code::InvalidPackage.because(format!("{holder} other files than those that are pinned"));
        return plan
            .accept(&at("digest"), Err(error.fix(format!("if you want these, write digest = \"{found}\""))));
    }
    // The same files from another source are installed too, so that the source is recorded.
    let is_different = |staged: &Staged, old: &ReleaseRecord| {
        let new = &staged.provenance;
        let had = &old.provenance;
        old.digest != staged.digest || (&new.location, &new.revision) != (&had.location, &had.revision)
    };
    let staged = staged.filter(|staged| old.is_none_or(|old| is_different(staged, &old.current)));
    let release = match &staged {
        Some(staged) => install::release_of(engine, staged).await,
        None => engine.current_release(old?),
    };
    Some((plan.accept(&["mods", id.as_str()], release)?, staged))
}

/// Checks a server's entry. The doubtful values that `export` has left out of it come back from the installed
/// release, if it still runs the same command or URL.
async fn complete_server(
    engine: &Engine,
    id: &ModId,
    wanted: &ModSetUp,
    old: Option<&ModRecord>,
) -> Result<ModSetUp> {
    let mut wanted = wanted.clone();
    let Some(server) = wanted.server.take() else { return Ok(wanted) };
    let server = wanted.server.insert(server.checked_as_written(id)?);
    let Some((old, had)) = old.and_then(|old| Some((old, origin_of(engine, old).server?))) else {
        return Ok(wanted);
    };
    let (_, mut withheld) = had.clone().printable(&old.current.provenance.plain);
    withheld.retain(|key, value| {
        wanted.secrets.get(key).and_then(Option::as_ref).is_none_or(|given| given == value)
    });
    let completed = server.clone().with_values(&withheld);
    if completed == *server
        || (&completed.command, &completed.cwd, &completed.url) != (&had.command, &had.cwd, &had.url)
    {
        return Ok(wanted);
    }
    *server = completed;
    for key in withheld.into_keys() {
        let is_left_as_stored = wanted.secrets.remove(&key) == Some(None);
        if is_left_as_stored && engine.store().has_value(id, ValueKind::Setting, &key).await? {
            wanted.secret_settings.insert(key, None);
        }
    }
    Ok(wanted)
}

async fn stage_source(
    engine: &Engine,
    id: &ModId,
    source: &str,
    fetched_package: Option<FetchedPackage>,
    is_pinned: bool,
) -> Result<Staged> {
    let fetched_package = match (fetched_package, install::source(engine, source).await?) {
        (Some(fetched_package), _) => fetched_package,
        (None, Source::Path(path)) if !path.is_absolute() => {
            let error = Code::InvalidArguments.because(format!("{} is not an absolute path", path.display()));
            return Err(error.fix("write it in full, as the host's machine has it"));
        }
        (None, source) => {
            let folder = engine.root().staging();
            let limits = &engine.limits();
            let how =
                Fetching { folder: &folder, limits, may_ask: false, is_pinned, on_progress: &|_, _| () };
            source.fetch(&how).await?
        }
    };
    let staged = install::stage(engine, fetched_package, None).await?;
    match &staged.inspected.manifest.id {
        found if found == id => Ok(staged),
        found => Err(Code::InvalidPackage
            .because(format!("the source holds the mod `{found}`, and not `{id}`"))
            .fix(format!("name the table [mods.{found}]"))),
    }
}

async fn describe(engine: &Engine, release: &Arc<Release>, old: Option<&ModRecord>) -> Result<String> {
    let old = old.and_then(|old| engine.current_release(old).ok());
    let mut text = release.label().to_owned();
    if old.as_ref().is_some_and(|old| old.digest == release.digest) {
        return Ok(text + ", with the same files from another source");
    }
    text.extend(old.map(|old| format!(", in place of {}", old.label())));
    let allowed = Allowed::from(&engine.context().permissions(release).await?).in_words();
    text.extend((!allowed.is_empty()).then(|| format!("; it may {}", allowed.join(", "))));
    Ok(text)
}

/// Where a fault of a server's entry is reported.
fn server_key(wanted: &ModSetUp) -> &'static str {
    if wanted.server.as_ref().is_some_and(|server| server.url.is_some()) { "url" } else { "command" }
}
