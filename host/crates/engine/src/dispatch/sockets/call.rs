//! The calls that tell a mod of a WebSocket's opening, its messages and its end.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use modhost_common::error::{Code, Error, Result};
use modhost_protocol::{
    CallerKind,
    sockets::{self, SocketCall, SocketReply},
    text::excerpt,
};
use serde::{Deserialize, Serialize};

use crate::{
    dispatch::{
        CallPermit, Request,
        delivery::{Call, CallPolicy},
        forward::Work,
        route::authorize,
        stream::OpenStream,
    },
    instance::CheckedRegistrations,
};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SocketEvent {
    Open,
    Message,
    Close,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SocketRequest {
    pub event: SocketEvent,
    /// Its route, parameters and time limit are filled in from the registrations.
    pub call: SocketCall,
    /// Whether the caller, if an agent, is granted the whole mod.
    pub is_granted: bool,
}

impl CallPermit {
    pub async fn call_socket(mut self, request: &Arc<Request>, socket: SocketRequest) -> Result<SocketReply> {
        self.deliver(request, socket).await
    }
}

impl Call for SocketRequest {
    const METHOD: &str = sockets::MESSAGE;
    const HAS_CALLER: bool = true;
    type Reply = SocketReply;

    fn method(&self) -> &'static str {
        match self.event {
            SocketEvent::Open => sockets::OPEN,
            SocketEvent::Message => sockets::MESSAGE,
            SocketEvent::Close => sockets::CLOSED,
        }
    }

    async fn resolve(
        &mut self,
        registered: &Arc<CheckedRegistrations>,
        default_timeout: Duration,
    ) -> Result<CallPolicy> {
        let Self { event, call, is_granted } = self;
        let (socket, params) = registered.socket(&call.path).map_err(|_| match call.caller.kind {
            CallerKind::Anonymous => Error::unauthenticated(),
            CallerKind::Agent if !*is_granted => Error::ungranted_route(),
            _ => Code::RouteNotFound
                .because(format!("the mod has no socket at {}", excerpt(&call.path)))
                .fix("`modhost show ID` lists its sockets"),
        })?;
        authorize(socket.access, call.caller.kind, *is_granted)?;
        let timeout = socket.timeout_ms.map_or(default_timeout, Duration::from_millis);
        call.route.clone_from(&socket.path);
        call.params = params;
        call.timeout_ms = timeout.as_millis().try_into().unwrap_or(u64::MAX);
        Ok(CallPolicy {
            // Opening is a `GET`.
            is_idempotent: socket.idempotent || *event == SocketEvent::Open,
            is_transactional: socket.transactional,
            timeout,
        })
    }

    fn params(&self) -> impl Serialize {
        &self.call
    }

    fn describe(&self) -> String {
        format!("{} {}", self.method(), self.call.route)
    }

    fn parse(result: Bytes, _: impl FnOnce() -> Option<OpenStream>) -> Result<SocketReply, String> {
        SocketReply::parse(&result)
    }

    fn as_forwarded(&self) -> (Work, Bytes) {
        (Work::Socket(Box::new(self.clone())), Bytes::new())
    }
}
