//! Installing and upgrading.

mod cancellation;
pub mod drop_ins;
mod sources;
pub mod verbs;

use std::{future::pending, sync::Arc};

use modhost_common::{
    error::{Code, Error, Result},
    release::{Release, destination},
};
pub use modhost_package::Staged;
use modhost_package::{manifest::Inspected, source::FetchedPackage};
use modhost_protocol::{ModId, messages::ValueKind};
use modhost_store::mods::{Generation, ModRecord, ReleaseRecord, Replacement, Source};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::{
    cancellation::Cancellable,
    drop_ins::{DropInOutcome, Reloaded},
    sources::{InstallRequest, Latest, Upload, fetch, from_source, source},
};
use super::{
    lifecycle, points, releases,
    releases::{destinations, probe, smoke_test},
    status,
    status::{Probation, Status, permissions::missing_path},
    values,
    values::UnsetValue,
};
use crate::{data::release_files, engine::Engine, needs, supervisor::plan};

/// The mod's status, and what the install did.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Installed {
    #[serde(flatten)]
    pub status: Status,
    pub outcome: InstallOutcome,
    pub warnings: Vec<String>,
    /// The declared settings and secrets that have no stored value.
    pub unset: Vec<UnsetValue>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum InstallOutcome {
    Installed,
    Upgraded,
    Unchanged,
}

pub struct Terms {
    pub source: Source,
    pub allows_new_permissions: bool,
    /// A host that is starting, or `check`, is about to run it, and installs its dependencies then.
    pub is_about_to_start: bool,
}

pub async fn install_fetched(
    engine: &Engine,
    package: FetchedPackage,
    request: InstallRequest,
) -> Result<Installed> {
    let name = package.name.clone();
    let staged = stage(engine, package, request.sha256.clone()).await?;
    install_requested(engine, staged, &name, request).await
}

/// `name` is the package's, for errors.
pub async fn install_requested(
    engine: &Engine,
    staged: Staged,
    name: &str,
    request: InstallRequest,
) -> Result<Installed> {
    let id = staged.inspected.manifest.id.clone();
    if let Some(expected) = request.id.filter(|expected| expected != id.as_str()) {
        let error =
            Code::InvalidPackage.because(format!("{name} holds the mod `{id}`, and not `{expected}`"));
        return Err(error.fix("if you want that one, install it by itself"));
    }
    // It would get the local addresses that it names, as an entry of the operator's does.
    if staged.provenance.location.is_none() && destination::is_connected(&staged.inspected.manifest) {
        let error = Code::InvalidPackage
            .because(format!("{name} cannot be told from a server that `connect` has added"));
        return Err(error.fix("give its manifest a `version`, or add it with `modhost connect`"));
    }
    let terms = Terms {
        source: Source::Folder,
        allows_new_permissions: request.allow_new_permissions,
        is_about_to_start: false,
    };
    let digest = staged.digest.clone();
    let (outcome, warnings) = install_staged(engine, staged, terms).await?;
    let status = if request.enable {
        lifecycle::enable(engine, id.as_str()).await?
    } else {
        status::of(engine, id.as_str()).await?
    };
    // It may have been taken back just now, and the status is then that of the release before.
    if let Some(Probation::Failed { release, taken_back: true, message, .. }) = &status.probation
        && *release == digest
    {
        return Err(Code::StartFailed.because(format!("`{id}` {message}")));
    }
    Ok(Installed { status, outcome, warnings, unset: values::unset_values(engine, id.as_str()).await? })
}

/// Installs without a smoke test, for `check`, which starts the mod by itself. Returns the id, the warnings that
/// `check` treats as errors, and all warnings.
pub async fn install_without_smoke_test(
    engine: &Engine,
    package: FetchedPackage,
) -> Result<(ModId, Vec<String>, Vec<String>)> {
    let staged = stage(engine, package, None).await?;
    let id = staged.inspected.manifest.id.clone();
    let check_errors = staged.inspected.check_errors.clone();
    let terms = Terms { source: Source::Folder, allows_new_permissions: true, is_about_to_start: true };
    Ok((id, check_errors, install_staged(engine, staged, terms).await?.1))
}

pub async fn stage(engine: &Engine, package: FetchedPackage, sha256: Option<String>) -> Result<Staged> {
    let root = engine.root().clone();
    let config = engine.config();
    tokio::task::spawn_blocking(move || modhost_package::stage(package, sha256.as_deref(), &root, &config))
        .await?
}

