//! Counts of calls, by mod.

use std::{
    fmt,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use modhost_common::{
    error::{Code, Error},
    trace::Tracer,
};
use modhost_protocol::ModId;
use parking_lot::Mutex;
use prometheus_client::{
    encoding::text::encode_registry,
    metrics::{counter::Counter, family::Family, histogram::Histogram},
    registry::{Registry, Unit},
};

use super::activity::{History, Totals, Traffic};

const SECONDS: [f64; 14] =
    [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0];

type ByMod = [(&'static str, String); 1];

pub struct Metrics {
    registry: Registry,
    calls: Family<[(&'static str, String); 2], Counter>,
    latency: Family<ByMod, Histogram, fn() -> Histogram>,
    holds: Family<ByMod, Counter>,
    replays: Family<ByMod, Counter>,
    tracer: OnceLock<Arc<Tracer>>,
}

/// Handles that are looked up once, so that a call takes no lock that other mods' calls take.
pub(super) struct ModMetrics {
    calls: [Counter; Outcome::ALL.len()],
    latency: Histogram,
    pub holds: Counter,
    pub replays: Counter,
    pub tracer: Option<Arc<Tracer>>,
    micros: AtomicU64,
    history: Mutex<History>,
}

#[derive(Clone, Copy)]
pub(super) enum Outcome {
    Ok,
    Refused,
    ModError,
    Unknown,
    Unavailable,
    Overloaded,
    Timeout,
    Abandoned,
}

impl Outcome {
    const ALL: [&str; 8] = [
        "ok",
        "refused",
        "mod_error",
        "outcome_unknown",
        "mod_unavailable",
        "overloaded",
        "timeout",
        "abandoned",
    ];

    pub fn of(error: &Error) -> Self {
        match error.code {
            Code::OutcomeUnknown => Self::Unknown,
            Code::ModUnavailable => Self::Unavailable,
            Code::Overloaded => Self::Overloaded,
            Code::Timeout => Self::Timeout,
            _ if error.status() < 500 => Self::Refused,
            _ => Self::ModError,
        }
    }
}

impl Default for Metrics {
    fn default() -> Self {
        let mut metrics = Self {
            registry: Registry::with_prefix("modhost"),
            calls: Family::default(),
            latency: Family::new_with_constructor(|| Histogram::new(SECONDS)),
            holds: Family::default(),
            replays: Family::default(),
            tracer: OnceLock::new(),
        };
        let Self { registry, calls, latency, holds, replays, .. } = &mut metrics;
        registry.register("calls", "Calls to routes and tools", calls.clone());
        registry.register_with_unit(
            "call_duration",
            "From a call's arrival to its answer",
            Unit::Seconds,
            latency.clone(),
        );
        registry.register("holds", "Times that a call waited for an instance", holds.clone());
        registry.register("replays", "Deliveries that followed a crash", replays.clone());
        metrics
    }
}

impl Metrics {
    /// Omits the closing `# EOF` line, so that more metrics can follow.
    pub fn write_to(&self, text: &mut String) -> fmt::Result {
        encode_registry(text, &self.registry)
    }

    /// Call it before the first call is made.
    pub fn trace_with(&self, tracer: Option<Arc<Tracer>>) {
        if let Some(tracer) = tracer {
            _ = self.tracer.set(tracer);
        }
    }

    pub(super) fn for_mod(&self, id: &ModId) -> ModMetrics {
        let by_mod = || ("mod", id.to_string());
        ModMetrics {
            calls: Outcome::ALL
                .map(|outcome| self.calls.get_or_create_owned(&[by_mod(), ("outcome", outcome.into())])),
            latency: self.latency.get_or_create_owned(&[by_mod()]),
            holds: self.holds.get_or_create_owned(&[by_mod()]),
            replays: self.replays.get_or_create_owned(&[by_mod()]),
            tracer: self.tracer.get().cloned(),
            micros: AtomicU64::new(0),
            history: Mutex::default(),
        }
    }
}

impl ModMetrics {
    pub fn count_call(&self, outcome: Outcome, duration: Duration) {
        self.calls[outcome as usize].inc();
        self.latency.observe(duration.as_secs_f64());
        self.micros.fetch_add(duration.as_micros().try_into().unwrap_or_default(), Relaxed);
    }

    pub fn begin_period(&self) {
        self.history.lock().begin_period(self.totals());
    }

    pub fn traffic(&self) -> Option<Traffic> {
        self.history.lock().until(self.totals())
    }

    fn totals(&self) -> Totals {
        use Outcome::{ModError, Overloaded, Timeout, Unavailable, Unknown};
        let errors =
            [ModError, Unknown, Unavailable, Overloaded, Timeout].map(|kind| self.calls[kind as usize].get());
        let calls = self.calls.iter().map(Counter::get).sum();
        Totals { calls, errors: errors.iter().sum(), micros: self.micros.load(Relaxed) }
    }
}
