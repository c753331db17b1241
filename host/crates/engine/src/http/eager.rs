//! Polls a future again at once when it wakes itself.
//!
//! A `hyper` connection does that for each request with a body. Tokio would queue it behind every other task, and wake
//! a sleeping thread to share the work.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering::SeqCst},
    },
    task::{Context, Poll, Wake, Waker},
};

use futures_util::task::AtomicWaker;

/// After this many polls in a row, the task yields to others.
const MAX_POLLS: usize = 2;

const IDLE: u8 = 0;
const POLLED: u8 = 1;
const WOKEN: u8 = 2;

#[derive(Default)]
struct WakeFlag {
    state: AtomicU8,
    task: AtomicWaker,
}

pub(super) async fn eagerly<F: Future>(mut future: Pin<&mut F>) -> F::Output {
    let flag = Arc::new(WakeFlag::default());
    let waker = Waker::from(Arc::clone(&flag));
    poll_fn(|context| {
        flag.task.register(context.waker());
        for _ in 0..MAX_POLLS {
            flag.state.store(POLLED, SeqCst);
            let outcome = future.as_mut().poll(&mut Context::from_waker(&waker));
            if flag.state.swap(IDLE, SeqCst) != WOKEN || outcome.is_ready() {
                return outcome;
            }
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.state.compare_exchange(POLLED, WOKEN, SeqCst, SeqCst) == Err(IDLE) {
            self.task.wake();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{pin::pin, sync::atomic::AtomicUsize};

    use super::*;

    #[derive(Default)]
    struct Task(AtomicUsize);

    impl Wake for Task {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, SeqCst);
        }
    }

    /// For a future that wakes itself `own_wakings` times, returns how often it is polled, and how often its task has
    /// been woken before and after one later wake from outside.
    fn counts(own_wakings: usize) -> [usize; 3] {
        let task = Arc::new(Task::default());
        let mut polls = 0;
        let mut kept = None;
        let future = pin!(poll_fn(|context| {
            polls += 1;
            kept = Some(context.waker().clone());
            kept.iter().filter(|_| polls <= own_wakings).for_each(Waker::wake_by_ref);
            Poll::<()>::Pending
        }));
        assert!(pin!(eagerly(future)).poll(&mut Context::from_waker(&Arc::clone(&task).into())).is_pending());
        let before = task.0.load(SeqCst);
        kept.unwrap().wake();
        [polls, before, task.0.load(SeqCst)]
    }

    #[test]
    fn no_waking_is_lost_and_other_tasks_have_their_turn() {
        assert_eq!([0, 1, 99].map(counts), [[1, 0, 1], [2, 0, 1], [MAX_POLLS, 1, 2]]);
    }
}
