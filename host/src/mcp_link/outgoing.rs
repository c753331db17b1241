//! Gets a message to the server: past an expired token, a forgotten session and, for the bridge, a restart.

use std::time::Duration;

use http::{HeaderValue, Method, StatusCode, header};
use reqwest::Response;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{LOST, Link, Role, UNSENT, envelope, headers::SESSION};
use crate::{
    error::with_causes,
    mcp_wire::{Fields, List, method},
};

pub(super) const RETRY_AFTER: Duration = Duration::from_millis(200);

pub(super) enum Failure {
    /// The server cannot have acted on it.
    Unsent(String),
    /// The server will not take the credential, so waiting does not help.
    Refused(String),
    Lost(String),
}

impl Link {
    pub(super) async fn initialize(&self, opening: Fields) {
        self.state.lock().opening = Some(opening.clone());
        self.send(&opening).await;
    }

    /// A request is always answered, if only with why the server did not.
    pub(super) async fn send(&self, message: &Fields) {
        let name = message.text("method").unwrap_or_default();
        let (patience, mut is_repeat) = (self.patience(), false);
        let mut deadline = Instant::now() + patience;
        let failure = loop {
            let sent_at = Instant::now();
            let failure = match self.exchange(message, is_repeat).await {
                Ok(answer) if name == method::LISTEN && !patience.is_zero() && answer.has("result") => {
                    Failure::Lost("the subscription has ended".into())
                }
                Ok(answer) => return self.conclude(message, &name, &answer).await,
                Err(failure) => failure,
            };
            if name == method::LISTEN && matches!(failure, Failure::Lost(_)) {
                is_repeat = true;
            }
            if is_repeat {
                deadline = Instant::now() + patience;
            }
            let may_repeat = match failure {
                Failure::Unsent(_) => true,
                Failure::Lost(_) => name != method::CALL_TOOL,
                Failure::Refused(_) => false,
            };
            if !may_repeat || patience.is_zero() || sent_at > deadline {
                break failure;
            }
            sleep(RETRY_AFTER).await;
        };
        let (code, why) = match failure {
            Failure::Unsent(why) | Failure::Refused(why) => (UNSENT, why),
            Failure::Lost(why) => (LOST, format!("it may or may not have taken effect: {why}")),
        };
        if let Some(id) = message.raw("id").filter(|_| !name.is_empty()) {
            self.emit(&envelope().with("id", id).with("error", &json!({"code": code, "message": why}))).await;
        }
        if code == UNSENT && self.role == Role::Supervised {
            _ = self.output.send(Err(why)).await;
        }
    }

    fn patience(&self) -> Duration {
        if let Role::Bridge { patience } = self.role { patience } else { Duration::ZERO }
    }

    async fn conclude(&self, request: &Fields, name: &str, answer: &Fields) {
        if answer.has("result") {
            let (mut state, uri) =
                (self.state.lock(), request.object("params").text("uri").unwrap_or_default());
            match name {
                method::LIST_TOOLS => state.learn_from_tool_list(&answer.object("result")),
                method::SUBSCRIBE | "logging/setLevel" => _ = state.standing.insert(uri, request.clone()),
                method::UNSUBSCRIBE => _ = state.standing.remove(&uri),
                _ => {}
            }
        }
        if !answer.is_empty() {
            self.emit(answer).await;
        }
    }

    async fn exchange(&self, message: &Fields, is_repeat: bool) -> Result<Fields, Failure> {
        let session = self.state.lock().session.clone();
        let mut response = self.post(message, session.as_ref()).await?;
        if session.is_some() && is_session_gone(&response) {
            self.reopen(session).await?;
            let session = self.state.lock().session.clone();
            response = self.post(message, session.as_ref()).await?;
        }
        self.take_answer(message, response, is_repeat).await
    }

