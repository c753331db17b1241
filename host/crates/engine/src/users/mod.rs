//! The application's users: their tokens, and which of them were erased.

mod token;

use std::{collections::HashMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use modhost_common::{
    error::{Code, Result},
    util::token::hash,
};
use modhost_store::{Store, caches::Cache};
use tokio::sync::watch;

pub use self::token::{TOKEN_PREFIX, UserToken};

/// The longest that a token lasts, and so how long an erasure has to be remembered.
const MAX_TOKEN_AGE: Duration = Duration::from_secs(30 * 24 * 60 * 60);

pub struct Users {
    store: Store,
    /// In microseconds, by the hash of the user's id.
    erased_at: watch::Sender<HashMap<String, i64>>,
}

/// The user whose data a call may reach.
#[derive(Clone)]
pub struct CallingUser {
    pub id: String,
    call_began_at: i64,
    users: Arc<Users>,
}

impl Users {
    pub fn new(store: &Store) -> Arc<Self> {
        let users = Arc::new(Self { store: store.clone(), erased_at: watch::Sender::default() });
        store.add_cache(Arc::downgrade(&users) as _);
        users
    }

    /// Returns the mods that had anything of theirs. Their tokens and open calls are refused first, so that nothing is
    /// written behind the deletion.
    pub async fn erase(&self, id: &str) -> Result<Vec<String>> {
        self.store.record_erasure(&hash(id), MAX_TOKEN_AGE).await?;
        self.store.unless_outage(self.store.erase_user(id)).await
    }

    pub fn calling(self: &Arc<Self>, id: &str, call_began_at: i64) -> CallingUser {
        CallingUser { id: id.into(), call_began_at, users: Arc::clone(self) }
    }

    /// 0 for a user who was not erased lately.
    fn last_erasure(&self, id: &str) -> i64 {
        let erased_at = self.erased_at.borrow();
        if erased_at.is_empty() { 0 } else { erased_at.get(&hash(id)).copied().unwrap_or(0) }
    }
}

impl CallingUser {
    /// Resolves once the user has been erased.
    pub async fn erased(self) {
        let mut erasures = self.users.erased_at.subscribe();
        while self.check_not_erased().is_ok() && erasures.changed().await.is_ok() {}
    }

    pub fn check_not_erased(&self) -> Result<()> {
        if self.users.last_erasure(&self.id) < self.call_began_at {
            return Ok(());
        }
        Err(Code::Forbidden.because("the user was erased during this call, so nothing was written"))
    }
}

#[async_trait]
impl Cache for Users {
    async fn reload(&self) -> Result<()> {
        self.erased_at.send_replace(self.store.erasures().await?);
        Ok(())
    }
}
