//! Looking at mods: logs, crashes and metrics.

use std::sync::{Arc, atomic::AtomicU64};

use prometheus_client::{
    encoding::text::encode,
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::{Registry, Unit},
};
use tokio::sync::broadcast;

use super::Operator;
use crate::{
    error::{Code, IoContext, Result},
    process::{
        self,
        logs::{Entry, Selection},
    },
    supervisor::{CrashRecord, State},
};

type ByMod<M> = Family<[(&'static str, String); 1], M>;

impl Operator {
    /// The selected entries, and all that come after them.
    pub async fn logs(
        &self,
        name: &str,
        selection: Selection,
    ) -> Result<(Vec<Entry>, broadcast::Receiver<Arc<Entry>>)> {
        let id = self.find(name).await?.id;
        let (log, folder) = (self.base.logs.of(&id), self.base.root.logs(&id));
        tokio::task::spawn_blocking(move || log.read(selection).cannot("read", &folder)).await?
    }

    /// Newest first.
    pub async fn crashes(&self, name: &str) -> Result<Vec<CrashRecord>> {
        let id = self.find(name).await?.id;
        if let Some(supervisor) = &self.supervisor {
            supervisor.crashes_written(&id).await;
        }
        Ok(self
            .base
            .store
            .crashes(&id)
            .await?
            .iter()
            .filter_map(|json| serde_json::from_str(json).ok())
            .collect())
    }

    /// In the OpenMetrics text format.
    pub async fn metrics(&self) -> Result<String> {
        let supervisor = self.supervisor()?;
        let mods = supervisor.observe_installed();
        let wardens: Vec<_> = mods.iter().flat_map(|(_, observed)| observed.wardens.clone()).collect();
        let mut readings =
            tokio::task::spawn_blocking(move || process::memory_below(&wardens)).await?.into_iter();
        let (up, instances, restarts) =
            (ByMod::<Gauge>::default(), ByMod::<Gauge>::default(), ByMod::<Counter>::default());
        let memory = ByMod::<Gauge<u64, AtomicU64>>::default();
        for (id, observed) in mods {
            let labels = [("mod", id.to_string())];
            up.get_or_create(&labels).set(matches!(observed.state, State::Running | State::Idle).into());
            instances.get_or_create(&labels).set(observed.pids.len().try_into().unwrap_or(i64::MAX));
            restarts.get_or_create(&labels).inc_by(observed.restarts);
            memory.get_or_create(&labels).set(readings.by_ref().take(observed.wardens.len()).sum());
        }
        let mut registry = Registry::with_prefix("modhost");
        registry.register("up", "1 if the mod is running or idle", up);
        registry.register("instances", "Live instances", instances);
        registry.register("restarts", "Restarts after crashes", restarts);
        registry.register_with_unit("memory", "Memory of the mod's whole process trees", Unit::Bytes, memory);
        let mut text = String::new();
        let written =
            supervisor.dispatcher.metrics.write_to(&mut text).and_then(|()| encode(&mut text, &registry));
        written.map(|()| text).map_err(|_| Code::Internal.because("the metrics could not be written"))
    }
}
