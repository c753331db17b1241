//! The jobs as this host of a fleet last saw them. A mod sets its jobs at every start, and must start in an outage too.

use std::{collections::HashMap, sync::Arc};

use modhost_common::error::Result;
use modhost_protocol::{
    ModId,
    services::{Job, Paging, ScheduledJob},
};
use parking_lot::Mutex;

use super::{Scheduler, queries, queries::OwnedJob};

/// By mod, and by the job's id.
pub(super) type KnownJobs = Mutex<HashMap<String, HashMap<String, ScheduledJob>>>;

impl Scheduler {
    /// Loads every stored job, since idle mods have not set theirs on this host.
    pub(super) async fn load_known_jobs(self: Arc<Self>) -> Result<()> {
        let mut paging = self.store.is_fleet().then(Paging::default);
        while let Some(page) = paging {
            let page = queries::jobs(&self.store, None, &page).await?;
            paging = page.next_page();
            let mut known = self.known_jobs.lock();
            for OwnedJob { mod_id, scheduled } in page.items {
                known.entry(mod_id).or_default().entry(scheduled.job.id.clone()).or_insert(scheduled);
            }
        }
        Ok(())
    }

    pub(super) fn note_job(&self, owner: &ModId, scheduled: &ScheduledJob) {
        if self.store.is_fleet() {
            let mut known = self.known_jobs.lock();
            let jobs = known.entry(owner.to_string()).or_default();
            // Otherwise the jobs that other hosts have deleted would accumulate.
            if jobs.len() > self.config.limits().jobs {
                jobs.clear();
            }
            jobs.insert(scheduled.job.id.clone(), scheduled.clone());
        }
    }

    pub(super) fn forget_job(&self, owner: &ModId, id: &str) {
        if let Some(jobs) = self.known_jobs.lock().get_mut(owner.as_str()) {
            jobs.remove(id);
        }
    }

    /// `None` unless setting the job would change nothing.
    pub(super) fn job_if_unchanged(&self, owner: &ModId, job: &Job) -> Option<ScheduledJob> {
        self.known_jobs.lock().get(owner.as_str())?.get(&job.id).filter(|known| known.job == *job).cloned()
    }
}
