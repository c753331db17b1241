//! Installing and upgrading.

use std::{fs, path::Path, sync::Arc};

use modhost_protocol::{ModId, manifest::Permissions, messages::ValueKind};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{InstallRequest, Operator, Status, UnsetValue, destinations, permissions};
use crate::{
    catalog::skills,
    error::{Code, IoContext, Result},
    files,
    package::{self, Inspected, Staged, shelf, source::Parcel},
    process::confine,
    release::Release,
    store::{Arrival, Generation, ModRecord, ReleaseRecord, Source},
    supervisor::{data, plan},
};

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

pub(super) struct Terms {
    pub source: Source,
    pub allows_new_permissions: bool,
    /// A host that is starting, or `check`, is about to run it, and installs its dependencies then.
    pub is_about_to_start: bool,
}

impl Operator {
    pub(super) async fn install_parcel(&self, parcel: Parcel, request: InstallRequest) -> Result<Installed> {
        let (name, staged) = (parcel.name.clone(), self.stage(parcel, request.sha256).await?);
        let id = staged.inspected.manifest.id.clone();
        if let Some(expected) = request.id.filter(|expected| expected != id.as_str()) {
            let error =
                Code::InvalidPackage.because(format!("{name} holds the mod `{id}`, and not `{expected}`"));
            return Err(error.fix("if you want that one, install it by itself"));
        }
        let terms = Terms {
            source: Source::Folder,
            allows_new_permissions: request.allow_new_permissions,
            is_about_to_start: false,
        };
        let (outcome, warnings) = self.take_up(staged, terms).await?;
        let status =
            if request.enable { self.enable(id.as_str()).await? } else { self.status(id.as_str()).await? };
        Ok(Installed { status, outcome, warnings, unset: self.unset_values(id.as_str()).await? })
    }

    /// For `check`, which starts the mod by itself. Returns its id, its lapses, and all warnings.
    pub async fn install_untried(&self, parcel: Parcel) -> Result<(ModId, Vec<String>, Vec<String>)> {
        let staged = self.stage(parcel, None).await?;
        let (id, lapses) = (staged.inspected.manifest.id.clone(), staged.inspected.lapses.clone());
        let terms = Terms { source: Source::Folder, allows_new_permissions: true, is_about_to_start: true };
        Ok((id, lapses, self.take_up(staged, terms).await?.1))
    }

    pub(super) async fn stage(&self, parcel: Parcel, sha256: Option<String>) -> Result<Staged> {
        let (root, config) = (self.base.root.clone(), Arc::clone(&self.base.config));
        tokio::task::spawn_blocking(move || package::stage(parcel, sha256.as_deref(), &root, &config)).await?
    }

    /// As it would be once installed.
    pub(super) async fn release_of(&self, staged: &Staged) -> Result<Arc<Release>> {
        let Staged { digest, inspected, provenance, .. } = staged;
        let id = &inspected.manifest.id;
        let overrides = self.base.store.policy(id).await?;
        Release::load(&self.base.root, id, digest, &inspected.text, provenance.clone(), overrides)
            .map(Arc::new)
    }

