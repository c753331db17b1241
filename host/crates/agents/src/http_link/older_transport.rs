//! HTTP+SSE, the transport of revision 2024-11-05. The server names a URL for messages on a stream of events, and
//! answers on that stream.

use std::{sync::Arc, time::Duration};

use http::Method;
use reqwest::Url;
use tokio::time::timeout;

use super::{
    Link, Role,
    incoming::{Position, is_events},
    outgoing::Received,
    reply::Reply,
};

const OPENING_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default, PartialEq)]
pub(super) enum OlderTransport {
    #[default]
    Untried,
    Wanted,
    /// With the URL for messages.
    Open(Url),
    Lacking,
}

impl Link {
    /// Tries it if `initialize` was refused as the specification says such a server does. Returns whether it is open.
    pub(super) async fn falls_back(&self, refusal: &Reply) -> bool {
        let is_untried = *self.older_transport.borrow() == OlderTransport::Untried;
        if !is_untried || self.role != Role::Supervised || !matches!(refusal.status.as_u16(), 400 | 404 | 405)
        {
            return false;
        }
        self.older_transport.send_replace(OlderTransport::Wanted);
        let mut states = self.older_transport.subscribe();
        _ = timeout(OPENING_TIMEOUT, states.wait_for(|state| *state != OlderTransport::Wanted)).await;
        self.message_url().is_some()
    }

    /// Opens the stream once it is wanted. The session lasts as long as that stream, so its end is the link's.
    pub(super) async fn follow_older_transport(self: Arc<Self>) {
        _ = self.older_transport.subscribe().wait_for(|state| *state == OlderTransport::Wanted).await;
        if let Ok(Received::Success(events)) = self.request(Method::GET, None, None, None).await
            && is_events(&events)
        {
            self.pass_events(events, None, &mut Position::default(), false).await;
        }
        if matches!(self.older_transport.send_replace(OlderTransport::Lacking), OlderTransport::Open(_)) {
            _ = self.output.send(Err("its stream of events has ended".into())).await;
        }
    }

    /// Takes the `endpoint` event of the stream at `from`. Messages carry credentials, so they go to no other origin.
    pub(super) fn take_endpoint(&self, from: &Url, endpoint: &str) {
        if *self.older_transport.borrow() == OlderTransport::Wanted {
            let url = from.join(endpoint.trim()).ok().filter(|url| url.origin() == from.origin());
            self.older_transport.send_replace(url.map_or(OlderTransport::Lacking, OlderTransport::Open));
        }
    }

    pub(super) fn message_url(&self) -> Option<Url> {
        if let OlderTransport::Open(url) = &*self.older_transport.borrow() { Some(url.clone()) } else { None }
    }
}
