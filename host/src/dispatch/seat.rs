//! An instance as calls see it: a gate that they pass together, or one alone, until it is retired.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use utoipa::ToSchema;

use super::lane::Counted;
use crate::runtime::Instance;

const RECORDED_CALLS: usize = 100;

pub struct Seat {
    pub instance: Arc<Instance>,
    /// Fair, so a call that must be alone, or a drain, is not starved by those behind it.
    gate: RwLock<()>,
    is_retired: AtomicBool,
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

pub(super) struct Pass<'a> {
    _together: Option<RwLockReadGuard<'a, ()>>,
    _alone: Option<RwLockWriteGuard<'a, ()>>,
    _load: Counted<'a>,
}

impl Seat {
    pub fn new(instance: Arc<Instance>) -> Arc<Self> {
        let (gate, is_retired, load, lost) = Default::default();
        Arc::new(Self { instance, gate, is_retired, load, lost })
    }

    /// Turns new calls away.
    pub fn retire(&self) {
        self.is_retired.store(true, SeqCst);
    }

    /// Retires the seat, and resolves when the calls that it has taken have ended.
    pub async fn drain(&self) {
        self.retire();
        drop(self.gate.write().await);
    }

    /// Complete once the connection has ended and the seat is drained.
    pub fn take_lost_calls(&self) -> Vec<LostCall> {
        std::mem::take(&mut self.lost.lock())
    }

    /// Its calls in flight or at the gate, if it takes calls.
    pub(super) fn load(&self) -> Option<usize> {
        self.is_open().then(|| self.load.load(SeqCst))
    }

    /// `None` if the seat was retired meanwhile.
    pub(super) async fn enter(&self, alone: bool) -> Option<Pass<'_>> {
        let mut pass = Pass { _together: None, _alone: None, _load: Counted::new(&self.load, None) };
        if alone {
            pass._alone = Some(self.gate.write().await);
        } else {
            pass._together = Some(self.gate.read().await);
        }
        self.is_open().then_some(pass)
    }

    /// The common case, with no timer.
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
