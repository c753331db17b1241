//! Sends a message to the server, retrying after an expired token, a lost session and, for the bridge, a restart.

use std::time::Duration;

use http::{HeaderValue, Method, StatusCode, header};
use modhost_common::json::Fields;
use reqwest::Response;
use tokio::time::{Instant, sleep};

use super::{
    Link, Role, Unanswered, envelope,
    failure::{Failure, explain},
    reply::Reply,
};
use crate::wire::{SESSION_HEADER, method};

pub(super) const RETRY_AFTER: Duration = Duration::from_millis(200);

pub(super) enum Received {
    /// Its body is still to be read.
    Success(Response),
    Other(Reply),
}

impl Link {
    pub(super) async fn initialize(&self, opening: Fields) {
        self.state.lock().opening = Some(opening.clone());
        self.send(&opening).await;
    }

    /// A request always gets an answer: the server's, or an error that says why the server gave none.
    pub(super) async fn send(&self, message: &Fields) {
        let name = message.text("method").unwrap_or_default();
        let time_limit = self.time_limit();
        let mut is_repeat = false;
        let mut deadline = Instant::now() + time_limit;
        let failure = loop {
            let sent_at = Instant::now();
            let failure = match self.exchange(message, is_repeat).await {
                Ok(answer) if name == method::LISTEN && !time_limit.is_zero() && answer.has("result") => {
                    Failure::Lost("the subscription has ended".into())
                }
                Ok(answer) => return self.conclude(message, &name, &answer).await,
                Err(failure) => failure,
            };
            if name == method::LISTEN && matches!(failure, Failure::Lost(_)) {
                is_repeat = true;
            }
            if is_repeat {
                deadline = Instant::now() + time_limit;
            }
            let may_repeat = match failure {
                Failure::Unsent(_) => true,
                Failure::Lost(_) => name != method::CALL_TOOL,
                Failure::Refused(_) => false,
            };
            if !may_repeat || time_limit.is_zero() || sent_at > deadline {
                break failure;
            }
            sleep(RETRY_AFTER).await;
        };
        let (fate, why) = match failure {
            Failure::Unsent(why) | Failure::Refused(why) => (Unanswered::Unsent, why),
            Failure::Lost(why) => (Unanswered::Lost, format!("it may or may not have taken effect: {why}")),
        };
        if let Some(id) = message.request_id() {
            self.emit(&envelope().with("id", id).with("error", &fate.to_error(&why))).await;
        }
        if fate == Unanswered::Unsent && self.role == Role::Supervised {
            _ = self.output.send(Err(why)).await;
        }
    }

    fn time_limit(&self) -> Duration {
        if let Role::Bridge { time_limit } = self.role { time_limit } else { Duration::ZERO }
    }

    async fn conclude(&self, request: &Fields, name: &str, answer: &Fields) {
        if answer.has("result") {
            let mut state = self.state.lock();
            let uri = request.object("params").text("uri").unwrap_or_default();
            match name {
                method::LIST_TOOLS => state.learn_from_tool_list(&answer.object("result")),
                method::SUBSCRIBE | "logging/setLevel" => _ = state.replayed.insert(uri, request.clone()),
                method::UNSUBSCRIBE => _ = state.replayed.remove(&uri),
                _ => {}
            }
        }
        if !answer.is_empty() {
            self.emit(answer).await;
        }
    }

    async fn exchange(&self, message: &Fields, is_repeat: bool) -> Result<Fields, Failure> {
        let opens = message.get("method") == Some(method::INITIALIZE);
        let session = self.session().filter(|_| !opens);
        let mut reply = self.round_trip(message, session.as_ref(), is_repeat).await?;
        // A cancellation or an answer names an id of its own session, which means something else in the next.
        if let Some(session) = session.filter(|_| message.request_id().is_some())
            && self.recover(message, &reply, &session).await?
        {
            reply = self.round_trip(message, self.session().as_ref(), is_repeat).await?;
        }
        if opens && self.falls_back(&reply).await {
            reply = self.round_trip(message, None, is_repeat).await?;
        }
        if opens && reply.has_result() {
            self.state.lock().session = reply.session.take();
        }
        reply.into_answer(message, self.role)
    }

    pub(super) async fn request(
        &self,
        verb: Method,
        message: Option<&Fields>,
        session: Option<&HeaderValue>,
        last_event: Option<&str>,
    ) -> Result<Received, Failure> {
        // A token may expire again between its renewal and its use.
        for _ in 0..3 {
            let mut request = self.destination.request(verb.clone()).await.map_err(Failure::Unsent)?;
            let headers = self.state.lock().headers_for(message);
            request = headers.into_iter().fold(request, |request, (name, value)| request.header(name, value));
            if let Some(id) = session {
                request = request.header(SESSION_HEADER, id);
            }
            if let Some(id) = last_event {
                request = request.header("last-event-id", id);
            }
            if let Some(message) = message {
                request = request.header(header::CONTENT_TYPE, "application/json").body(message.to_bytes());
            }
            let (client, request) =
                request.header(header::ACCEPT, "application/json, text/event-stream").build_split();
            let mut request = request
                .map_err(|error| Failure::Refused(format!("no request can be made: {}", explain(error))))?;
            if let Some(url) = self.message_url() {
                *request.url_mut() = url;
            }
            let credential = request.headers().get(header::AUTHORIZATION).cloned();
            let response = client.execute(request).await.map_err(|error| {
                if error.is_connect() {
                    Failure::Unsent(format!("it cannot be reached: {}", explain(error)))
                } else {
                    Failure::Lost(explain(error))
                }
            })?;
            if response.status().is_success() {
                return Ok(Received::Success(response));
            }
            let has_challenge = response.headers().contains_key(header::WWW_AUTHENTICATE);
            let has_retry_after = response.headers().contains_key(header::RETRY_AFTER);
            let reply = self.read_whole(response).await?;
            let call = message.filter(|sent| sent.get("method") == Some(method::CALL_TOOL));
            // A tool may pass on the status of a service that it uses, after it has done part of its work.
            let may_be_from_tool = call.is_some_and(|call| reply.names(call));
            // Only the bridge can rely on its server, a modhost, to refuse a call before running it.
            let may_have_run = may_be_from_tool || (call.is_some() && self.role == Role::Supervised);
            match reply.status {
                StatusCode::UNAUTHORIZED
                    if (has_challenge || !may_be_from_tool)
                        && !(session.is_some() && reply.states_lost_session()) =>
                {
                    self.destination.renew(credential).await.map_err(Failure::Refused)?
                }
                StatusCode::SERVICE_UNAVAILABLE if has_retry_after && !may_have_run => {
                    return Err(Failure::Unsent("it is unavailable (HTTP 503)".into()));
                }
                _ => return Ok(Received::Other(reply)),
            }
        }
        Err(Failure::Refused("it refuses each new token".into()))
    }
}
