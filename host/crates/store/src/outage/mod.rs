//! Whether the database can be reached, and what is served while it cannot. SQLite never has an outage.

#[cfg_attr(not(feature = "postgres"), expect(dead_code, reason = "only a fleet fills it"))]
mod mirror;

use modhost_common::error::{Error, Result};
use parking_lot::Mutex;
use tokio::sync::watch;

pub use self::mirror::Mirror;
#[cfg(feature = "postgres")]
pub use self::mirror::MirroredValue;
use crate::Store;

#[derive(Default)]
pub struct Outage {
    /// Why the database is unreachable. Only a host's heartbeat finds that out.
    cause: watch::Sender<Option<Error>>,
    /// Kept only by a host of a fleet.
    pub mirror: Mutex<Option<Mirror>>,
}

impl Outage {
    pub fn check_available(&self) -> Result<()> {
        self.cause.borrow().clone().map_or(Ok(()), Err)
    }

    pub async fn unless_outage<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut causes = self.cause.subscribe();
        let begins = async { causes.wait_for(Option::is_some).await.ok()?.clone() };
        tokio::select! {
            biased;
            Some(error) = begins => Err(error),
            outcome = work => outcome,
        }
    }
}

impl Store {
    /// Records that an outage has begun, or with `None` that it has ended. Returns whether that is a change.
    pub fn set_outage(&self, cause: Option<Error>) -> bool {
        self.0
            .outage
            .cause
            .send_if_modified(|known| std::mem::replace(known, cause).is_some() != known.is_some())
    }

    /// Fails with the cause of an outage.
    pub fn check_available(&self) -> Result<()> {
        self.0.outage.check_available()
    }

    pub fn is_outage(&self) -> bool {
        self.check_available().is_err()
    }

    /// Cancels `work` when an outage begins, since a silent server would keep it waiting for ever.
    pub async fn unless_outage<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.0.outage.unless_outage(work).await
    }

    /// Resolves once there is no outage.
    pub async fn wait_until_available(&self) {
        _ = self.0.outage.cause.subscribe().wait_for(Option::is_none).await;
    }
}