/// The staged release as it would be once installed.
pub async fn release_of(engine: &Engine, staged: &Staged) -> Result<Arc<Release>> {
    let Staged { digest, inspected, provenance, .. } = staged;
    let id = &inspected.manifest.id;
    let overrides = engine.store().policy(id).await?;
    Release::load(engine.root(), id, digest, &inspected.text, provenance.clone(), overrides).map(Arc::new)
}

/// Returns what it did, and warnings.
pub async fn install_staged(
    engine: &Engine,
    staged: Staged,
    terms: Terms,
) -> Result<(InstallOutcome, Vec<String>)> {
    let id = staged.inspected.manifest.id.clone();
    let _lock = engine.lock(id.as_str()).await?;
    let old = engine.store().installed(&id).await?;
    if let Some(old) = &old {
        destinations::claim_data_folder(engine, old)?;
    }
    let manifest = staged.inspected.text.clone();
    let digest = staged.digest.clone();
    let source = terms.source;
    let provenance = staged.provenance.clone();
    let overrides = engine.store().policy(&id).await?;
    let mut record = ReleaseRecord {
        fallback: None,
        digest,
        manifest,
        source,
        provenance,
        activated: false,
        registrations: None,
        overrides,
    };
    let release = Arc::new(engine.context().release(&id, &record)?);
    let outcome = match &old {
        None => InstallOutcome::Installed,
        Some(old) if old.current.digest == record.digest => InstallOutcome::Unchanged,
        Some(_) => InstallOutcome::Upgraded,
    };
    record.fallback = old.as_ref().and_then(|old| fallback_for(engine, old, &release));
    let is_running = engine.has_host().await? || terms.is_about_to_start;
    let is_supervised = is_running && old.as_ref().is_some_and(|old| old.enabled);
    let is_trial = outcome == InstallOutcome::Upgraded && is_supervised;
    releases::check_release(engine, &release).await?;
    let is_enabled = old.as_ref().is_some_and(|old| old.enabled);
    // Drop-ins come in any order, and `check` has the mod alone. Enabling a drop-in checks what it needs.
    let checks_needs = outcome != InstallOutcome::Unchanged
        && (is_enabled || (source != Source::DropIn && !terms.is_about_to_start));
    let check_needs = async || match checks_needs {
        true => needs::check_replacement(engine.context(), &release, is_enabled, old.is_none()).await,
        false => Ok(()),
    };
    check_needs().await?;
    if let Some(old) = old.as_ref().filter(|_| !terms.allows_new_permissions) {
        releases::check_permissions(engine, old, &release).await?;
    }
    if !terms.allows_new_permissions {
        destinations::check_source(engine, &release).await?;
    }
    let running = match old.as_ref().filter(|_| is_trial) {
        Some(old) if releases::can_run(engine, Some(old)).await => Some(engine.current_release(old)?),
        _ => None,
    };
    let replacement = match &running {
        Some(running) => destinations::replacement_of(engine, running, &release).await?,
        None => Replacement::AtOnce,
    };
    if replacement == Replacement::OnTrial && release.manifest.dependencies.is_some() {
        // The trial would fail on a missing value too, but only after minutes of installing dependencies.
        plan::check_required(&engine.context().values(&release))
            .await
            .map_err(|error| error.during("the installed release stays"))?;
    }
    let Inspected { warnings, check_errors, .. } = &staged.inspected;
    let mut warnings =
        [warnings.clone(), check_errors.clone(), host_warnings(engine, &release, old.as_ref()).await?]
            .concat();
    let root = engine.root().clone();
    let limits = engine.config().limits;
    let folder = release.folder.clone();
    let services = engine.services().clone();
    let publish = move || {
        staged.publish(&root, &limits)?;
        Ok::<Vec<_>, Error>(services.iter().flat_map(|service| service.release_warnings(&folder)).collect())
    };
    let prepare = async {
        engine.store().introduce(&id).await?;
        warnings.extend(tokio::task::spawn_blocking(publish).await??);
        release_files::publish(engine.store(), engine.root(), &id, &record.digest).await?;
        if terms.is_about_to_start {
            return Ok((Ok(()), None));
        }
        cancellation::interrupting(smoke_test::install_dependencies(engine, &release)).await?;
        if running.as_ref().is_some_and(|running| must_stop_for(engine, running, &release)) {
            smoke_test::install_older_dependencies(engine, &release).await;
        }
        if !is_supervised && outcome != InstallOutcome::Unchanged {
            probe::check_fit(engine, &id, &record, old.as_ref()).await?;
        }
        let tested = if is_supervised { Ok(()) } else { smoke_test::run(engine, &release, &record).await };
        // A new mod is installed even if its smoke test fails, since the cause may be a value that can only be set
        // afterwards.
        let tested = if outcome == InstallOutcome::Upgraded { Ok(tested?) } else { tested };
        // Other mods may have changed meanwhile.
        let needs_lock = engine.lock(needs::LOCK).await?;
        check_needs().await?;
        cancellation::check()?;
        Ok::<_, Error>((tested, Some(needs_lock)))
    };
    let (tested, needs_lock) = match prepare.await {
        Ok(both) => both,
        Err(error) => {
            _ = releases::prune(engine, &id).await;
            return Err(if old.is_some() { error.during("the installed release stays") } else { error });
        }
    };
    let generation = engine.store().add_release(&id, &record, replacement).await?;
    drop(needs_lock);
    conclude(engine, &release, generation).await.map_err(|error| match &running {
        Some(running) if replacement == Replacement::OnTrial => {
            destinations::after_failed_trial(running, &release, error)
        }
        _ => error,
    })?;
    tested.map_err(|error: Error| error.during("it is installed, but"))?;
    Ok((outcome, warnings))
}

