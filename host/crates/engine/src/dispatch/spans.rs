//! The span of a call. It holds names and outcomes, and never a path, a header, a body or an error's text.

use modhost_common::trace::Span;
use modhost_protocol::text::shorten;

use super::{mod_dispatcher::ModDispatcher, request::Request};

const MAX_NAME_BYTES: usize = 200;

impl ModDispatcher {
    /// Returns `None` unless the host traces. The span is boxed to keep the futures of untraced calls small.
    pub fn begin_span(&self, request: &Request, describe: impl FnOnce() -> String) -> Option<Box<Span>> {
        let tracer = self.metrics().tracer.as_ref()?;
        let mut span = Box::new(tracer.begin(self.span_name(&describe()), request.trace()));
        span.set("modhost.mod", self.id.as_str());
        span.set("modhost.request_id", request.id.as_str());
        span.set("modhost.caller", serde_json::json!(request.caller.kind));
        Some(span)
    }

    pub(super) fn span_name(&self, call: &str) -> String {
        shorten(format!("{} {call}", self.id).trim_end(), MAX_NAME_BYTES)
    }
}
