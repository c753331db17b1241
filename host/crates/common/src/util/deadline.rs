use std::{future::poll_fn, pin::pin, task::Poll};

use tokio::time::{Instant, timeout_at};

/// Returns `None` if the deadline passes first. Work that is ready at once costs no timer.
pub async fn before<T>(deadline: Option<Instant>, work: impl Future<Output = T>) -> Option<T> {
    let mut work = pin!(work);
    match (poll_fn(|context| Poll::Ready(work.as_mut().poll(context))).await, deadline) {
        (Poll::Ready(output), _) => Some(output),
        (Poll::Pending, Some(deadline)) => Box::pin(timeout_at(deadline, work)).await.ok(),
        (Poll::Pending, None) => Some(work.await),
    }
}
