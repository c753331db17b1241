//! Controls calls' access to one instance. Calls pass the gate together, or one alone, until the instance is retired.

use std::{
    collections::VecDeque,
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
    time::Instant,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use utoipa::ToSchema;

use super::{
    counted::Counted,
    quarantine::{Suspect, SuspectKind},
    request::CallerKey,
    stall::{Sent, StallWatch},
};
use crate::{data::claim::KeptFolder, instance::Instance};

const RECORDED_CALLS: usize = 100;
/// A call is no suspect once the instance has gone on answering for this long after its caller left.
const SUSPECT_FOR: Duration = Duration::from_secs(1);

pub struct InstanceGate {
    pub instance: Arc<Instance>,
    /// Set only in a fleet.
    pub kept_folder: Option<Arc<KeptFolder>>,
    /// Fair, so a call that must be alone, or a drain, is not starved by those behind it.
    gate: RwLock<()>,
    /// Lets only one call that must be alone queue at the gate at a time, so that other calls get in between.
    lock_alone: tokio::sync::Mutex<()>,
    retired: CancellationToken,
    is_retired: AtomicBool,
    pub(super) stall: StallWatch,
    stuck: CancellationToken,
    /// Streams do not hold the gate, because one that never ends would block a drain forever.
    pub(super) streams: TaskTracker,
    load: AtomicUsize,
    lost: Mutex<Vec<LostCall>>,
    suspects: Mutex<Vec<Suspect>>,
    /// The latest calls that timed out or were cancelled. The mod may still be working on them.
    abandoned: Mutex<VecDeque<Abandoned>>,
}

struct Abandoned {
    call: String,
    caller: CallerKey,
    sent_at: Instant,
    left_at: Instant,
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
    #[serde(skip)]
    pub is_strangers: bool,
}

/// Held while a call is inside the gate.
pub(super) struct Pass<'a> {
    _together: Option<RwLockReadGuard<'a, ()>>,
    _alone: Option<(RwLockWriteGuard<'a, ()>, MutexGuard<'a, ()>)>,
    _load: Counted<'a>,
}

impl Pass<'_> {
    /// For a call with no end in sight, which would keep a drain or a last delivery waiting, and all behind them.
    pub fn let_others_by(&mut self) {
        (self._together, self._alone) = (None, None);
    }
}

impl InstanceGate {
    pub fn new(
        instance: Arc<Instance>,
        ping_timeout: Duration,
        kept_folder: Option<Arc<KeptFolder>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            instance,
            kept_folder,
            gate: RwLock::default(),
            lock_alone: tokio::sync::Mutex::default(),
            retired: CancellationToken::new(),
            is_retired: AtomicBool::new(false),
            stall: StallWatch::new(ping_timeout, Instant::now()),
            stuck: CancellationToken::new(),
            streams: TaskTracker::new(),
            suspects: Mutex::default(),
            abandoned: Mutex::default(),
            load: AtomicUsize::new(0),
            lost: Mutex::default(),
        })
    }

    /// Turns new calls away.
    pub fn retire(&self) {
        self.is_retired.store(true, SeqCst);
        self.retired.cancel();
    }

    /// Resolves if the instance turns out to answer no calls. It is retired then.
    pub async fn stuck(&self) {
        self.stuck.cancelled().await;
    }

    pub(super) fn is_stuck(&self) -> bool {
        self.stuck.is_cancelled()
    }

    /// The call must still have its pass. `blamable` is its name and its caller, if it has one.
    pub(super) fn note_unanswered(&self, sent: Sent, blamable: Option<(String, CallerKey)>) {
        if let Some((call, caller)) = blamable {
            let mut abandoned = self.abandoned.lock();
            abandoned.push_front(Abandoned { call, caller, sent_at: sent.at, left_at: Instant::now() });
            abandoned.truncate(RECORDED_CALLS);
        }
        if self.load().is_some_and(|load| self.stall.unanswered(sent, load - 1, Instant::now())) {
            // In this order, so that a call which finds it retired also finds it stuck.
            self.stuck.cancel();
            self.retire();
        }
    }

    pub(super) async fn retired(&self) {
        self.retired.cancelled().await;
    }

    pub(super) fn is_retired(&self) -> bool {
        self.is_retired.load(SeqCst)
    }

    /// Resolves when the streams of a drained instance have ended, or have been cut.
    pub async fn streams_ended(&self) {
        self.streams.close();
        self.streams.wait().await;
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

    pub(super) fn record_suspect(&self, suspect: Suspect) {
        self.suspects.lock().push(suspect);
    }

    pub(super) fn take_suspects(&self) -> Vec<Suspect> {
        let last_answer = self.stall.last_answer();
        let failed_at = if self.is_stuck() { last_answer } else { Instant::now() };
        let suspect = |Abandoned { call, caller, sent_at, left_at }| {
            let age = failed_at.max(sent_at) - failed_at.min(sent_at);
            (left_at + SUSPECT_FOR > last_answer).then_some(Suspect {
                call,
                caller,
                age,
                kind: SuspectKind::Ended,
            })
        };
        let mut suspects = std::mem::take(&mut *self.suspects.lock());
        suspects.extend(self.abandoned.lock().drain(..).filter_map(suspect));
        suspects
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
