//! A mod's part in a trace: the spans that it reports, and those of its requests to the host.

use std::sync::Arc;

use futures_util::{FutureExt, future::BoxFuture};
use modhost_common::trace::{Record, Tracer};
use modhost_protocol::{
    ModId,
    peer::Answer,
    text::shorten,
    trace::{SpanReport, TraceParent},
};
use modhost_sandbox::logs::ModLog;
use serde_json::Value;

const MAX_ATTRIBUTES: usize = 32;
const MAX_NAME_BYTES: usize = 128;
const MAX_VALUE_BYTES: usize = 256;

pub(super) struct Spans {
    pub tracer: Arc<Tracer>,
    pub id: ModId,
    /// Used to mask secrets in names and attributes.
    pub log: Arc<ModLog>,
}

impl Spans {
    /// Wraps the answering of a mod's request in a span, if the request names a parent span.
    pub fn around(
        &self,
        method: &str,
        params: &str,
        answering: BoxFuture<'static, Answer>,
    ) -> BoxFuture<'static, Answer> {
        let Some(parent) = TraceParent::in_params(params) else { return answering };
        let mut span = self.tracer.begin(self.clean(method, MAX_NAME_BYTES), Some(parent));
        span.set("modhost.mod", self.id.as_str());
        async move {
            let mut span = span;
            let answer = answering.await;
            span.record.has_failed = answer.is_error();
            answer
        }
        .boxed()
    }

    /// Records a `span` notification. A malformed one is ignored, as a malformed `log` is.
    pub fn record(&self, params: &str) {
        let Ok(SpanReport { traceparent: parent, id, name, start_micros, end_micros, attributes, failed }) =
            serde_json::from_str(params)
        else {
            return;
        };
        let Some(id) = TraceParent::parse_span_id(&id).filter(|_| parent.is_sampled) else { return };
        let attributes = attributes.into_iter().take(MAX_ATTRIBUTES).map(|(name, value)| {
            let value = match self.log.clean_json(value) {
                Value::String(text) => shorten(&text, MAX_VALUE_BYTES).into(),
                nested @ (Value::Array(_) | Value::Object(_)) => {
                    shorten(&nested.to_string(), MAX_VALUE_BYTES).into()
                }
                plain => plain,
            };
            (self.clean(&name, MAX_NAME_BYTES).into(), value)
        });
        self.tracer.submit(Record {
            trace_id: parent.trace_id,
            id,
            parent_id: Some(parent.span_id),
            name: self.clean(&name, MAX_NAME_BYTES),
            is_served: false,
            by_mod: Some(self.id.clone()),
            start_micros,
            end_micros: end_micros.max(start_micros),
            attributes: attributes.collect(),
            has_failed: failed,
        });
    }

    fn clean(&self, text: &str, bytes: usize) -> String {
        shorten(&self.log.clean(text), bytes)
    }
}
