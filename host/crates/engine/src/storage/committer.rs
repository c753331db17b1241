//! Groups a mod's commits: those that arrive while one group is written form the next.
//!
//! A mod has one group in the store at a time, and a group is bounded, so other writers wait for one group at most.
//! SQLite has one writer, so there a mod that fills its groups leaves it to any others for half of the time.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use modhost_common::error::{Error, Result};
use modhost_store::storage::{Commit, Name, Outcome};
use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep},
};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::ModStorage;

const GROUP_BYTES: usize = 256 * 1024;
const GROUP_COMMITS: usize = 256;
/// A group may also have been slow because it waited for others.
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Committer(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    waiting: VecDeque<(Commit, Waiter)>,
    has_task: bool,
}

struct Waiter {
    sender: oneshot::Sender<Outcome>,
    _keeps_instance: Option<TaskTrackerToken>,
}

impl ModStorage {
    /// Returns the name at which it met a conflict, if it did.
    pub(super) async fn commit(
        self: &Arc<Self>,
        commit: Commit,
        _keeps_instance: Option<TaskTrackerToken>,
    ) -> Result<Option<Name>> {
        let (sender, outcome) = oneshot::channel();
        {
            let mut queue = self.committer.0.lock();
            queue.waiting.push_back((commit, Waiter { sender, _keeps_instance }));
            if !std::mem::replace(&mut queue.has_task, true) {
                tokio::spawn(Arc::clone(self).commit_all());
            }
        }
        match outcome.await.map_err(|_| Error::cancelled())? {
            Outcome::Committed => Ok(None),
            Outcome::Conflict(name) => Ok(Some(name)),
            Outcome::Failed(error) => Err(error),
        }
    }

    async fn commit_all(self: Arc<Self>) {
        while let Some((mut commits, waiters)) = self.committer.next_group() {
            let is_heavy = commits.iter().map(Commit::weight).sum::<usize>() >= GROUP_BYTES;
            let (began, requests) = (Instant::now(), self.store.writer_requests());
            let outcomes =
                self.store.commit_group(&self.id, &mut commits, self.config.limits().storage_bytes).await;
            waiters.into_iter().zip(outcomes).for_each(|(waiter, outcome)| _ = waiter.sender.send(outcome));
            if is_heavy && !self.store.is_fleet() && self.store.writer_requests() > requests + 1 {
                sleep(began.elapsed().min(LONGEST_PAUSE)).await;
            }
        }
    }
}

impl Committer {
    fn next_group(&self) -> Option<(Vec<Commit>, Vec<Waiter>)> {
        let mut queue = self.0.lock();
        let (mut group, mut bytes) = (Vec::new(), 0);
        while group.len() < GROUP_COMMITS
            && bytes < GROUP_BYTES
            && let Some((commit, waiter)) = queue.waiting.pop_front()
        {
            if !waiter.sender.is_closed() {
                bytes += commit.weight();
                group.push((commit, waiter));
            }
        }
        queue.has_task = !group.is_empty();
        queue.has_task.then(|| group.into_iter().unzip())
    }
}
