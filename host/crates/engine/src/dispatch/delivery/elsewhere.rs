//! Delivers a call to the other host that runs the mod. Losing that host is treated like losing an instance.

use std::{pin::pin, sync::Arc, time::Duration};

use modhost_common::error::{Code, Result};
use tokio::time::{Instant, sleep, timeout};

use super::{Call, Delivery, MAX_DELIVERIES, unavailable};
use crate::dispatch::forward::{OtherHost, Undelivered};

const RETRY: Duration = Duration::from_millis(200);
/// A host releases its lease right after it sends its last answers. This is how long they get to arrive.
const LAST_ANSWERS: Duration = Duration::from_secs(1);

impl<C: Call> Delivery<'_, C> {
    /// Returns `None` if the call must be delivered again.
    pub(super) async fn forward(&mut self, host: &Arc<OtherHost>) -> Result<Option<C::Reply>> {
        let mod_dispatcher = self.mod_dispatcher;
        let name = &host.name;
        let changed = pin!(mod_dispatcher.changed.notified());
        let may_repeat = match mod_dispatcher.registered() {
            Some(registered) => self.resolve(registered).await.is_ok_and(|policy| {
                policy.is_idempotent || (policy.is_transactional && self.call.answer_key().is_some())
            }),
            None => false,
        };
        // Only a repeatable call gives up when the mod moves. Any other keeps waiting, because a host that restarts on
        // a systemd socket will still refuse it, and a refused call can be sent again while a lost one cannot.
        let given_up = async {
            mod_dispatcher.leaves(host).await;
            sleep(LAST_ANSWERS).await;
        };
        if let Some(registered) = self.span.as_ref().and_then(|_| mod_dispatcher.registered()) {
            // This only names the span. The other host decides whether to accept the call.
            _ = self.resolve(registered).await;
        }
        let upload = self.call.unread_body().cloned();
        upload.iter().try_for_each(|upload| upload.check_unread())?;
        let trace = self.span.as_ref().map(|span| span.context);
        let outcome = tokio::select! {
            outcome = host.call(&mod_dispatcher.id, self.request, trace, self.call.as_forwarded(), upload.clone()) => outcome,
            () = given_up, if may_repeat => Err(Undelivered::Lost),
        };
        upload.iter().try_for_each(|upload| upload.check())?;
        match outcome {
            Ok(answer) => {
                return C::from_forwarded(answer).map(Some).map_err(|why| Code::ModError.because(why));
            }
            Err(Undelivered::Refused(error)) => return Err(error),
            Err(Undelivered::Lost) => self.lost_elsewhere(name, may_repeat)?,
            Err(Undelivered::NotTaken(why)) => {
                let deadline = *self.hold_deadline.get_or_insert_with(|| {
                    mod_dispatcher.metrics().holds.inc();
                    Instant::now() + mod_dispatcher.view.load().timeouts.hold
                });
                if deadline <= Instant::now() {
                    // Anonymous callers may see the error, so the address goes only to the log.
                    tracing::warn!(
                        "{}: the host {name} takes no call: {why}; check its `peer_url`",
                        mod_dispatcher.id
                    );
                    return Err(unavailable(mod_dispatcher, "the host that runs it cannot be reached"));
                }
            }
        }
        _ = timeout(RETRY, changed).await;
        Ok(None)
    }

    fn lost_elsewhere(&mut self, host_name: &str, may_repeat: bool) -> Result<()> {
        self.losses += 1;
        self.hold_deadline = None;
        if may_repeat && self.losses < MAX_DELIVERIES {
            self.mod_dispatcher.metrics().replays.inc();
            return Ok(());
        }
        let id = &self.mod_dispatcher.id;
        tracing::warn!("{id}: the host {host_name} went silent with request {} in flight", self.request.id);
        Err(Code::OutcomeUnknown
            .because(format!("the host that ran `{id}` went with this call in flight, so it may or may not have taken effect"))
            .fix("check whether it did before you send it again"))
    }
}
