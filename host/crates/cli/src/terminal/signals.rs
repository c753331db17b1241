//! Handles the signals that ask this process to stop or to reload.

use modhost_common::error::{Code, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::Outcome;

pub struct Signals(Vec<Signal>);

impl Signals {
    pub fn listen() -> Result<Self> {
        Self::of(&[SignalKind::terminate(), SignalKind::interrupt()])
    }

    /// The signal that asks a host to reload.
    pub fn hangup() -> Result<Self> {
        Self::of(&[SignalKind::hangup()])
    }

    /// For a command that ends with its terminal.
    pub fn with_hangup() -> Result<Self> {
        Self::of(&[SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()])
    }

    pub async fn next(&mut self) {
        futures_util::future::select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }

    fn of(kinds: &[SignalKind]) -> Result<Self> {
        let signals = kinds.iter().map(|kind| signal(*kind)).collect::<std::io::Result<_>>();
        signals.map(Self).map_err(|error| Code::Internal.because(format!("cannot handle signals: {error}")))
    }
}

/// Runs `work`, and drops it on a signal. That ends its build and removes its temporary folders, which the
/// signal's default action would not.
pub async fn until_interrupted(work: impl Future<Output = Outcome>) -> Outcome {
    let mut signals = Signals::with_hangup()?;
    tokio::select! {
        outcome = work => outcome,
        () = signals.next() => Err(Code::Internal.because("interrupted").into()),
    }
}
