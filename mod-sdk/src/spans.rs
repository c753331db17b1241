//! Sends the `tracing` spans of a traced call to the host, which exports them: a mod needs no network for it.

use modhost_protocol::{
    contract::method,
    peer::Peer,
    trace::{SpanReport, TraceParent, now_in_micros},
};
use tracing::{
    Event, Level, Span, Subscriber,
    span::{Attributes, Id, Record},
};
use tracing_subscriber::{
    Layer, Registry,
    layer::Context,
    registry::{LookupSpan, SpanRef},
};

use crate::{
    Call,
    logging::{CURRENT_CALL, Fields},
};

pub(crate) struct Spans(pub Peer);

/// Kept with a span that is part of a trace.
struct Open {
    parent: TraceParent,
    own: TraceParent,
    start_micros: u64,
    fields: Fields,
    failed: bool,
}

/// The innermost span that the running code is in: the mod's own, or else the host's for the call.
pub(crate) fn current() -> Option<TraceParent> {
    let own = Span::current()
        .with_subscriber(|(id, dispatch)| context_of(&dispatch.downcast_ref::<Registry>()?.span(id)?));
    own.flatten().or_else(of_call)
}

fn of_call() -> Option<TraceParent> {
    CURRENT_CALL.try_with(Call::trace).ok()?
}

fn context_of<'a, S: LookupSpan<'a>>(span: &SpanRef<'a, S>) -> Option<TraceParent> {
    span.extensions().get::<Open>().map(|open| open.own)
}

fn change<'a, S: LookupSpan<'a>>(span: Option<SpanRef<'a, S>>, edit: impl FnOnce(&mut Open)) {
    if let Some(span) = span
        && let Some(open) = span.extensions_mut().get_mut()
    {
        edit(open);
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Spans {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let Some(span) = context.span(id) else { return };
        let Some(parent) = span.parent().as_ref().and_then(context_of).or_else(of_call) else { return };
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        let open = Open { parent, own: parent.child(), start_micros: now_in_micros(), fields, failed: false };
        span.extensions_mut().insert(open);
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        // Formatted first, since a value's `Debug` may log and so reach for the span too.
        let mut fields = Fields::default();
        values.record(&mut fields);
        change(context.span(id), |open| open.fields.others.extend(fields.others));
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        if *event.metadata().level() == Level::ERROR {
            change(context.event_span(event), |open| open.failed = true);
        }
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        let Some(span) = context.span(&id) else { return };
        let Some(open) = span.extensions_mut().remove::<Open>().filter(|open| open.own.is_sampled) else {
            return;
        };
        let report = SpanReport {
            traceparent: open.parent,
            id: format!("{:016x}", open.own.span_id),
            name: span.name().into(),
            start_micros: open.start_micros,
            end_micros: now_in_micros(),
            attributes: open.fields.others,
            failed: open.failed,
        };
        self.0.notify(method::SPAN, &report);
    }
}