    /// Does nothing if another call has already replaced the `gone` session.
    pub(super) async fn reopen(&self, gone: Option<HeaderValue>) -> Result<(), Failure> {
        let _turn = self.reopening.lock().await;
        let opening = {
            let state = self.state.lock();
            state.opening.clone().filter(|_| state.session == gone)
        };
        let Some(opening) = opening else { return Ok(()) };
        // However it fails, the call that found the session gone has not been acted on.
        let unsent = |failure| if let Failure::Lost(why) = failure { Failure::Unsent(why) } else { failure };
        let answer = self.ask_quietly(&opening.with("id", "modhost-link")).await.map_err(unsent)?;
        if let Some(error) = answer.raw("error") {
            return Err(Failure::Refused(format!("it refused a new session: {error}")));
        }
        self.ask_quietly(&envelope().with("method", method::INITIALIZED)).await.map_err(unsent)?;
        self.catch_up().await;
        Ok(())
    }

    /// After a gap: asks again for what was in force, and has the client read its lists again.
    pub(super) async fn catch_up(&self) {
        let standing: Vec<_> = self.state.lock().standing.values().cloned().collect();
        for request in standing {
            _ = self.ask_quietly(&request.with("id", "modhost-link")).await;
        }
        for list in List::ALL {
            self.emit(&envelope().with("method", &list.notification())).await;
        }
    }

    async fn ask_quietly(&self, message: &Fields) -> Result<Fields, Failure> {
        let session = self.state.lock().session.clone();
        self.take_answer(message, self.post(message, session.as_ref()).await?, false).await
    }

    pub(super) async fn end_session(&self) {
        let session = self.state.lock().session.take();
        if session.is_some() {
            _ = self.request(Method::DELETE, None, session.as_ref(), None).await;
        }
    }

    async fn post(&self, message: &Fields, session: Option<&HeaderValue>) -> Result<Response, Failure> {
        let opens = message.get("method") == Some(method::INITIALIZE);
        self.request(Method::POST, Some(message), session.filter(|_| !opens), None).await
    }

    pub(super) async fn request(
        &self,
        verb: Method,
        message: Option<&Fields>,
        session: Option<&HeaderValue>,
        last_event: Option<&str>,
    ) -> Result<Response, Failure> {
        // A token may expire again between its renewal and its use.
        for _ in 0..3 {
            let mut request = self.destination.request(verb.clone()).await.map_err(Failure::Unsent)?;
            let headers = self.state.lock().headers_for(message);
            request = headers.into_iter().fold(request, |request, (name, value)| request.header(name, value));
            request = session.into_iter().fold(request, |request, id| request.header(SESSION, id));
            request = last_event.into_iter().fold(request, |request, id| request.header("last-event-id", id));
            if let Some(message) = message {
                request = request.header(header::CONTENT_TYPE, "application/json").body(message.to_bytes());
            }
            let (client, request) =
                request.header(header::ACCEPT, "application/json, text/event-stream").build_split();
            let request = request
                .map_err(|error| Failure::Refused(format!("no request can be made: {}", explain(error))))?;
            let credential = request.headers().get(header::AUTHORIZATION).cloned();
            let response = client.execute(request).await.map_err(|error| match error.is_connect() {
                true => Failure::Unsent(format!("it cannot be reached: {}", explain(error))),
                false => Failure::Lost(explain(error)),
            })?;
            match response.status() {
                StatusCode::UNAUTHORIZED => {
                    self.destination.renew(credential).await.map_err(Failure::Refused)?
                }
                StatusCode::SERVICE_UNAVAILABLE if response.headers().contains_key(header::RETRY_AFTER) => {
                    return Err(Failure::Unsent("it is unavailable (HTTP 503)".into()));
                }
                _ => return Ok(response),
            }
        }
        Err(Failure::Refused("it refuses each new token".into()))
    }
}

/// The protocol says 404. Many servers that follow the TypeScript examples say 400.
pub(super) fn is_session_gone(response: &Response) -> bool {
    matches!(response.status(), StatusCode::NOT_FOUND | StatusCode::BAD_REQUEST)
}

/// Without the URL, which may hold a key.
pub(super) fn explain(error: reqwest::Error) -> String {
    with_causes(&error.without_url())
}