    /// Returns what it did, and warnings.
    pub(super) async fn take_up(
        &self,
        staged: Staged,
        terms: Terms,
    ) -> Result<(InstallOutcome, Vec<String>)> {
        let id = staged.inspected.manifest.id.clone();
        let _turn = self.turn(id.as_str()).await?;
        let old = self.base.store.installed(&id).await?;
        old.iter().try_for_each(|old| self.claim_data_folder(old))?;
        let (manifest, digest) = (staged.inspected.text.clone(), staged.digest.clone());
        let (source, provenance) = (terms.source, staged.provenance.clone());
        let overrides = self.base.store.policy(&id).await?;
        let record = ReleaseRecord {
            digest,
            manifest,
            source,
            provenance,
            activated: false,
            registrations: None,
            overrides,
        };
        let release = Arc::new(self.base.release(&id, &record)?);
        let outcome = match &old {
            None => InstallOutcome::Installed,
            Some(old) if old.current.digest == record.digest => InstallOutcome::Unchanged,
            Some(_) => InstallOutcome::Upgraded,
        };
        let is_running = self.has_host().await? || terms.is_about_to_start;
        let is_supervised = is_running && old.as_ref().is_some_and(|old| old.enabled);
        let is_trial = outcome == InstallOutcome::Upgraded && is_supervised;
        self.check_release(&release).await?;
        if let Some(old) = old.as_ref().filter(|_| !terms.allows_new_permissions) {
            self.check_permissions(old, &release).await?;
        }
        if !terms.allows_new_permissions {
            self.check_source(&release).await?;
        }
        let running = match old.as_ref().filter(|_| is_trial) {
            Some(old) if self.can_run(Some(old)).await => Some(self.current_release(old)?),
            _ => None,
        };
        let arrival = match &running {
            Some(running) => self.arrival_over(running, &release).await?,
            None => Arrival::AtOnce,
        };
        if arrival == Arrival::OnTrial && release.manifest.dependencies.is_some() {
            // Its trial would find the same, after minutes of installing.
            plan::check_required(&self.base, &release)
                .await
                .map_err(|error| error.during("the installed release stays"))?;
        }
        let Inspected { warnings, lapses, .. } = &staged.inspected;
        let mut warnings =
            [warnings.clone(), lapses.clone(), self.warnings(&release, old.as_ref()).await?].concat();
        let (root, limits, folder) =
            (self.base.root.clone(), self.base.config.limits, release.folder.clone());
        let publish = move || staged.publish(&root, &limits).map(|()| skills::folders::faults_in(&folder));
        let prepare = async {
            self.base.store.introduce(&id).await?;
            warnings.extend(tokio::task::spawn_blocking(publish).await??);
            shelf::publish(&self.base.store, &self.base.root, &id, &record.digest).await?;
            if terms.is_about_to_start {
                return Ok(Ok(()));
            }
            self.install_dependencies(&release).await?;
            let proof = if is_supervised { Ok(()) } else { self.prove(&release, &record).await };
            // A new mod stays, since the fault may be in a value that can only then be set.
            if outcome == InstallOutcome::Upgraded { proof.map(Ok) } else { Ok(proof) }
        };
        let proof = match prepare.await {
            Ok(proof) => proof,
            Err(error) => {
                _ = self.tidy(&id).await;
                return Err(if old.is_some() { error.during("the installed release stays") } else { error });
            }
        };
        let generation = self.base.store.add_release(&id, &record, arrival).await?;
        self.conclude(&release, generation).await.map_err(|error| match &running {
            Some(running) if arrival == Arrival::OnTrial => {
                destinations::after_failed_trial(running, &release, error)
            }
            _ => error,
        })?;
        proof.map_err(|error: crate::Error| error.during("it is installed, but"))?;
        Ok((outcome, warnings))
    }

    /// Waits until the release is current, or is known not to be, and then clears away what is no longer needed.
    pub(super) async fn conclude(&self, release: &Release, generation: Generation) -> Result<()> {
        let (id, digest) = (release.id(), release.digest.as_str());
        let settled = self.settle_start(release, generation).await;
        if let Err(error) = self.tidy(id).await {
            tracing::warn!("{id}: its old releases were not removed: {error}");
        }
        settled?;
        let record = self.base.store.installed(id).await?;
        if record.is_some_and(|record| {
            record.current.digest == digest || record.candidate.as_deref() == Some(digest)
        }) {
            return Ok(());
        }
        let or_lost = self.base.store.fleet().map_or("", |_| ", or the host that tried it was lost,");
        Err(Code::Conflict
            .because(format!("`{id}` was disabled{or_lost} before the release had activated"))
            .fix("run the command again"))
    }

    /// A mod that waits for a value has nothing running to protect.
    pub(super) async fn can_run(&self, record: Option<&ModRecord>) -> bool {
        match record.map(|record| self.current_release(record)) {
            Some(Ok(release)) => {
                !plan::check_required(&self.base, &release).await.is_err_and(|e| e.code == Code::NeedsConfig)
            }
            _ => false,
        }
    }

