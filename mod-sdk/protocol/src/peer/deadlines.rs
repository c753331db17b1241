//! Ends the calls that are not answered in time. One timer serves all of a connection's calls.

use std::convert::Infallible;

use tokio::time::{Instant, timeout_at};

use super::{CallError, Calls, Peer};

impl Peer {
    /// Gives a call that is still open another deadline, or none.
    pub fn move_deadline(&self, id: u64, deadline: Option<Instant>) {
        let mut calls = self.0.calls.lock();
        let Some(call) = calls.open.get_mut(&id) else { return };
        call.deadline = deadline;
        if let Some(deadline) = deadline {
            self.note_deadline(&mut calls, deadline);
        }
    }

    /// Most calls have a later deadline than one before them, and so change nothing.
    pub(super) fn note_deadline(&self, calls: &mut Calls, deadline: Instant) {
        if calls.next_sweep.is_none_or(|next| deadline < next) {
            calls.next_sweep = Some(deadline);
            self.0.sweep_moved.notify_one();
        }
    }

    pub(super) async fn end_late_calls(&self) -> Infallible {
        loop {
            let next_sweep = self.0.calls.lock().next_sweep;
            let moved = self.0.sweep_moved.notified();
            match next_sweep {
                None => moved.await,
                Some(at) if timeout_at(at, moved).await.is_ok() => {}
                Some(_) => self.sweep(Instant::now()),
            }
        }
    }

    fn sweep(&self, now: Instant) {
        let mut calls = self.0.calls.lock();
        let late: Vec<_> =
            calls.open.extract_if(|_, call| call.deadline.is_some_and(|at| at <= now)).collect();
        calls.next_sweep = calls.open.values().filter_map(|call| call.deadline).min();
        drop(calls);
        for (id, call) in late {
            self.announce_cancel(id, call.abandoned);
            _ = call.answer.send(Err(CallError::Late));
        }
    }
}
