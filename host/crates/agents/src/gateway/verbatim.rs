//! Passes parameters and results through `rmcp` unchanged.
//!
//! `rmcp`'s types drop unknown fields, refuse unknown kinds of content, and round long numbers. So a handler reads the
//! raw parameters from an [`Exchange`], stores its result there, and gives `rmcp` an empty placeholder. The real result
//! then replaces the placeholder in the response.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use axum::{
    body::{Body, HttpBody},
    http::request::Parts,
    response::Response,
};
use bytes::Bytes;
use http_body_util::BodyExt;
use modhost_common::{error::Error, json::Fields};
use modhost_engine::dispatch::{Charge, answer_dropped};
use parking_lot::Mutex;
use rmcp::{ErrorData, RoleServer, model::Extensions, service::RequestContext};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio_util::sync::CancellationToken;

use super::{session_id::SessionFacts, watch::Watch};
use crate::catalog::Agent;

/// The state that one HTTP request shares with its handler.
pub(super) struct Exchange {
    pub agent: Arc<Agent>,
    pub params: Fields,
    pub arguments: Fields,
    pub session: Option<Arc<SessionFacts>>,
    /// Set only for `subscriptions/listen`.
    pub watch: Mutex<Option<Watch>>,
    /// It calls a tool that is not known to be read-only. In a session, that runs to its end though the client leaves.
    pub may_write: AtomicBool,
    pub client_left: CancellationToken,
    result: Mutex<Option<Bytes>>,
    /// For the request's body, and for its response if that is an open-ended stream.
    charge: Charge,
}

impl Exchange {
    pub fn new(
        agent: Arc<Agent>,
        params: Fields,
        arguments: Fields,
        session: Option<Arc<SessionFacts>>,
        watch: Option<Watch>,
        charge: Charge,
    ) -> Self {
        Self {
            agent,
            params,
            arguments,
            session,
            watch: watch.into(),
            may_write: AtomicBool::new(false),
            client_left: CancellationToken::new(),
            result: Mutex::default(),
            charge,
        }
    }

    pub fn of(context: &RequestContext<RoleServer>) -> Result<&Self, ErrorData> {
        Self::within(&context.extensions)
            .map(Arc::as_ref)
            .ok_or_else(|| ErrorData::internal_error("the request came by no endpoint", None))
    }

    pub fn within(extensions: &Extensions) -> Option<&Arc<Self>> {
        extensions.get::<Parts>()?.extensions.get()
    }

    /// Fails if the agent has too much that it has not read.
    pub fn charge_answer(&self, answer: Bytes) -> Result<Bytes, Error> {
        let refusal = |full| if self.may_write.load(Relaxed) { answer_dropped(&full) } else { full };
        self.charge.for_answer(answer).map_err(refusal)
    }

    pub fn leave_result(&self, result: &Fields) -> Result<(), Error> {
        *self.result.lock() = Some(self.charge_answer(result.to_bytes())?);
        Ok(())
    }

    pub async fn restore_result(self: Arc<Self>, response: Response) -> Response {
        let (parts, body) = response.into_parts();
        let body = match body.size_hint().exact() {
            Some(_) => {
                body.collect().await.map(|whole| self.restore(whole.to_bytes()).into()).unwrap_or_default()
            }
            // Each frame is one event.
            None => Body::new(body.map_frame(move |frame| frame.map_data(|event| self.restore(event)))),
        };
        Response::from_parts(parts, body)
    }

    fn restore(&self, text: Bytes) -> Bytes {
        #[derive(Deserialize)]
        struct Answer<'a> {
            #[serde(borrow)]
            result: &'a RawValue,
        }

        let mut result = self.result.lock();
        let json = result.as_ref().and_then(|_| text.get(text.iter().position(|byte| *byte == b'{')?..));
        let Some(Answer { result: placeholder }) = json.and_then(|json| serde_json::from_slice(json).ok())
        else {
            return text;
        };
        let start = placeholder.get().as_ptr().addr() - text.as_ptr().addr();
        let result = result.take().unwrap_or_default();
        let whole = [&text[..start], &result, &text[start + placeholder.get().len()..]].concat();
        Bytes::from_owner(Restored { whole, _charged: result })
    }
}

/// Keeps a result's charge until the response has been written.
struct Restored {
    whole: Vec<u8>,
    _charged: Bytes,
}

impl AsRef<[u8]> for Restored {
    fn as_ref(&self) -> &[u8] {
        &self.whole
    }
}
