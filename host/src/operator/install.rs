//! Installing and upgrading.

use std::{fs, path::PathBuf, sync::Arc};

use modhost_protocol::{ModId, manifest::Manifest, messages::ValueKind};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Operator, Status, permissions};
use crate::{
    catalog::skills,
    error::{Code, IoContext, Result},
    files,
    package::{self, Staged},
    process::confine,
    release::Release,
    store::{Arrival, Generation, ModRecord, ReleaseRecord, Source},
    supervisor::{data, plan},
};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct InstallRequest {
    /// The absolute path of a package's folder or ZIP file, on the host's machine.
    #[schema(value_type = String)]
    pub source: PathBuf,
    #[serde(default)]
    pub enable: bool,
    #[serde(default)]
    pub allow_new_permissions: bool,
}

/// The mod's status, and what the install did.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Installed {
    #[serde(flatten)]
    pub status: Status,
    pub outcome: InstallOutcome,
    pub warnings: Vec<String>,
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
    /// The supervisor is about to start, and will run the trial.
    pub is_host_starting: bool,
}

impl Operator {
    pub async fn install(&self, request: InstallRequest) -> Result<Installed> {
        if !request.source.is_absolute() {
            let message = format!("the source {} is not an absolute path", request.source.display());
            return Err(Code::InvalidArguments
                .because(message)
                .fix("write it in full, as the host's machine has it"));
        }
        let staged = self.stage(request.source).await?;
        let id = staged.inspected.manifest.id.clone();
        let terms = Terms {
            source: Source::Folder,
            allows_new_permissions: request.allow_new_permissions,
            is_host_starting: false,
        };
        let (outcome, warnings) = self.take_up(staged, terms).await?;
        let status =
            if request.enable { self.enable(id.as_str()).await? } else { self.status(id.as_str()).await? };
        Ok(Installed { status, outcome, warnings })
    }

    pub(super) async fn stage(&self, source: PathBuf) -> Result<Staged> {
        let (root, limits) = (self.base.root.clone(), self.base.config.limits);
        tokio::task::spawn_blocking(move || package::stage(&source, &root, &limits)).await?
    }

    /// Returns what it did, and warnings.
    pub(super) async fn take_up(
        &self,
        staged: Staged,
        terms: Terms,
    ) -> Result<(InstallOutcome, Vec<String>)> {
        let id = staged.inspected.manifest.id.clone();
        let _turn = self.turn(id.as_str()).await;
        let old = self.base.store.installed(&id).await?;
        let (manifest, digest) = (staged.inspected.text.clone(), staged.digest.clone());
        let record =
            ReleaseRecord { digest, manifest, source: terms.source, activated: false, registrations: None };
        let release = Arc::new(self.base.release(&id, &record)?);
        let outcome = match &old {
            None => InstallOutcome::Installed,
            Some(old) if old.current.digest == record.digest => InstallOutcome::Unchanged,
            Some(_) => InstallOutcome::Upgraded,
        };
        let is_running = self.supervisor.is_some() || terms.is_host_starting;
        let is_trial =
            outcome == InstallOutcome::Upgraded && is_running && old.as_ref().is_some_and(|old| old.enabled);
        self.check_release(&release.manifest).await?;
        if let Some(old) = old.as_ref().filter(|_| !terms.allows_new_permissions) {
            self.check_permissions(old, &release.manifest)?;
        }
        let arrival =
            if is_trial && self.can_run(old.as_ref()).await { Arrival::OnTrial } else { Arrival::AtOnce };
        let mut warnings = [staged.inspected.warnings.clone(), self.warnings(&release).await?].concat();
        let (root, limits) = (self.base.root.clone(), self.base.config.limits);
        let publish =
            move || staged.publish(&root, &limits).map(|()| skills::folders::faults_in(&release.folder));
        warnings.extend(tokio::task::spawn_blocking(publish).await??);
        let generation = self.base.store.add_release(&id, &record, arrival).await?;
        self.conclude(&id, &record.digest, generation).await?;
        Ok((outcome, warnings))
    }

    /// Waits until the release is current, or is known not to be, and then clears away what is no longer needed.
    pub(super) async fn conclude(&self, id: &ModId, digest: &str, generation: Generation) -> Result<()> {
        let settled = self.settle(id, generation).await;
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
        Err(Code::Conflict
            .because(format!("`{id}` was disabled before the release had activated"))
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
        let folder = self.base.root.releases(id);
        let sweep = move || {
            for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
                if !kept.iter().any(|digest| entry.file_name() == digest.as_str()) {
                    files::remove_tree(&entry.path()).cannot("remove", &entry.path())?;
                }
            }
            // It goes only if it is empty.
            _ = fs::remove_dir(&folder);
            Ok::<_, crate::Error>(())
        };
        tokio::task::spawn_blocking(sweep).await??;
        let loaded = releases.iter().filter_map(|release| self.base.release(id, release).ok());
        let mut needed: Vec<_> = loaded.map(|release| self.data_version_of(&release.manifest)).collect();
        needed.extend(store.data_version(id).await?);
        data::prune(&self.base, id, &needed).await
    }

    pub(super) fn data_version_of(&self, manifest: &Manifest) -> u32 {
        self.base.config.policy_for(&manifest.id, &manifest.policy).data_version
    }

    async fn check_release(&self, manifest: &Manifest) -> Result<()> {
        let (id, permissions, private) =
            (&manifest.id, &manifest.policy.permissions, self.base.root.private_paths());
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
        let wanted = self.data_version_of(manifest);
        match self.base.store.data_version(id).await? {
            Some(stored) if stored > wanted && manifest.program.is_some() => Err(Code::Conflict
                .because(format!("the data of `{id}` is at dataVersion {stored}, and this release has {wanted}"))
                .fix(format!("go back with `modhost rollback {id} --restore-data`, or start afresh with `modhost uninstall {id} --purge`"))),
            _ => Ok(()),
        }
    }

    fn check_permissions(&self, old: &ModRecord, new: &Manifest) -> Result<()> {
        let effective =
            |manifest: &Manifest| self.base.config.policy_for(&old.id, &manifest.policy).permissions;
        let had = self.current_release(old).map(|release| effective(&release.manifest)).unwrap_or_default();
        match permissions::gained(&had, &effective(new)).as_slice() {
            [] => Ok(()),
            gained => Err(Code::NewPermissions
                .because(format!(
                    "this release of `{}` asks for more than the installed one: to {}",
                    old.id,
                    gained.join("; to ")
                ))
                .fix("if you agree, add --allow-new-permissions")),
        }
    }

    async fn warnings(&self, release: &Arc<Release>) -> Result<Vec<String>> {
        let (id, manifest, values) = (release.id(), &release.manifest, self.base.values(release));
        let mut warnings = Vec::new();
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
        let permissions = &manifest.policy.permissions;
        let missing = permissions.read.iter().chain(&permissions.write).filter(|path| !path.exists());
        warnings.extend(missing.map(|path| {
            format!("{} does not exist; it is granted from the first start after it does", path.display())
        }));
        Ok(warnings)
    }
}