    /// Call it in the mod's turn.
    pub(super) async fn tidy(&self, id: &ModId) -> Result<()> {
        let store = &self.base.store;
        store.prune_releases(id).await?;
        let releases = store.releases(id).await?;
        let in_use = self
            .supervisor
            .as_ref()
            .and_then(|supervisor| supervisor.observe(id))
            .unwrap_or_default()
            .releases_in_use;
        let kept: Vec<_> = releases.iter().map(|release| release.digest.clone()).chain(in_use).collect();
        // In this order, since a start looks for litter among the releases.
        let folders = [self.base.root.environments(id), self.base.root.releases(id)];
        let sweep = move || {
            for folder in folders {
                for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
                    if !kept.iter().any(|digest| entry.file_name() == digest.as_str()) {
                        files::remove_tree(&entry.path()).cannot("remove", &entry.path())?;
                    }
                }
                // It goes only if it is empty.
                _ = fs::remove_dir(&folder);
            }
            Ok::<_, crate::Error>(())
        };
        tokio::task::spawn_blocking(sweep).await??;
        // Of a first install that did not come through.
        if store.generation(id).await? == Some(0) {
            self.base.logs.of(id).erase().cannot("remove", &self.base.root.logs(id))?;
        }
        let loaded = releases.iter().filter_map(|release| self.base.release(id, release).ok());
        let mut needed: Vec<_> = loaded.map(|release| self.data_version_of(&release)).collect();
        needed.extend(store.data_version(id).await?);
        data::prune(&self.base, id, &needed).await
    }

    pub(super) fn data_version_of(&self, release: &Release) -> u32 {
        self.base.config.policy_for(release).data_version
    }

    pub(super) async fn check_release(&self, release: &Release) -> Result<()> {
        let (permissions, private) = (&release.manifest.policy.permissions, self.base.root.private_paths());
        for (field, paths) in [("read", &permissions.read), ("write", &permissions.write)] {
            if let Some(path) = paths.iter().find(|path| confine::reaches_into(path, &private)) {
                return Err(Code::InvalidPackage
                    .because(format!(
                        "mod.json: permissions.{field}: {} is in the host's root",
                        path.display()
                    ))
                    .fix("remove it; a mod always has its own data folder"));
            }
        }
        self.check_data_version(release).await
    }

    pub(super) async fn check_permissions(&self, old: &ModRecord, new: &Arc<Release>) -> Result<()> {
        self.refuse_gain(old, "this release", &self.base.permissions(new).await?).await
    }

    /// Fails with `new_permissions` if `wanted` allows more than the mod has. `release` names who wants it.
    pub(super) async fn refuse_gain(
        &self,
        old: &ModRecord,
        release: &str,
        wanted: &Permissions,
    ) -> Result<()> {
        let had = match self.current_release(old) {
            Ok(release) => self.base.permissions(&release).await?,
            Err(_) => Default::default(),
        };
        match permissions::gained(&had, wanted).as_slice() {
            [] => Ok(()),
            gained => Err(Code::NewPermissions
                .because(format!(
                    "{release} of `{}` asks for more than the installed one: to {}",
                    old.id,
                    gained.join("; to ")
                ))
                .fix("if you agree, add --allow-new-permissions")),
        }
    }

    async fn warnings(&self, release: &Arc<Release>, old: Option<&ModRecord>) -> Result<Vec<String>> {
        let (id, manifest, values) = (release.id(), &release.manifest, self.base.values(release));
        let mut warnings = self.unknown_services(&manifest.policy.permissions);
        for key in manifest.settings.keys() {
            if self.base.store.has_value(id, ValueKind::Setting, key).await?
                && let Err(error) = values.check_setting(key, &values.setting(key).await?)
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
        warnings.extend(self.new_data_folder(release)?);
        let permissions = self.base.permissions(release).await?;
        let missing = permissions.read.iter().chain(&permissions.write).filter(|path| !path.exists());
        warnings.extend(missing.map(|path| missing_path(path)));
        Ok(warnings)
    }
}

pub(super) fn missing_path(path: &Path) -> String {
    let path = modhost_protocol::text::one_line(&path.to_string_lossy());
    format!("{path} does not exist; it is granted from the first start after it does")
}
