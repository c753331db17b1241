//! What running jobs and delivering events have in common: a loop that sleeps until work is due, and leases.

use std::{pin::pin, sync::Arc, time::Duration};

use jiff::Timestamp;
use modhost_common::{
    config::Config,
    error::{Code, Error, Result},
};
use modhost_engine::context::Background;
use modhost_protocol::text::shorten;
use modhost_store::Store;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout_at},
};

/// The longest sleep, which bounds how late another host's change or a change of the clock is noticed.
const POLL: Duration = Duration::from_secs(5);

const AFTER_OUTAGE: Duration = Duration::from_secs(2);
const RECORD_AGAIN: Duration = Duration::from_millis(200);
const MAX_BACKOFF: Duration = Duration::from_secs(3600);
const MAX_ERROR_CHARACTERS: usize = 2000;

pub trait Worker: Send + Sync + 'static {
    const WORK: &str;

    /// Is notified when work may have fallen due.
    fn changed(&self) -> &Notify;

    /// Starts the work that is due, and returns when more will be.
    fn sweep(self: &Arc<Self>) -> impl Future<Output = Result<Option<Timestamp>>> + Send;
}

/// Work that this host has claimed in the store.
pub trait Claim {
    /// Returns false if this host no longer holds the claim.
    fn extend(&mut self, store: &Store, until: Timestamp) -> impl Future<Output = Result<bool>> + Send;
}

pub async fn work<W: Worker>(store: Store, background: Background, worker: Arc<W>) {
    let mut was_failing = false;
    while !background.closing.is_cancelled() {
        let swept = store.unless_outage(worker.sweep()).await;
        if let Err(error) = &swept
            && !was_failing
        {
            tracing::warn!("{} have to wait: {error}", W::WORK);
        }
        was_failing = swept.is_err();
        if swept.is_err() && store.is_fleet() {
            // Give hosts time to record the work that ended during the outage, before its expired claim is taken for
            // that of a dead host.
            let pause = async {
                store.wait_until_available().await;
                sleep(AFTER_OUTAGE).await;
            };
            background.closing.run_until_cancelled(pause).await;
            continue;
        }
        let until = |next: Timestamp| Timestamp::now().duration_until(next).try_into().unwrap_or_default();
        tokio::select! {
            () = background.closing.cancelled() => {}
            () = worker.changed().notified() => {}
            () = sleep(swept.ok().flatten().map_or(POLL, until).min(POLL)) => {}
        }
    }
}

/// How long a claim on work lasts. It is longer than the lease of the host that holds it.
#[derive(Clone, Copy)]
pub struct ClaimLength(Duration);

impl ClaimLength {
    pub fn of(config: &Config) -> Self {
        Self(config.lease * 3 / 2)
    }

    /// When a claim that is made now ends.
    pub fn end(self) -> Timestamp {
        Timestamp::now() + self.0
    }
}

/// Keeps the claim while `call` runs. If it cannot, the call is cancelled before another host may take the work.
pub async fn under_lease<T>(
    store: &Store,
    length: ClaimLength,
    claim: &mut impl Claim,
    call: impl Future<Output = Result<T>>,
) -> Result<T> {
    let renewal = length.0 / 3;
    let mut call = pin!(call);
    let mut renewed = Instant::now();
    loop {
        if let Ok(outcome) = tokio::time::timeout(renewal, &mut call).await {
            return outcome;
        }
        let asked = Instant::now();
        let last_chance = renewed + length.0 - renewal / 2;
        match timeout_at(last_chance, claim.extend(store, length.end())).await {
            Ok(Ok(true)) => renewed = asked,
            Ok(Err(_)) if Instant::now() + renewal < last_chance => {}
            _ => return Err(Code::OutcomeUnknown.because("the host lost its claim on it, and cancelled it")),
        }
    }
}

/// Records how work has ended, waiting out an outage: work whose end is not recorded may be done again.
pub async fn record<T, F: Future<Output = Result<T>>>(
    store: &Store,
    background: &Background,
    write: impl Fn() -> F,
) -> Result<T> {
    loop {
        let error = match store.unless_outage(write()).await {
            Err(error) if error.code == Code::StoreUnavailable && store.is_fleet() => error,
            outcome => return outcome,
        };
        let pause = async {
            sleep(RECORD_AGAIN).await;
            store.wait_until_available().await;
        };
        if background.abandoned.run_until_cancelled(pause).await.is_none() {
            return Err(error);
        }
    }
}

/// Whether the call never reached the mod. Such a failure does not count as an attempt.
pub fn never_arrived(error: &Error) -> bool {
    matches!(error.code, Code::ModUnavailable | Code::ModNotFound | Code::Overloaded)
}

/// The wait after this many attempts.
pub fn backoff(first: Duration, attempts: u32) -> Duration {
    first.saturating_mul(2_u32.saturating_pow(attempts.saturating_sub(1))).min(MAX_BACKOFF)
}

/// Shortens the message of a failed attempt for storing.
pub fn cause(message: &str) -> String {
    shorten(message, MAX_ERROR_CHARACTERS).to_string()
}
