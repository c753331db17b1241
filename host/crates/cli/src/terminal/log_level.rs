//! The level of the host's log, which a reload may change.

use std::sync::OnceLock;

use modhost_common::config::LiveConfig;
use tracing::{Level, Metadata, Subscriber, subscriber::Interest};
use tracing_subscriber::{Layer, filter::DynFilterFn};

static AT_START: OnceLock<Level> = OnceLock::new();
static CONFIG: OnceLock<LiveConfig> = OnceLock::new();

/// Lets only the host's own events through, because a dependency's debug lines may hold secrets.
pub fn filter<S: Subscriber>(at_start: Level) -> impl Layer<S> {
    _ = AT_START.set(at_start);
    let is_own = |event: &Metadata<'_>| event.target().starts_with("modhost");
    DynFilterFn::new(move |event, _| is_own(event) && allows(*event.level())).with_callsite_filter(
        move |event| {
            if is_own(event) { Interest::sometimes() } else { Interest::never() }
        },
    )
}

pub fn follow(config: LiveConfig) {
    _ = CONFIG.set(config);
}

pub fn allows(level: Level) -> bool {
    let in_force = CONFIG.get().map(|config| config.peek().log_level).or(AT_START.get().copied());
    in_force.is_some_and(|in_force| level <= in_force)
}
