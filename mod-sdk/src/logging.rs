//! Sends `tracing` events to the host's log, each with the id of the request that caused it.

use std::fmt;

use modhost_protocol::{contract::method, messages::Log, peer::Peer};
use serde_json::{Map, Value};
use tracing::{
    Event, Level, Subscriber,
    field::{Field, Visit},
};
use tracing_subscriber::{
    Layer,
    filter::Targets,
    layer::{Context, SubscriberExt},
};

use crate::{Call, spans::Spans};

tokio::task_local! {
    pub(crate) static CURRENT_CALL: Call;
}

/// `RUST_LOG` reaches a mod only through a setting's `env`, which lets an operator turn the level up.
pub(crate) fn install(peer: Peer) {
    // The author's own subscriber stays.
    _ = tracing::subscriber::set_global_default(subscriber(peer));
}

/// `RUST_LOG` chooses the levels.
pub(crate) fn subscriber(peer: Peer) -> impl Subscriber + Send + Sync {
    let chosen = std::env::var("RUST_LOG").ok().and_then(|filter| filter.parse().ok());
    let filter = chosen.unwrap_or_else(|| Targets::new().with_default(Level::INFO));
    tracing_subscriber::registry().with(filter).with(Spans(peer.clone())).with(ToHost(peer))
}

struct ToHost(Peer);

impl<S: Subscriber> Layer<S> for ToHost {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let log = Log {
            level: event.metadata().level().as_str().to_ascii_lowercase(),
            message: fields.message,
            fields: Some(fields.others).filter(|others| !others.is_empty()),
            parent: CURRENT_CALL.try_with(|call| call.request_id().into()).ok(),
        };
        if !self.0.notify(method::LOG, &log) {
            // Standard error is log text too, and makes a flood wait instead of filling memory.
            eprintln!("{}", log.message);
        }
    }
}

#[derive(Default)]
pub(crate) struct Fields {
    message: String,
    pub others: Map<String, Value>,
}

impl Fields {
    fn add(&mut self, field: &Field, value: impl Into<Value>) {
        match (field.name(), value.into()) {
            ("message", Value::String(message)) => self.message = message,
            (name, value) => _ = self.others.insert(name.into(), value),
        }
    }
}

macro_rules! as_json {
    ($($method:ident $type:ty)*) => {$(
        fn $method(&mut self, field: &Field, value: $type) {
            self.add(field, value);
        }
    )*};
}

impl Visit for Fields {
    as_json!(record_bool bool record_f64 f64 record_i64 i64 record_u64 u64 record_str &str);

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.add(field, format!("{value:?}"));
    }
}
