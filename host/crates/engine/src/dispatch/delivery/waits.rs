//! What a call waits for before it is sent: an instance, the replays of other calls, and its turn at the gate.

use std::{
    pin::pin,
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use modhost_common::{
    error::{Error, Result},
    util::before,
};
use tokio::time::{Instant, timeout_at};

use super::{Call, CallPolicy, Delivery, MAX_DELIVERIES, out_of_time, unavailable};
use crate::{
    dispatch::{
        counted::Counted,
        forward::OtherHost,
        gate::{InstanceGate, Pass},
        mod_dispatcher::Availability,
        not_enabled,
    },
    instance::Attaching,
};

/// How long a call that is not idempotent waits for replays, since one of them may crash the mod again.
const YIELD_TO_REPLAYS: Duration = Duration::from_millis(500);

/// The longest that a second delivery waits for those of younger calls.
const MAX_STAGGER: Duration = Duration::from_secs(1);

pub(super) enum Place {
    Here(Arc<InstanceGate>),
    Elsewhere(Arc<OtherHost>),
}

/// For the waits that few calls meet. Boxing them keeps every call's future small.
pub(super) fn wait<T>(
    deadline: Option<Instant>,
    work: impl Future<Output = T>,
) -> impl Future<Output = Result<T>> {
    Box::pin(async move { before(deadline, work).await.ok_or_else(out_of_time) })
}

impl<C: Call> Delivery<'_, C> {
    pub(super) fn least_loaded(&self) -> Option<Arc<InstanceGate>> {
        let view = self.mod_dispatcher.view.load();
        let open = view.gates.iter().filter_map(|gate| Some((gate.load()?, gate)));
        open.min_by_key(|(load, _)| *load).map(|(_, gate)| Arc::clone(gate))
    }

    pub(super) async fn hold(&mut self) -> Result<Place> {
        let mod_dispatcher = self.mod_dispatcher;
        let mut held = None;
        self.transactional.iter_mut().for_each(|state| state.attempts.give_up_turn());
        loop {
            let changed = pin!(mod_dispatcher.changed.notified());
            if let Some(gate) = self.least_loaded() {
                return Ok(Place::Here(gate));
            }
            let view = mod_dispatcher.view.load_full();
            match &view.availability {
                Availability::Closed => return Err(not_enabled(mod_dispatcher.id.as_str())),
                Availability::Unavailable(error) => return Err(error.clone()),
                // Check the call first, so that one that would be refused does not start the mod.
                Availability::OnDemand(Some(registered)) => {
                    self.resolve(Arc::clone(registered)).await?;
                    self.call.pack(Attaching::LargeBodies).await?;
                }
                Availability::Elsewhere(_) if self.request.is_forwarded => {
                    return Err(unavailable(mod_dispatcher, "it runs on another host"));
                }
                Availability::Elsewhere(host) => return Ok(Place::Elsewhere(Arc::clone(host))),
                Availability::Starting | Availability::Restarting(_) | Availability::OnDemand(None) => {}
            }
            if held.is_none() {
                mod_dispatcher.metrics().holds.inc();
                held = Some(Counted::new(&mod_dispatcher.held, None));
            }
            if matches!(view.availability, Availability::OnDemand(_)) {
                mod_dispatcher.wanted.notify_one();
            }
            let deadline = *self.hold_deadline.get_or_insert_with(|| Instant::now() + view.timeouts.hold);
            timeout_at(deadline, changed).await.map_err(|_| {
                let limit = view.timeouts.hold.as_millis();
                let mut why = format!("no instance was ready within {limit} ms (timeouts.holdMs)");
                if mod_dispatcher.agent().is_some() && matches!(view.availability, Availability::OnDemand(_))
                {
                    why += ", since as many others as may run are busy (limits.agent_instances)";
                }
                let retry_at = if let Availability::Restarting(at) = view.availability {
                    Some(at.into_std())
                } else {
                    None
                };
                Error { retry_at, ..unavailable(mod_dispatcher, &why) }
            })?;
        }
    }

    /// Waits for other calls that are being delivered again. Returns whether it waited.
    pub(super) async fn waited_for_replays(&mut self, policy: CallPolicy) -> bool {
        let wait = match self.losses {
            0 if policy.may_redeliver() => return false,
            0 => YIELD_TO_REPLAYS,
            1 if policy.may_redeliver() => (self.age_at_loss * 2).min(MAX_STAGGER),
            1 => YIELD_TO_REPLAYS,
            _ => return false,
        };
        let changed = pin!(self.mod_dispatcher.changed.notified());
        // The wait counts from when an instance first became ready for the replays, so that one long replay does not
        // delay every later call.
        let deadline = *self.mod_dispatcher.replays_resumed.lock().get_or_insert_with(Instant::now) + wait;
        // Writes that were never read would otherwise wait for each other.
        if !policy.may_redeliver() {
            self.replaying = None;
        }
        if deadline <= Instant::now() || self.mod_dispatcher.replays.load(SeqCst) == 0 {
            return false;
        }
        self.hold_deadline = None;
        _ = timeout_at(deadline, changed).await;
        true
    }

    /// Returns `None` if the instance no longer takes calls.
    pub(super) async fn enter<'s>(&mut self, gate: &'s InstanceGate) -> Result<Option<Pass<'s>>> {
        let alone = self.losses + 1 == MAX_DELIVERIES;
        if !alone && let Some(pass) = gate.try_enter() {
            return Ok(Some(pass));
        }
        // An instance was ready, so this wait is not a hold. The calls ahead each have a deadline.
        self.hold_deadline = None;
        wait(self.deadline, gate.enter(alone)).await
    }
}
