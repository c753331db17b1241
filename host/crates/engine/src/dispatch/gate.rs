//! Controls calls' access to one instance. Calls pass the gate together, or one alone, until the instance is retired.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{MutexGuard, RwLock, RwLockReadGuard, RwLockWriteGuard},
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use utoipa::ToSchema;

use super::counted::Counted;
use crate::instance::Instance;

const RECORDED_CALLS: usize = 100;

pub struct InstanceGate {
    pub instance: Arc<Instance>,
    /// Fair, so a call that must be alone, or a drain, is not starved by those behind it.
    gate: RwLock<()>,
    /// Lets only one call that must be alone queue at the gate at a time, so that other calls get in between.
    lock_alone: tokio::sync::Mutex<()>,
    retired: CancellationToken,
    is_retired: AtomicBool,
    /// Cancelled when the next instance is waiting for this one to stop, or when no instance follows.
    stopping: CancellationToken,
    /// Streams do not hold the gate, because one that never ends would block a drain forever.
    pub(super) streams: TaskTracker,
    stop_timeout: Duration,
    load: AtomicUsize,
    lost: Mutex<Vec<LostCall>>,
}

/// A call that an instance had been sent, and never answered.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct LostCall {
    /// Such as `GET /notes/{id}` or `tool find`.
    pub call: String,
    pub request_id: String,
    /// 1 for its first delivery.
    pub delivery: u32,
}

/// Held while a call is inside the gate.
pub(super) struct Pass<'a> {
    _together: Option<RwLockReadGuard<'a, ()>>,
    _alone: Option<(RwLockWriteGuard<'a, ()>, MutexGuard<'a, ()>)>,
    _load: Counted<'a>,
}

impl InstanceGate {
    pub fn new(instance: Arc<Instance>, stop_timeout: Duration) -> Arc<Self> {
        Arc::new(Self {
            instance,
            gate: RwLock::default(),
            lock_alone: tokio::sync::Mutex::default(),
            retired: CancellationToken::new(),
            is_retired: AtomicBool::new(false),
            stopping: CancellationToken::new(),
            streams: TaskTracker::new(),
            stop_timeout,
            load: AtomicUsize::new(0),
            lost: Mutex::default(),
        })
    }

    /// Turns new calls away.
    pub fn retire(&self) {
        self.is_retired.store(true, SeqCst);
        self.retired.cancel();
    }

    /// Ends its event streams now, and not after `stopMs`.
    pub fn end_event_streams(&self) {
        self.stopping.cancel();
    }

    /// Resolves when the streams of a drained instance have ended, or have been cut.
    pub async fn streams_ended(&self) {
        self.streams.close();
        self.streams.wait().await;
    }

    /// Resolves when a stream must end. An event stream's client comes back to the next instance by itself.
    pub(super) async fn cuts_streams(&self, is_events: bool, time_limit: Duration) {
        self.retired.cancelled().await;
        if is_events {
            _ = timeout(self.stop_timeout, self.stopping.cancelled()).await;
        } else {
            sleep(time_limit).await;
        }
    }

    /// Retires the instance, and resolves when the calls that it has taken have ended.
    pub async fn drain(&self) {
        self.retire();
        drop(self.gate.write().await);
    }

    /// The list is complete once the connection has ended and the gate is drained.
    pub fn take_lost_calls(&self) -> Vec<LostCall> {
        std::mem::take(&mut self.lost.lock())
    }

    /// The number of calls in flight or waiting at the gate, or `None` if the instance takes no calls.
    pub(super) fn load(&self) -> Option<usize> {
        self.is_open().then(|| self.load.load(SeqCst))
    }

    /// Returns `None` if the instance was retired meanwhile.
    pub(super) async fn enter(&self, alone: bool) -> Option<Pass<'_>> {
        let mut pass = Pass { _together: None, _alone: None, _load: Counted::new(&self.load, None) };
        if alone {
            let lock = self.lock_alone.lock().await;
            pass._alone = Some((self.gate.write().await, lock));
        } else {
            pass._together = Some(self.gate.read().await);
        }
        self.is_open().then_some(pass)
    }

    /// The fast path: enters only if that needs no wait.
    pub(super) fn try_enter(&self) -> Option<Pass<'_>> {
        let together = self.gate.try_read().ok().filter(|_| self.is_open())?;
        Some(Pass { _together: Some(together), _alone: None, _load: Counted::new(&self.load, None) })
    }

    pub(super) fn record_loss(&self, call: LostCall) {
        let mut lost = self.lost.lock();
        // Redeliveries come first: they decide how the crash is counted.
        let position = if call.delivery > 1 { 0 } else { lost.len() };
        lost.insert(position, call);
        lost.truncate(RECORDED_CALLS);
    }

    fn is_open(&self) -> bool {
        !self.is_retired.load(SeqCst) && !self.instance.peer.is_closed()
    }
}
