//! Looking at mods: logs, crashes and metrics.

pub mod doctor;
mod timeline;
pub mod verbs;

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicU64},
};

use modhost_common::error::{Code, IoContext, Result};
use modhost_protocol::ModId;
use modhost_sandbox::{
    logs::{Entry, Selection},
    process,
};
use prometheus_client::{
    encoding::text::encode,
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::{Registry, Unit},
};
use serde::Serialize;
use tokio::sync::broadcast;
use utoipa::ToSchema;

pub use self::doctor::{Check, Verdict};
use super::{status, status::HostStatus};
use crate::{
    dispatch::{activity, activity::Traffic},
    engine::Engine,
    supervisor::{CrashRecord, Observed, State},
};

type ByMod<M> = Family<[(&'static str, String); 1], M>;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Activity {
    period_seconds: u64,
    /// By id, those that run or have lately been called.
    mods: BTreeMap<String, ModActivity>,
    /// In a fleet, its hosts. The figures are those of the host that answers.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    hosts: Vec<HostStatus>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ModActivity {
    memory_bytes: u64,
    traffic: Option<Traffic>,
}

/// The selected entries, and all that come after them.
pub async fn logs(
    engine: &Engine,
    name: &str,
    selection: Selection,
) -> Result<(Vec<Entry>, broadcast::Receiver<Arc<Entry>>)> {
    let id = engine.or_last_known().find(name).await?.id;
    let log = engine.logs().of(&id);
    let folder = engine.root().logs(&id);
    tokio::task::spawn_blocking(move || log.read(selection).cannot("read", &folder)).await?
}

/// Newest first.
pub async fn crashes(engine: &Engine, name: &str) -> Result<Vec<CrashRecord>> {
    let id = engine.find(name).await?.id;
    if let Some(supervisor) = engine.running() {
        supervisor.crashes_written(&id).await;
    }
    Ok(engine.store().crashes(&id).await?.iter().filter_map(|json| serde_json::from_str(json).ok()).collect())
}

pub async fn activity(engine: &Engine) -> Result<Activity> {
    let supervisor = engine.supervisor()?;
    let of_mod = |(id, _, memory_bytes): (ModId, _, u64)| {
        let traffic = supervisor.dispatcher.traffic(&id);
        (memory_bytes > 0 || traffic.is_some()).then(|| (id.into(), ModActivity { memory_bytes, traffic }))
    };
    let mods = with_memory(supervisor.observe_installed()).await?.into_iter().filter_map(of_mod).collect();
    Ok(Activity {
        period_seconds: activity::PERIOD.as_secs(),
        mods,
        hosts: status::hosts::list(engine).await?,
    })
}

/// In the OpenMetrics text format.
pub async fn metrics(engine: &Engine) -> Result<String> {
    let supervisor = engine.supervisor()?;
    let up = ByMod::<Gauge>::default();
    let instances = ByMod::<Gauge>::default();
    let restarts = ByMod::<Counter>::default();
    let memory = ByMod::<Gauge<u64, AtomicU64>>::default();
    for (id, observed, bytes) in with_memory(supervisor.observe_installed()).await? {
        let labels = [("mod", id.to_string())];
        up.get_or_create(&labels).set(matches!(observed.state, State::Running | State::Idle).into());
        instances.get_or_create(&labels).set(observed.pids.len().try_into().unwrap_or(i64::MAX));
        restarts.get_or_create(&labels).inc_by(observed.restarts);
        memory.get_or_create(&labels).set(bytes);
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

/// Adds the bytes that each mod's process trees hold.
async fn with_memory(mods: Vec<(ModId, Observed)>) -> Result<Vec<(ModId, Observed, u64)>> {
    let wardens: Vec<_> = mods.iter().flat_map(|(_, observed)| observed.wardens.clone()).collect();
    let mut readings =
        tokio::task::spawn_blocking(move || process::memory_below(&wardens)).await?.into_iter();
    let with_bytes = |(id, observed): (ModId, Observed)| {
        let bytes = readings.by_ref().take(observed.wardens.len()).sum();
        (id, observed, bytes)
    };
    Ok(mods.into_iter().map(with_bytes).collect())
}