/// A cancellation ends the release's trial, unless the release has become current by then.
async fn conclude(engine: &Engine, release: &Release, generation: Generation) -> Result<()> {
    let withdraw = async {
        cancellation::requested().await;
        engine.store().withdraw_candidate(release.id(), &release.digest).await?;
        pending().await
    };
    let concluded = tokio::select! {
        concluded = releases::conclude(engine, release, generation) => concluded,
        failure = withdraw => return failure,
    };
    concluded.or_else(|error| cancellation::check().and(Err(error)))
}

fn must_stop_for(engine: &Engine, running: &Release, new: &Release) -> bool {
    let [running, new] = [running, new].map(|release| engine.config().policy_for(release));
    running.runs_alone() || new.runs_alone() || running.data_version != new.data_version
}

/// The release that the host returns to if the new one fails its probation.
fn fallback_for(engine: &Engine, old: &ModRecord, new: &Release) -> Option<String> {
    if old.current.digest == new.digest {
        return old.current.fallback.clone();
    }
    // Calls must not go back, unasked, to a server that the operator has moved away from.
    let is_same_server =
        engine.current_release(old).is_ok_and(|old| !destination::differ(&old.manifest, &new.manifest));
    let has_served = Some(old.current.digest.clone()).filter(|_| old.current.activated);
    has_served.or(old.current.fallback.clone()).filter(|earlier| is_same_server && *earlier != new.digest)
}

async fn host_warnings(
    engine: &Engine,
    release: &Arc<Release>,
    old: Option<&ModRecord>,
) -> Result<Vec<String>> {
    let id = release.id();
    let manifest = &release.manifest;
    let values = engine.context().values(release);
    let mut warnings = status::unknown_services(engine, &manifest.policy.permissions);
    warnings.extend(points::notes(engine, release, &[]));
    for key in manifest.settings.keys() {
        if engine.store().has_value(id, ValueKind::Setting, key).await?
            && let Err(error) = values.check_setting(key, &values.setting(key).await?).await
        {
            warnings.push(format!("as it is stored, {}; set it again", error.message));
        }
    }
    for (key, setting) in &manifest.settings {
        let keywords = setting.schema.as_object().into_iter().flat_map(|schema| schema.keys());
        warnings.extend(keywords.filter_map(|word| {
            let near = ["default", "required"]
                .into_iter()
                .find(|known| word != known && strsim::osa_distance(word, known) == 1)?;
            Some(format!("mod.json: settings.{key}.{word} is ignored; did you mean `{near}`?"))
        }));
    }
    if old.is_some_and(|old| old.current.provenance.signed_by.is_some())
        && release.provenance.signed_by.is_none()
    {
        warnings.push("the release before was signed with a trusted key, and this one is not".into());
    }
    warnings.extend(destinations::new_data_folder(engine, release)?);
    let permissions = engine.context().permissions(release).await?;
    let missing = permissions.read.iter().chain(&permissions.write).filter(|path| !path.exists());
    warnings.extend(missing.map(|path| missing_path(path)));
    Ok(warnings)
}
