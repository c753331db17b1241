//! Spans of calls, and the queue that takes them to a collector.
//!
//! Ending a span only queues it. When the queue is full the span is dropped, so no call waits for the collector.

mod export;
mod otlp;

use std::{
    borrow::Cow,
    mem,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use http::HeaderMap;
use modhost_protocol::{
    ModId,
    trace::{TraceParent, now_in_micros},
};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::export::Exporter;
use crate::{
    error::{Error, Result},
    net::web,
};

const QUEUED_SPANS: usize = 4096;
const LAST_EXPORT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Settings {
    /// The full URL, with its path. It may hold an API key, and so may the headers.
    pub url: String,
    pub headers: HeaderMap,
    pub service: String,
    pub resource: Vec<(String, String)>,
    pub sampler: Sampler,
}

#[derive(Clone, Copy)]
pub struct Sampler {
    /// The fraction of traces that are sampled, from 0 to 1.
    pub share: f64,
    /// Whether the caller's sampling decision is followed.
    pub follows_parent: bool,
}

pub struct Tracer {
    sampler: Sampler,
    queue: mpsc::Sender<Record>,
    dropped: Arc<AtomicU64>,
    closing: CancellationToken,
    exporting: TaskTracker,
}

/// A span as it is exported.
#[derive(Default)]
pub struct Record {
    pub trace_id: u128,
    pub id: u64,
    pub parent_id: Option<u64>,
    pub name: String,
    /// Whether it answers a caller outside the host.
    pub is_served: bool,
    /// The mod that did the work, if the host did not.
    pub by_mod: Option<ModId>,
    /// Microseconds since the Unix epoch.
    pub start_micros: u64,
    pub end_micros: u64,
    pub attributes: Vec<(Cow<'static, str>, Value)>,
    pub has_failed: bool,
}

/// A span of the host's own work. It ends when it is dropped.
pub struct Span {
    tracer: Arc<Tracer>,
    /// What its children name as their parent.
    pub context: TraceParent,
    pub record: Record,
}

impl Tracer {
    pub fn start(settings: Settings) -> Result<Arc<Self>> {
        let (queue, spans) = mpsc::channel(QUEUED_SPANS);
        let tracer = Self {
            sampler: settings.sampler,
            queue,
            dropped: Arc::default(),
            closing: CancellationToken::new(),
            exporting: TaskTracker::new(),
        };
        let dropped = Arc::clone(&tracer.dropped);
        let closing = tracer.closing.clone();
        let exporter = Exporter { client: web::for_url(&settings.url)?, settings, dropped, closing };
        tracer.exporting.spawn(exporter.run(spans));
        tracer.exporting.close();
        Ok(Arc::new(tracer))
    }

    pub fn begin(self: &Arc<Self>, name: String, parent: Option<TraceParent>) -> Span {
        let mut context = parent.map_or_else(TraceParent::new_trace, TraceParent::child);
        if parent.is_none() || !self.sampler.follows_parent {
            context.is_sampled = self.sampler.takes(context.trace_id);
        }
        let record = Record {
            trace_id: context.trace_id,
            id: context.span_id,
            parent_id: parent.map(|parent| parent.span_id),
            name,
            start_micros: now_in_micros(),
            ..Record::default()
        };
        Span { tracer: Arc::clone(self), context, record }
    }

    pub fn submit(&self, record: Record) {
        if self.queue.try_send(record).is_err() {
            self.dropped.fetch_add(1, Relaxed);
        }
    }

    /// Sends the queued spans and stops exporting.
    pub async fn flush(&self) {
        self.closing.cancel();
        if tokio::time::timeout(LAST_EXPORT, self.exporting.wait()).await.is_err() {
            tracing::warn!("the last spans are lost: the collector did not take them in time");
        }
    }
}

impl Sampler {
    /// Decides by the id's last 56 bits, which are the random ones, so that all hosts agree on a trace.
    fn takes(self, trace_id: u128) -> bool {
        const RANDOM: u64 = 1 << 56;
        trace_id as u64 % RANDOM < (self.share * RANDOM as f64) as u64
    }
}

impl Span {
    /// Replaces any value that the attribute has.
    pub fn set(&mut self, name: &'static str, value: impl Into<Value>) {
        self.record.attributes.retain(|(known, _)| known != name);
        self.record.attributes.push((name.into(), value.into()));
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        if self.context.is_sampled {
            // The clock may have been set back meanwhile.
            self.record.end_micros = now_in_micros().max(self.record.start_micros);
            self.tracer.submit(mem::take(&mut self.record));
        }
    }
}

/// The caller's span. Two `traceparent` headers count as none.
pub fn parent_in(headers: &HeaderMap) -> Option<TraceParent> {
    let mut values = headers.get_all(TraceParent::NAME).into_iter();
    TraceParent::parse(values.next().filter(|_| values.next().is_none())?.to_str().ok()?)
}

const OUTCOME: &str = "modhost.outcome";

impl Span {
    /// Marks the span as abandoned until an outcome is noted, since a caller that disconnects only drops it.
    pub fn await_outcome(&mut self) {
        self.record.is_served = true;
        self.set(OUTCOME, "abandoned");
    }

    /// Only a status of 500 or above fails the span, since a refusal is the caller's fault.
    pub fn note_outcome(&mut self, error: Option<&Error>) {
        self.set(OUTCOME, error.map_or("ok", Error::code));
        self.record.has_failed |= error.is_some_and(|error| error.status() >= 500);
    }
}
