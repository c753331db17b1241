//! Finds out whether a server has lost the session, and opens another.
//!
//! Servers report a lost session in many forms, and use the same statuses to refuse a request. So unless the words
//! are an SDK's own, the server is sent a harmless request in the same session: only if that is refused too is the
//! session lost.

use std::time::Duration;

use http::{HeaderValue, Method};
use modhost_common::{json::Fields, util::random};
use tokio::time::{Instant, timeout};

use super::{Link, envelope, failure::Failure, reply::Reply};
use crate::wire::{List, method};

const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
/// For this long after a renewal, failures that the renewal itself causes do not trigger further renewals in a loop.
const SETTLING: Duration = Duration::from_secs(10);

impl Link {
    /// Renews the session if `reply` shows that it is lost. True if `request` has not run, and can be sent again.
    pub(super) async fn recover(
        &self,
        request: &Fields,
        reply: &Reply,
        session: &HeaderValue,
    ) -> Result<bool, Failure> {
        let name = request.text("method").unwrap_or_default();
        // An SDK refuses a session before it has read the request's id.
        let has_not_run = if reply.states_lost_session() && !reply.names(request) {
            true
        } else if reply.suggests_lost_session()
            && let Some(probe) = self.probe(session, &name).await
        {
            reply.is_refusal_like(&probe, request)
        } else {
            return Ok(false);
        };
        // A renewal has the lists read again. If that reading loses the session too, it must not start another.
        let announces = !(name.ends_with("/list") && self.is_settling());
        match self.renew(session, announces).await {
            Err(failure) if has_not_run => Err(failure),
            // The caller of a request that may have run is given the server's answer, whatever came after.
            _ => Ok(has_not_run),
        }
    }

    /// Like [`Self::recover`], for a refusal of the session's own stream.
    pub(super) async fn recover_stream(&self, reply: &Reply, session: &HeaderValue) {
        if reply.suggests_lost_session() && !self.is_settling() && self.probe(session, "").await.is_some() {
            _ = self.renew(session, true).await;
        }
    }

    /// After a reconnection, replays the subscriptions and the log level, and has the client read its lists again.
    pub(super) async fn catch_up(&self) {
        self.replay_requests(self.session().as_ref()).await;
        self.announce_all_lists().await;
    }

    pub(super) async fn end_session(&self) {
        let session = self.state.lock().session.take();
        if session.is_some() {
            _ = self.request(Method::DELETE, None, session.as_ref(), None).await;
        }
    }

    pub(super) fn session(&self) -> Option<HeaderValue> {
        self.state.lock().session.clone()
    }

    /// Sends a harmless request with a method other than `refused`. Returns its reply if that also suggests a lost
    /// session.
    async fn probe(&self, session: &HeaderValue, refused: &str) -> Option<Reply> {
        // `ping` is the second choice, because a server may answer it in any session.
        let name = if refused == method::LIST_TOOLS { "ping" } else { method::LIST_TOOLS };
        let probe = with_own_id(envelope().with("method", name));
        let reply = timeout(PROBE_TIMEOUT, self.round_trip(&probe, Some(session), false)).await.ok()?.ok()?;
        reply.suggests_lost_session().then_some(reply)
    }

    /// Does nothing if another call has already replaced the `lost` session.
    async fn renew(&self, lost: &HeaderValue, announces: bool) -> Result<(), Failure> {
        let _lock = self.renewing.lock().await;
        let opening = {
            let state = self.state.lock();
            state.opening.clone().filter(|_| state.session.as_ref() == Some(lost))
        };
        let Some(opening) = opening.map(with_own_id) else { return Ok(()) };
        // However it fails, the call that found the session lost has not been acted on.
        let unsent = |failure| if let Failure::Lost(why) = failure { Failure::Unsent(why) } else { failure };
        let mut reply = self.round_trip(&opening, None, false).await.map_err(unsent)?;
        let session = reply.session.take();
        if reply.status.is_server_error() {
            return Err(Failure::Unsent(format!("it answers HTTP {}", reply.status)));
        }
        if let Some(error) = reply.into_answer(&opening, self.role).map_err(unsent)?.raw("error") {
            return Err(Failure::Refused(format!("it refused a new session: {error}")));
        }
        let initialized = envelope().with("method", method::INITIALIZED);
        self.round_trip(&initialized, session.as_ref(), false).await.map_err(unsent)?;
        self.replay_requests(session.as_ref()).await;
        {
            // The session is published last, so that no other call is sent into one that is half open.
            let mut state = self.state.lock();
            state.session = session;
            state.renewed_at = Some(Instant::now());
        }
        if announces {
            self.announce_all_lists().await;
        }
        Ok(())
    }

    async fn replay_requests(&self, session: Option<&HeaderValue>) {
        let replayed: Vec<_> = self.state.lock().replayed.values().cloned().collect();
        for request in replayed {
            _ = self.round_trip(&with_own_id(request), session, false).await;
        }
    }

    async fn announce_all_lists(&self) {
        for list in List::ALL {
            self.emit(&envelope().with("method", &list.notification())).await;
        }
    }

    fn is_settling(&self) -> bool {
        self.state.lock().renewed_at.is_some_and(|at| at.elapsed() < SETTLING)
    }
}

/// Gives a request a random id, because the link's own requests can overlap with each other and with the client's.
fn with_own_id(request: Fields) -> Fields {
    request.with("id", &format!("modhost-link-{}", random::hex::<6>()))
}
