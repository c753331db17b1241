//! Finds out which revision a server speaks.
//!
//! It is asked `server/discover` first, and `initialize` too if that is refused or takes long. Some servers die of
//! the first, and some let the first that they read decide, so an unclear outcome is settled in a fresh process.

use std::{pin::pin, time::Duration};

use futures_util::FutureExt;
use modhost_protocol::peer::CallError;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::timeout;

use super::{Server, stateless_meta};
use crate::mcp_wire::{self, Fields, SESSION_REVISION, STATELESS_REVISION, meta, method};

/// After this, a server may be ignoring the question, or still starting.
const PROBE_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Era {
    Session,
    Stateless,
}

pub enum Opening {
    /// With what the server said of itself.
    Open(Fields),
    /// A fresh process may do better in `next`.
    Failed { error: CallError, next: Era },
}

impl Server {
    /// `known` is what worked the last time.
    pub(in crate::runtime) async fn open(&self, known: Option<Era>) -> Opening {
        let mut discovery = pin!(self.discover().fuse());
        let discovered = match known {
            Some(Era::Session) => return self.settle(self.initialize().await, Era::Session, Era::Stateless),
            Some(Era::Stateless) => return self.settle(discovery.await, Era::Stateless, Era::Session),
            None => timeout(PROBE_PATIENCE, &mut discovery).await,
        };
        match discovered {
            Ok(Err(_)) => return self.settle(self.initialize().await, Era::Session, Era::Session),
            Ok(found) => return self.settle(found, Era::Stateless, Era::Session),
            Err(_) => {}
        }
        let mut initialization = pin!(self.initialize());
        let (discovered, initialized) = tokio::select! {
            biased;
            found = &mut discovery => match found {
                Ok(found) => (Some(found), timeout(PROBE_PATIENCE, initialization).await.ok()),
                Err(_) => (None, Some(initialization.await)),
            },
            opened = &mut initialization => match opened {
                Ok(opened) => (None, Some(Ok(opened))),
                Err(error) => (timeout(PROBE_PATIENCE, discovery).await.ok().and_then(Result::ok), Some(Err(error))),
            },
        };
        match (discovered, initialized) {
            // It may now be in either.
            (Some(_), Some(Ok(_))) => Opening::Failed { error: CallError::NotSent, next: Era::Stateless },
            (Some(found), _) => self.settle(Ok(found), Era::Stateless, Era::Session),
            (None, opened) => self.settle(opened.unwrap_or(Err(CallError::Lost)), Era::Session, Era::Session),
        }
    }

    pub(in crate::runtime) fn era(&self) -> Option<Era> {
        self.era.get().copied()
    }

    fn settle(&self, answer: Result<Fields, CallError>, era: Era, otherwise: Era) -> Opening {
        match answer {
            Ok(introduction) => {
                _ = self.era.set(era);
                if era == Era::Session {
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
        // No `roots`: a server keeps them, and would apply one agent's to all.
        let capabilities = json!({"sampling": {}, "elicitation": {"form": {}, "url": {}}});
        let params =
            Fields::default().with("protocolVersion", SESSION_REVISION).with("capabilities", &capabilities);
        let answer =
            self.ask(method::INITIALIZE, &params.with("clientInfo", &mcp_wire::own_identity())).await?;
        Ok(Fields::parse(answer).unwrap_or_default())
    }
}
