//! What is applied around every adapter: the deadline, cancellation, retries, masking and the count of tokens.

use std::{panic::AssertUnwindSafe, time::Duration};

use futures_util::FutureExt;
use modhost_protocol::services::{Delta, Generation, Incomplete, ModelError, Usage};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{
    adapter::{ModelAdapter, ModelExchange},
    estimate, failure,
};

/// The wait before each retry, used when the provider names none.
const BACKOFF: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(1)];
/// If the provider asks for a longer wait, the error is returned and the caller decides.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

pub async fn run(
    adapter: &dyn ModelAdapter,
    exchange: &ModelExchange,
    timeout: Duration,
    cancelled: &CancellationToken,
) -> Generation {
    let started = Instant::now();
    let left = || timeout.saturating_sub(started.elapsed());
    let interrupted = || async {
        tokio::select! {
            biased;
            () = cancelled.cancelled() => ModelError::new("cancelled", "the caller cancelled the request"),
            () = sleep(left()) => {
                ModelError::new("timeout", format!("the model did not finish within {timeout:?}"))
            }
        }
    };
    let mut is_asking = false;
    let asking = async {
        let mut retries = 0;
        loop {
            is_asking = true;
            let outcome = ask(adapter, exchange).await;
            is_asking = false;
            // A provider may report in its stream that it is overloaded, before the first word.
            let has_said_nothing = || {
                let progress = exchange.progress();
                progress.text.len() + progress.thoughts.len() == 0
            };
            let refusal = outcome.as_ref().err().filter(|error| {
                (error.status == Some(failure::OVERLOADED) && has_said_nothing())
                    || !exchange.progress().is_accepted
            });
            match refusal.and_then(|error| wait_before_retry(error, retries, left())) {
                Some(wait) => sleep(wait).await,
                None => break outcome,
            }
            retries += 1;
        }
    };
    let outcome = tokio::select! {
        biased;
        error = interrupted() => Err(error),
        outcome = asking => outcome,
    };
    // A provider charges for a request that was abandoned before its first byte, too.
    exchange.progress().is_accepted |= is_asking;

    let generation = match outcome {
        Ok(generation) => answered(exchange, generation),
        Err(error) => failed(exchange, error),
    };
    tokio::select! {
        biased;
        () = exchange.deliver(unsent(exchange, &generation)) => {}
        _ = interrupted() => {}
    }
    generation
}

/// A failed generation that holds what had arrived before the error.
pub fn failed(exchange: &ModelExchange, error: ModelError) -> Generation {
    let progress = exchange.progress();
    let mask = exchange.mask();
    let mut generation = Generation::of_text(progress.text.cut_off());
    generation.thoughts = progress.thoughts.cut_off();
    generation.error = Some(mask.error(error));
    generation.incomplete = Some(Incomplete::Error);
    if progress.is_accepted {
        generation.usage = estimate::usage(exchange.request(), &generation, progress.usage);
    }
    generation
}

pub fn wait_before_retry(error: &ModelError, retries: usize, left: Duration) -> Option<Duration> {
    let backoff = *BACKOFF.get(retries)?;
    let wait = error.retry_after_ms.map_or(backoff, Duration::from_millis);
    let is_busy =
        error.code == "rate_limited" || matches!(error.status, Some(500 | 502 | 503 | failure::OVERLOADED));
    (is_busy && wait <= LONGEST_WAIT && wait < left).then_some(wait)
}

async fn ask(adapter: &dyn ModelAdapter, exchange: &ModelExchange) -> Result<Generation, ModelError> {
    // The call is inside the block, since an adapter can panic before it returns its future.
    let asking = AssertUnwindSafe(async { adapter.generate(exchange).await });
    let generation = asking.catch_unwind().await.unwrap_or_else(|_| Err(failure::panicked()))?;
    let files = generation.artifacts.iter().map(|artifact| artifact.base64.len());
    let calls = generation.tool_calls.iter().map(|call| call.arguments.to_string().len());
    if generation.text.len() + generation.thoughts.len() + files.chain(calls).sum::<usize>()
        > exchange.max_bytes()
    {
        exchange.progress().is_accepted = true;
        return Err(failure::too_large(exchange.max_bytes()));
    }
    Ok(generation)
}

fn answered(exchange: &ModelExchange, mut generation: Generation) -> Generation {
    exchange.mask().generation(&mut generation);
    if generation.error.is_some() {
        generation.incomplete = Some(Incomplete::Error);
    }
    if generation.usage == Usage::default() {
        generation.usage = estimate::usage(exchange.request(), &generation, Usage::default());
    }
    generation
}

/// The last delta, which makes the deltas add up to the result: an end that was held back, or all of an answer that was
/// not
/// streamed.
fn unsent(exchange: &ModelExchange, generation: &Generation) -> Delta {
    let progress = exchange.progress();
    let mut delta = Delta::default();
    delta.text = progress.text.rest_of(&generation.text).into();
    delta.thoughts = progress.thoughts.rest_of(&generation.thoughts).into();
    delta
}
