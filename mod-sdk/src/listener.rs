use std::time::Duration;

use modhost_protocol::{RawJson, listeners};
use serde::Serialize;

use crate::{
    Handler,
    handler::{Erased, Needs, erase},
};

/// A job's handler or a subscription to events, with options, for [`Mod::register`](crate::Mod::register).
///
/// The handler's input is the payload, and [`Call::delivery`](crate::Call::delivery) says which run or event it
/// serves. An error fails that attempt. The same one can come again, so make the handler safe to repeat.
///
/// ```
/// # use mod_sdk::{testing::TestHost, *};
/// use mod_sdk::{Listener, Result};
/// use std::time::Duration;
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Order {
///     total: u32,
/// }
///
/// async fn tax(order: Order) -> Result<u32> {
///     Ok(order.total / 5)
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
/// let orders = Listener::event("order.*", tax).timeout(Duration::from_secs(5));
/// let host = TestHost::start(Mod::new().register(orders)).await?;
/// assert_eq!(host.emit("order.paid", json!({"total": 50})).await?.json::<u32>()?, 10);
/// # Ok(()) }
/// ```
#[must_use]
pub struct Listener<S = ()> {
    pub(crate) source: Source,
    pub(crate) wire: listeners::Listener,
    pub(crate) handler: Erased<S, RawJson>,
    needs: Needs,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    Job,
    Event,
}

impl<S: Send + Sync + 'static> Listener<S> {
    /// A handler for the [jobs](crate::services::Scheduler) that name it. What it returns is kept with the run.
    /// It needs the permission `scheduler`.
    pub fn job<P>(name: &str, handler: impl Handler<S, P, Output: Serialize>) -> Self {
        Self::new(Source::Job, name, handler)
    }

    /// A handler for the embedding application's events of this name, in which a last `*` stands for any rest. The
    /// first one added that matches gets the event. It needs the permission `events`.
    pub fn event<P>(name: &str, handler: impl Handler<S, P, Output: Serialize>) -> Self {
        Self::new(Source::Event, name, handler)
    }

    /// Gives each attempt a deadline of its own, in place of the manifest's `timeouts.callMs`.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.wire.timeout_ms = Some(timeout.as_millis().try_into().unwrap_or(u64::MAX));
        self
    }

    fn new<P>(source: Source, name: &str, handler: impl Handler<S, P, Output: Serialize>) -> Self {
        let needs = Needs::of(&handler);
        let wire =
            listeners::Listener { name: name.into(), timeout_ms: None, transactional: needs.transaction };
        Self { source, wire, handler: erase(handler, |output| Ok(RawJson::from_value(&output)?)), needs }
    }

    /// Describes a mistake in this registration that would make every call fail, if there is one.
    pub(crate) fn mistake(&self) -> Option<String> {
        let kind = if self.source == Source::Job { "job" } else { "event" };
        (self.needs.http() || self.needs.tool_use || self.needs.inputs.len() > 1).then(|| {
            format!(
                "{kind} {}: its handler can take only one payload, `Call`, `Tx`, `Host` and `State`",
                self.wire.name
            )
        })
    }
}
