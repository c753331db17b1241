//! Finds out which revision a server speaks.
//!
//! The server is sent `server/discover` first, and also `initialize` if that is refused or slow. Some servers crash on
//! `server/discover`, and some commit to the revision of the first request that they read. So an unclear outcome is
//! retried in a fresh process.

use std::{pin::pin, time::Duration};

use futures_util::FutureExt;
use modhost_common::json::Fields;
use modhost_protocol::peer::CallError;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::timeout;

use super::Server;
use crate::{
    wire,
    wire::{SESSION_REVISION, STATELESS_REVISION, apps, meta, method, stateless_meta},
};

/// A server that has not answered by then may be ignoring the request, or still starting.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum McpRevision {
    Session,
    Stateless,
}

impl McpRevision {
    pub(super) fn other(self) -> Self {
        if self == Self::Session { Self::Stateless } else { Self::Session }
    }
}

pub enum Opening {
    /// Holds the server's introduction of itself.
    Open(Fields),
    /// `next` is the revision to try in a fresh process.
    Failed { error: CallError, next: McpRevision },
}

impl Server {
    /// Performs the handshake. `known` is the revision that worked the last time.
    pub(crate) async fn open(&self, known: Option<McpRevision>) -> Opening {
        let mut discovery = pin!(self.discover().fuse());
        let discovered = match known {
            Some(McpRevision::Session) => {
                return self.settle(self.initialize().await, McpRevision::Session, McpRevision::Stateless);
            }
            Some(McpRevision::Stateless) => {
                return self.settle(discovery.await, McpRevision::Stateless, McpRevision::Session);
            }
            None => timeout(PROBE_TIMEOUT, &mut discovery).await,
        };
        match discovered {
            Ok(Err(_)) => {
                return self.settle(self.initialize().await, McpRevision::Session, McpRevision::Session);
            }
            Ok(found) => return self.settle(found, McpRevision::Stateless, McpRevision::Session),
            Err(_) => {}
        }
        let mut initialization = pin!(self.initialize());
        let (discovered, initialized) = tokio::select! {
            biased;
            found = &mut discovery => match found {
                Ok(found) => (Some(found), timeout(PROBE_TIMEOUT, initialization).await.ok()),
                Err(_) => (None, Some(initialization.await)),
            },
            opened = &mut initialization => match opened {
                Ok(opened) => (None, Some(Ok(opened))),
                Err(error) => (timeout(PROBE_TIMEOUT, discovery).await.ok().and_then(Result::ok), Some(Err(error))),
            },
        };
        match (discovered, initialized) {
            // The server answered both, so it may now be in either revision.
            (Some(_), Some(Ok(_))) => {
                Opening::Failed { error: CallError::NotSent, next: McpRevision::Stateless }
            }
            (Some(found), _) => self.settle(Ok(found), McpRevision::Stateless, McpRevision::Session),
            (None, opened) => self.settle(
                opened.unwrap_or(Err(CallError::Lost)),
                McpRevision::Session,
                McpRevision::Session,
            ),
        }
    }

    pub(crate) fn revision(&self) -> Option<McpRevision> {
        self.revision.get().copied()
    }

    fn settle(
        &self,
        answer: Result<Fields, CallError>,
        revision: McpRevision,
        otherwise: McpRevision,
    ) -> Opening {
        match answer {
            Ok(introduction) => {
                _ = self.revision.set(revision);
                if revision == McpRevision::Session {
                    self.peer.notify(method::INITIALIZED, &json!({}));
                }
                Opening::Open(introduction)
            }
            Err(error) => Opening::Failed { error, next: otherwise },
        }
    }

    async fn discover(&self) -> Result<Fields, CallError> {
        let answer =
            self.ask(method::DISCOVER, &Fields::default().with("_meta", &stateless_meta(None))).await?;
        let is_spoken = |found: &Fields| {
            found.get::<Vec<&str>>("supportedVersions").is_some_and(|all| all.contains(&STATELESS_REVISION))
        };
        let found = Fields::parse(answer).filter(is_spoken);
        let found = found.ok_or_else(|| {
            CallError::Malformed(format!("it does not list the revision {STATELESS_REVISION}"))
        })?;
        let identity = found.object("_meta").object(meta::SERVER);
        Ok(found.with("serverInfo", &identity))
    }

    async fn initialize(&self) -> Result<Fields, CallError> {
        let mut capabilities =
            json!({"sampling": {}, "elicitation": {"form": {}, "url": {}}, "extensions": apps::extensions()});
        // A server keeps roots, so a shared one would apply one agent's to all.
        if self.sole_agents_client().is_some_and(|client| wire::can_answer(&client, method::LIST_ROOTS)) {
            capabilities["roots"] = json!({"listChanged": true});
        }
        let params =
            Fields::default().with("protocolVersion", SESSION_REVISION).with("capabilities", &capabilities);
        let answer = self.ask(method::INITIALIZE, &params.with("clientInfo", &wire::own_identity())).await?;
        Ok(Fields::parse(answer).unwrap_or_default())
    }
}
