//! What follows when a release would send a mod's secrets to another origin or program.

use std::{collections::BTreeMap, sync::Arc};

use modhost_protocol::{manifest::McpServer, messages::ValueKind};

use super::Operator;
use crate::{
    destination,
    error::{Code, Error, Result},
    package::data_folder,
    release::Release,
    root::Root,
    runtime::mcp::login,
    store::{Arrival, ModRecord, Store},
};

/// Completes the migration that gave secrets their destinations: each goes to that of its mod's installed release.
pub(super) async fn bind_earlier_secrets(store: &Store, root: &Root) -> Result<()> {
    for id in store.with_unbound_secrets().await? {
        let destination = match store.installed(&id).await? {
            Some(record) => record.current.load(root, &id).ok().and_then(|release| release.destination),
            None => Some(destination::UNKNOWN.into()),
        };
        store.bind_secrets(&id, destination.as_deref()).await?;
    }
    Ok(())
}

impl Operator {
    /// The keys that have a value only for another destination, each with that destination in words.
    pub(super) async fn secrets_kept_for_others(
        &self,
        release: &Release,
    ) -> Result<BTreeMap<String, String>> {
        let names = self.base.store.keys(release.id(), ValueKind::Secret).await?;
        let (own, others): (Vec<_>, Vec<_>) = names
            .iter()
            .map(|name| destination::split(name))
            .partition(|(_, destination)| *destination == release.destination.as_deref());
        let mut kept: BTreeMap<_, _> = others
            .into_iter()
            .map(|(key, other)| (key.to_owned(), destination::describe(other).to_owned()))
            .collect();
        for (key, _) in own {
            kept.remove(key);
        }
        Ok(kept)
    }

    /// Those of them that the release would use if they were its own.
    pub(super) async fn withheld_secrets(&self, release: &Arc<Release>) -> Result<BTreeMap<String, String>> {
        let manifest = &release.manifest;
        let signs_in = matches!(manifest.mcp_server(), Some(McpServer::Remote { .. }));
        let mut kept = self.secrets_kept_for_others(release).await?;
        kept.retain(|key, _| manifest.secrets.contains_key(key) || (signs_in && key == login::SECRET));
        Ok(kept)
    }

    /// A package chooses its own id, so it could claim what was given to another mod or server, installed or not.
    pub(super) async fn check_source(&self, new: &Release) -> Result<()> {
        let id = new.id();
        let Some(before) = self.base.store.last_provenance(id).await? else { return Ok(()) };
        let refusal = |why: String| {
            let error = Code::NewPermissions.because(format!("this release of `{id}` {why}"));
            Err(error.fix("if it is the same mod, add --allow-new-permissions"))
        };
        let is_package_over_server = new.provenance.location.is_some() && before.location.is_none();
        if is_package_over_server && destination::is_connected(&new.manifest) {
            return refusal("is a package that asks for a connected server's secrets and data".into());
        }
        let before = before.remote_place();
        let place = new.provenance.remote_place().filter(|place| before.as_ref() != Some(place));
        let names = self.base.store.keys(id, ValueKind::Secret).await?;
        let key = names.iter().find_map(|name| new.key_in(ValueKind::Secret, name));
        let Some((place, key)) = place.zip(key) else { return Ok(()) };
        let before = before.as_deref().unwrap_or("a local file or folder");
        refusal(format!("is from {place}, and asks for the secret `{key}` of the one from {before}"))
    }

    /// A start records who owns a data folder. This does so for one that has not been used since modhost 0.1.0.
    pub(super) fn claim_data_folder(&self, record: &ModRecord) -> Result<()> {
        match self.current_release(record) {
            Ok(release) => data_folder::claim(&self.base.root, &release.manifest),
            Err(_) => Ok(()),
        }
    }

    /// A warning, if another program has the id's first data folder and this one has none yet.
    pub(super) fn new_data_folder(&self, release: &Release) -> Result<Option<String>> {
        let first = self.base.root.data(release.id());
        let own = data_folder::of(&self.base.root, &release.manifest)?;
        let is_remote = matches!(release.manifest.mcp_server(), Some(McpServer::Remote { .. }));
        Ok((own != first && !own.exists() && !is_remote).then(|| {
            format!(
                "{} is another program's, so this one starts with the empty data folder {}",
                first.display(),
                own.display()
            )
        }))
    }

    /// How a release takes the place of one that runs.
    pub(super) async fn arrival_over(&self, running: &Release, new: &Arc<Release>) -> Result<Arrival> {
        if !destination::differ(&running.manifest, &new.manifest) {
            return Ok(Arrival::OnTrial);
        }
        let Some((key, other)) = self.withheld_secrets(new).await?.pop_first() else {
            return Ok(Arrival::OnTrial);
        };
        // A trial would fail for want of the secret, which can be set for the new destination only once that is current.
        if destination::is_connected(&new.manifest) {
            return Ok(Arrival::AtOnce);
        }
        let why = format!("the secret `{key}` was set for {other}, and this release would send it elsewhere");
        Err(Code::NeedsConfig.because(why).fix(how_to_move(new)))
    }
}

/// The usual hint is to set a secret, which would go to the release that stays.
pub(super) fn after_failed_trial(running: &Release, new: &Release, error: Error) -> Error {
    if new.manifest.secrets.is_empty() || !destination::differ(&running.manifest, &new.manifest) {
        return error;
    }
    error
        .fix(format!("the server before stays, and would get a secret that is set now; {}", how_to_move(new)))
}

fn how_to_move(new: &Release) -> String {
    format!(
        "to give the new one its own, run `modhost disable {}`, repeat this command, and then set it",
        new.id()
    )
}
