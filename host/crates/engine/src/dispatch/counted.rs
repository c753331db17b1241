//! A counter guard.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tokio::sync::Notify;

/// Adds one to `count` until it is dropped. The drop that brings `count` to zero notifies `at_zero`.
pub(super) struct Counted<'a> {
    count: &'a AtomicUsize,
    at_zero: Option<&'a Notify>,
}

impl<'a> Counted<'a> {
    pub fn new(count: &'a AtomicUsize, at_zero: Option<&'a Notify>) -> Self {
        count.fetch_add(1, SeqCst);
        Self { count, at_zero }
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        if self.count.fetch_sub(1, SeqCst) == 1
            && let Some(at_zero) = self.at_zero
        {
            at_zero.notify_waiters();
        }
    }
}
