//! The task that drives an instance's connection, for as long as it runs.

use std::{future::pending, time::Duration};

use modhost_protocol::{peer::Closed, text::shorten};
use modhost_sandbox::logs::ModLog;
use tokio_util::task::AbortOnDropHandle;

use super::outcome::Cause;

/// The socket closes with the tree, unless a mod handed it to a process outside.
const CLOSE_AFTER_EXIT: Duration = Duration::from_millis(500);

/// Dropping it closes the connection.
#[derive(Default)]
pub struct Link(Option<AbortOnDropHandle<Result<Closed, String>>>);

impl Link {
    /// An error of `driving` is why the connection broke.
    pub fn spawn(driving: impl Future<Output = Result<Closed, String>> + Send + 'static) -> Self {
        Self(Some(AbortOnDropHandle::new(tokio::spawn(driving))))
    }

    pub async fn closed(&mut self, log: &ModLog) -> Cause {
        let Some(task) = &mut self.0 else { return pending().await };
        let closed = task.await;
        self.0 = None;
        match closed.unwrap_or_else(|error| Err(format!("its connection failed in the host: {error}"))) {
            Ok(Closed::Hangup) => Cause::Exited,
            Ok(Closed::NotJsonRpc { why, line }) => Cause::Failed(format!(
                "it sent a line that is no JSON-RPC 2.0 message ({why}): {}",
                shorten(&log.clean(line), 200)
            )),
            Ok(closed @ Closed::TooLong(_)) => Cause::Failed(format!("it {closed} (limits.message_bytes)")),
            Ok(closed) => Cause::Failed(format!("it {closed}")),
            Err(why) => Cause::Failed(why),
        }
    }

    /// Reads the answers that the processes sent before they ended. Call it once they are gone.
    pub async fn read_to_end(self) {
        if let Some(task) = self.0 {
            _ = tokio::time::timeout(CLOSE_AFTER_EXIT, task).await;
        }
    }
}
