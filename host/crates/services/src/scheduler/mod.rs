//! The service `scheduler`: mods' jobs, their runs, and the prompts that wait for the application.

mod jobs;
mod known_jobs;
mod methods;
mod on_commit;
mod prompts;
mod queries;
mod runs;
pub mod schedule;
pub mod verbs;

use std::sync::Arc;

use async_trait::async_trait;
use modhost_common::{config::LiveConfig, error::Result};
use modhost_engine::{
    context::{Background, HostContext},
    dispatch::Dispatcher,
    engine::{Engine, HostService, MethodCall, Reply, verb::Verbs},
};
use modhost_store::{Change, Store};
use tokio::sync::Notify;

pub use self::prompts::{Prompt, Prompts};
use self::{known_jobs::KnownJobs, runs::Runner};
use crate::{worker, worker::ClaimLength};

pub struct Scheduler {
    store: Store,
    config: LiveConfig,
    background: Background,
    claim: ClaimLength,
    jobs_changed: Notify,
    prompts_changed: Notify,
    known_jobs: KnownJobs,
}

impl Scheduler {
    pub fn new(context: &HostContext) -> Self {
        Self {
            store: context.store.clone(),
            config: context.config.clone(),
            background: context.background.clone(),
            claim: ClaimLength::of(&context.config.get()),
            jobs_changed: Notify::new(),
            prompts_changed: Notify::new(),
            known_jobs: KnownJobs::default(),
        }
    }
}

#[async_trait]
impl HostService for Scheduler {
    fn name(&self) -> Option<&str> {
        Some(modhost_protocol::services::wire::SCHEDULER)
    }

    async fn call(self: Arc<Self>, call: MethodCall) -> Reply {
        methods::answer(&self, &call).await
    }

    fn verbs(&self) -> Verbs {
        verbs::verbs()
    }

    async fn prepare(&self, _: &Engine) -> Result<()> {
        if self.store.is_fleet() { Ok(()) } else { queries::release_claims(&self.store).await }
    }

    fn start(self: Arc<Self>, _: &Engine, dispatcher: &Arc<Dispatcher>) {
        let listener = Arc::downgrade(&self);
        self.store.on_change(move |change| match (listener.upgrade(), change) {
            // The jobs of a mod that has been enabled may be due.
            (Some(scheduler), Change::Mod(_)) => scheduler.jobs_changed.notify_one(),
            (Some(scheduler), Change::Prompts) => scheduler.prompts_changed.notify_waiters(),
            _ => {}
        });
        let Background { closing, tasks, .. } = &self.background;
        tasks.spawn(worker::work(
            self.store.clone(),
            self.background.clone(),
            Runner::new(&self, dispatcher),
        ));
        tasks.spawn(closing.clone().run_until_cancelled_owned(Arc::clone(&self).load_known_jobs()));
    }
}
