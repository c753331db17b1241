//! Finding installed mods, and what they have registered.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use modhost_common::{
    error::{Code, Error, Result},
    release::Release,
};
use modhost_protocol::{
    ModId,
    registrations::Registrations,
    text::{excerpt, nearest},
};
use modhost_store::mods::ModRecord;

use super::Engine;
use crate::instance::CheckedRegistrations;

impl Engine {
    pub async fn find(&self, name: &str) -> Result<ModRecord> {
        if let Ok(id) = name.parse()
            && let Some(record) = self.0.context.store.installed(&id).await?
        {
            return Ok(record);
        }
        Err(self.not_found(name).await?)
    }

    async fn not_found(&self, name: &str) -> Result<Error> {
        if let Some(problem) = self.0.context.store.drop_in_problems().await?.get(name) {
            let error = Code::InvalidPackage.because(problem);
            return Ok(if self.store().is_fleet() {
                error
            } else {
                error.fix("correct the drop-in, then run `modhost reload`")
            });
        }
        let installed = self.0.context.store.installed_ids().await?;
        let is_drop_in = !self.0.context.store.is_fleet()
            && name
                .parse::<ModId>()
                .is_ok_and(|id| self.0.context.root.drop_ins().join(id.as_str()).is_dir());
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
        self.0.context.release(&record.id, &record.current).map(Arc::new)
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
        // The lanes of a host that is shutting down are closed, and its mods are still enabled.
        if let Some(supervisor) = &self.0.supervisor {
            let mod_dispatchers = supervisor.dispatcher.mod_dispatchers();
            let found = mod_dispatchers
                .iter()
                .filter_map(|mod_dispatcher| {
                    Some((mod_dispatcher.id.clone(), pick(&*mod_dispatcher.standing_registrations()?)?))
                })
                .collect();
            if !supervisor.closing().is_cancelled() {
                return Ok(found);
            }
        }
        let enabled = self.0.context.store.all_installed().await?.into_iter().filter(|record| record.enabled);
        Ok(enabled
            .filter_map(|record| {
                Some((record.id.clone(), pick(&self.0.context.standing_registrations(&record)?)?))
            })
            .collect())
    }

    /// The id and the folder of each enabled mod's release.
    pub async fn enabled_releases(&self) -> Result<Vec<(String, PathBuf)>> {
        if let Some(supervisor) = &self.0.supervisor {
            let mod_dispatchers = supervisor.dispatcher.mod_dispatchers().into_iter();
            return Ok(mod_dispatchers
                .filter_map(|mod_dispatcher| {
                    Some((
                        mod_dispatcher.id.to_string(),
                        mod_dispatcher.view().release.as_ref()?.folder.clone(),
                    ))
                })
                .collect());
        }
        let mut enabled = self.0.context.store.enabled_releases().await?;
        enabled.sort();
        Ok(enabled
            .into_iter()
            .map(|(id, digest)| (id.clone(), self.0.context.root.all_releases().join(id).join(digest)))
            .collect())
    }

    /// The names of a mod's tools, if it has ever said them.
    pub async fn known_tools(&self, name: &str) -> Result<(ModId, Option<BTreeSet<String>>)> {
        let record = self.find(name).await?;
        let names = |registrations: &Registrations| {
            registrations.tools.iter().map(|tool| tool.name.clone()).collect()
        };
        let known = match self
            .0
            .supervisor
            .as_ref()
            .and_then(|supervisor| supervisor.observe(&record.id)?.registered())
        {
            Some(registered) => Some(names(&registered.registrations)),
            None => record
                .current
                .registrations
                .as_deref()
                .and_then(|json| self.0.context.stored_registrations(json))
                .as_ref()
                .map(names),
        };
        Ok((record.id, known))
    }
}
