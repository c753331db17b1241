//! Lets a write run to its end though its client leaves.

use std::{future::poll_fn, pin::Pin, task::Poll};

/// The work moves to a task of its own if this is dropped, so a client that stays pays for no task.
pub fn to_the_end<F: Future<Output: Send> + Send + 'static>(work: F) -> impl Future<Output = F::Output> {
    let mut unfinished = Unfinished(Some(Box::pin(work)));
    poll_fn(move |context| {
        let Unfinished(slot) = &mut unfinished;
        // While it is polled it is taken out, so that work which has ended or panicked is not spawned.
        let Some(mut work) = slot.take() else { return Poll::Pending };
        let outcome = work.as_mut().poll(context);
        *slot = outcome.is_pending().then_some(work);
        outcome
    })
}

struct Unfinished<F: Future<Output: Send> + Send + 'static>(Option<Pin<Box<F>>>);

impl<F: Future<Output: Send> + Send + 'static> Drop for Unfinished<F> {
    fn drop(&mut self) {
        if let (Some(work), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(work);
        }
    }
}
