//! Connects to an MCP server and activates it.

use std::{future::pending, sync::Arc};

use modhost_protocol::peer::{CallError, Closed};
use tokio::{io::AsyncReadExt, time::timeout_at};

use super::{
    Cause, Running,
    link::Link,
    mcp::{Era, Inbound, Opening, Remote, Server},
};
use crate::{
    mcp_link::{self, Role},
    process::Pipes,
};

const DUPLEX_BYTES: usize = 64 * 1024;

/// How a server that has been spawned is reached.
pub(super) enum Channel {
    Pipes(Pipes),
    Remote(Box<Remote>),
}

impl Running {
    pub(super) async fn activate_server(
        &mut self,
        server: Arc<Server>,
        channel: Channel,
    ) -> Result<(), Cause> {
        let (instance, limits) = (Arc::clone(&self.instance), self.runtime.limits);
        let inbound = Inbound { server: Arc::clone(&server), log: Arc::clone(&instance.log) };
        self.link = Link::spawn(async move {
            let ended = tokio::select! {
                ended = converse(&instance.peer, channel, &inbound, limits.message_bytes) => ended,
                () = inbound.server.follow_changes(&instance, &limits) => Ok(Closed::Hangup),
            };
            inbound.server.note_disconnection();
            ended
        });
        // Unless the opening says otherwise: a server that never answers may be one that the probe has broken.
        let (known, mut next) = (self.era, Some(self.era.map_or(Era::Session, Era::other)));
        let steps = async {
            let error = match server.open(known).await {
                Opening::Open(introduction) => {
                    next = None;
                    match server.take_inventory(&introduction, &self.instance, &limits).await {
                        Ok(()) => return Ok(()),
                        Err(error) => error,
                    }
                }
                Opening::Failed { error: CallError::NotSent, next: era }
                    if !self.instance.peer.is_closed() =>
                {
                    next = Some(era);
                    return Err(Cause::Broke("its revision is unclear".into()));
                }
                Opening::Failed { error, next: era } => {
                    next = Some(era);
                    error
                }
            };
            match error {
                // The connection has ended, and tells why.
                _ if self.instance.peer.is_closed() => pending().await,
                error => Err(Cause::Broke(format!("it did not answer as an MCP server does: {error}"))),
            }
        };
        let limit = self.blueprint.policy.timeouts.activate.as_millis();
        let outcome = tokio::select! {
            biased;
            outcome = timeout_at(self.activation_deadline, steps) => outcome.unwrap_or_else(|_| {
                Err(Cause::Broke(format!("it did not answer as an MCP server within {limit} ms (timeouts.activateMs)")))
            }),
            cause = self.link.closed(&self.instance.log.of_mod) => Err(cause),
            () = self.tree.ended() => Err(Cause::Left),
        };
        self.next_era = next;
        if let Some(era) = server.era() {
            self.runtime
                .eras
                .lock()
                .insert(self.blueprint.release.id().clone(), (self.blueprint.release.digest.clone(), era));
        }
        outcome
    }
}

impl Era {
    fn other(self) -> Self {
        if self == Self::Session { Self::Stateless } else { Self::Session }
    }
}

/// Runs the connection. An error is why a remote server cannot be reached.
async fn converse(
    peer: &modhost_protocol::peer::Peer,
    channel: Channel,
    inbound: &Inbound,
    max_bytes: usize,
) -> Result<Closed, String> {
    match channel {
        Channel::Pipes(Pipes { mut stdin, stdout }) => {
            let (after_death, stdin) = stdin.split();
            Ok(peer.run(stdout.chain(after_death), stdin, inbound).await)
        }
        Channel::Remote(remote) => {
            let ((from_link, link_output), (to_link, link_input)) =
                (tokio::io::duplex(DUPLEX_BYTES), tokio::io::duplex(DUPLEX_BYTES));
            // It outlives the peer by the moment that it takes to end its session.
            let link =
                tokio::spawn(mcp_link::run(link_input, link_output, *remote, Role::Supervised, max_bytes));
            let closed = peer.run(from_link, to_link, inbound).await;
            link.await.map_err(|error| error.to_string())?.map(|()| closed)
        }
    }
}
