//! Lets parameters and results pass `rmcp` whole.
//!
//! Its types drop the fields and refuse the kinds of content that they do not know, and round long numbers. So a
//! handler reads the parameters from here, leaves its result here and answers `rmcp` with an empty one, and the
//! true result takes that one's place in the response.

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

/// One HTTP request, and the way to its response.
pub(super) struct Exchange {
    pub agent: Arc<Agent>,
    pub params: Fields,
    pub session: Option<SessionFacts>,
    /// Of a request to listen.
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
        let Some(Answer { result: stand_in }) = json.and_then(|json| serde_json::from_slice(json).ok())
        else {
            return text;
        };
        let start = stand_in.get().as_ptr().addr() - text.as_ptr().addr();
        [&text[..start], &result.take().unwrap_or_default(), &text[start + stand_in.get().len()..]]
            .concat()
            .into()
    }
}
