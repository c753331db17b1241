//! Passes parameters and results through `rmcp` unchanged.
//!
//! `rmcp`'s types drop unknown fields, refuse unknown kinds of content, and round long numbers. So a handler reads the
//! raw parameters from an [`Exchange`], stores its result there, and gives `rmcp` an empty placeholder. The real result
//! then replaces the placeholder in the response.

use std::sync::Arc;

use axum::{
    body::{Body, HttpBody},
    http::request::Parts,
    response::Response,
};
use bytes::Bytes;
use http_body_util::BodyExt;
use modhost_common::json::Fields;
use parking_lot::Mutex;
use rmcp::{ErrorData, RoleServer, service::RequestContext};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{session_id::SessionFacts, watch::Watch};
use crate::catalog::Agent;

/// The state that one HTTP request shares with its handler.
pub(super) struct Exchange {
    pub agent: Arc<Agent>,
    pub params: Fields,
    pub session: Option<SessionFacts>,
    /// Set only for `subscriptions/listen`.
    pub watch: Mutex<Option<Watch>>,
    result: Mutex<Option<Bytes>>,
}

impl Exchange {
    pub fn new(
        agent: Arc<Agent>,
        params: Fields,
        session: Option<SessionFacts>,
        watch: Option<Watch>,
    ) -> Self {
        Self { agent, params, session, watch: watch.into(), result: Mutex::default() }
    }

    pub fn of(context: &RequestContext<RoleServer>) -> Result<&Self, ErrorData> {
        let exchange =
            context.extensions.get::<Parts>().and_then(|parts| parts.extensions.get::<Arc<Self>>());
        exchange
            .map(Arc::as_ref)
            .ok_or_else(|| ErrorData::internal_error("the request came by no endpoint", None))
    }

    pub fn leave_result(&self, result: &Fields) {
        *self.result.lock() = Some(result.to_bytes());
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
        [&text[..start], &result.take().unwrap_or_default(), &text[start + placeholder.get().len()..]]
            .concat()
            .into()
    }
}
