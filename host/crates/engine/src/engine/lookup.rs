//! Finding installed mods, and what they have registered.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use modhost_common::{
    error::{Code, Error, Result},
    release::Release,
};
use modhost_protocol::{
    ModId,
    text::{excerpt, nearest},
};
use modhost_store::mods::ModRecord;

use super::Engine;
use crate::{agents::AgentKey, instance::CheckedRegistrations};

impl Engine {
    pub async fn find(&self, name: &str) -> Result<ModRecord> {
        if let Ok(id) = name.parse()
            && let Some(record) = self.store().installed(&id).await?
        {
            return Ok(record);
        }
        Err(self.not_found(name).await?)
    }

    async fn not_found(&self, name: &str) -> Result<Error> {
        if let Some(problem) = self.store().drop_in_problems().await?.get(name) {
            let error = Code::InvalidPackage.because(problem);
            return Ok(if self.store().is_fleet() {
                error
            } else {
                error.fix("correct the drop-in, then run `modhost reload`")
            });
        }
        let installed = self.store().installed_ids().await?;
        let is_drop_in = !self.store().is_fleet()
            && name.parse::<ModId>().is_ok_and(|id| self.root().drop_ins().join(id.as_str()).is_dir());
        let hint = match nearest(name, installed.iter().map(String::as_str)) {
            _ if is_drop_in => "`modhost reload` takes up its folder in mods/".into(),
            Some(near) => format!("did you mean `{near}`?"),
            None => "`modhost list` shows what is installed".into(),
        };
        Ok(Code::ModNotFound.because(format!("no mod is named `{}`", excerpt(name))).fix(hint))
    }

    pub async fn current(&self, name: &str) -> Result<(ModRecord, Arc<Release>)> {
        let record = self.find(name).await?;
        self.current_release(&record).map(|release| (record, release))
    }

    pub fn current_release(&self, record: &ModRecord) -> Result<Arc<Release>> {
        self.context().release(&record.id, &record.current).map(Arc::new)
    }

    /// Fails unless the mod is installed.
    pub async fn installed_id(&self, name: &str) -> Result<ModId> {
        Ok(self.find(name).await?.id)
    }

    /// What `pick` finds in the enabled mods' hooks and subscriptions, whether or not they are running.
    pub async fn listening<T>(
        &self,
        pick: impl Fn(&CheckedRegistrations) -> Option<T>,
    ) -> Result<Vec<(ModId, T)>> {
        // During shutdown the dispatchers are closed although the mods are still enabled, so the store is asked then.
        if let Some(supervisor) = &self.0.supervisor {
            let dispatchers = supervisor.dispatcher.mod_dispatchers();
            let found = dispatchers
                .iter()
                .filter_map(|dispatcher| {
                    Some((dispatcher.id.clone(), pick(&*dispatcher.standing_registrations()?)?))
                })
                .collect();
            if !supervisor.closing().is_cancelled() {
                return Ok(found);
            }
        }
        let enabled = self.store().all_installed().await?.into_iter().filter(|record| record.enabled);
        Ok(enabled
            .filter_map(|record| {
                Some((record.id.clone(), pick(&self.context().standing_registrations(&record)?)?))
            })
            .collect())
    }

    /// The id and the folder of each enabled mod's release.
    pub async fn enabled_releases(&self) -> Result<Vec<(String, PathBuf)>> {
        if let Some(supervisor) = &self.0.supervisor {
            let dispatchers = supervisor.dispatcher.mod_dispatchers().into_iter();
            return Ok(dispatchers
                .filter_map(|dispatcher| {
                    Some((dispatcher.id.to_string(), dispatcher.view().release.as_ref()?.folder.clone()))
                })
                .collect());
        }
        let mut enabled = self.store().enabled_releases().await?;
        enabled.sort();
        Ok(enabled
            .into_iter()
            .map(|(id, digest)| (id.clone(), self.root().all_releases().join(id).join(digest)))
            .collect())
    }

    /// What a mod has registered, or last did in its current release.
    pub fn known_registrations(&self, record: &ModRecord) -> Option<Arc<CheckedRegistrations>> {
        let live = self.running().and_then(|supervisor| supervisor.observe(&record.id)?.registered());
        live.or_else(|| {
            self.context().stored_registrations(record.current.registrations.as_ref()?).map(Arc::new)
        })
    }

    /// What the agents' own instances of a mod on this host have registered.
    pub fn agents_registrations(&self, id: &ModId) -> Vec<(AgentKey, Arc<CheckedRegistrations>)> {
        let mod_dispatcher = self.dispatcher().and_then(|dispatcher| dispatcher.for_mod(id.as_str()));
        let branches = mod_dispatcher.iter().flat_map(|mod_dispatcher| mod_dispatcher.branches());
        branches.filter_map(|own| Some((own.agent()?.clone(), own.registered()?))).collect()
    }

    /// The mod's id, and the names of its tools if any of its instances has ever registered.
    pub async fn known_tools(
        &self,
        name: &str,
        agent: Option<&str>,
    ) -> Result<(ModId, Option<BTreeSet<String>>)> {
        let record = self.find(name).await?;
        let of_agents = self
            .agents_registrations(&record.id)
            .into_iter()
            .filter(|(owner, _)| agent.is_none_or(|agent| owner.name() == agent))
            .map(|(_, registered)| registered);
        let all: Vec<_> = self.known_registrations(&record).into_iter().chain(of_agents).collect();
        let names =
            all.iter().flat_map(|registered| &registered.registrations.tools).map(|tool| tool.name.clone());
        Ok((record.id, (!all.is_empty()).then(|| names.collect())))
    }
}
