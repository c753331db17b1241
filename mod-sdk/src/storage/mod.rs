//! The mod's own ordered key-value store, and transactions on it.
//!
//! A handler that takes a [`Tx`] is one transaction. Its writes commit when it succeeds, and only then is the caller
//! answered. After a crash or a conflict the host runs it again, so **do nothing in it that may not happen twice**: set
//! a [job](Tx::schedule) for that.
//!
//! ```
//! # use mod_sdk::{testing::TestHost, *};
//! use mod_sdk::{Result, Tx, storage::Collection};
//!
//! #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
//! struct Note {
//!     text: String,
//! }
//!
//! const NOTES: Collection<u64, Note> = Collection::new("notes");
//!
//! async fn add(tx: Tx, note: Note) -> Result<u64> {
//!     let id = tx.next_id(NOTES).await?;
//!     tx.collection(NOTES).put(id, &note).await?;
//!     Ok(id)
//! }
//!
//! async fn count(host: Host) -> Result<usize> {
//!     Ok(host.storage().collection(NOTES).all().await?.len())
//! }
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
//! let host = TestHost::start(Mod::new().post("/notes", add).get("/count", count)).await?;
//! let id: u64 = host.post("/notes", json!({"text": "Tea"})).crash_before_commit().await?.json()?;
//! assert_eq!((id, host.get("/count").await?.json::<usize>()?), (1, 1));
//! # Ok(()) }
//! ```

mod batch;
mod collection;

use std::{ops::Deref, sync::Arc};

use modhost_protocol::{
    messages,
    services::wire::SET_JOB,
    storage::{self as wire, Item, Stored},
};
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::Mutex;

pub use self::{
    batch::Batch,
    collection::{Collection, Key, Records},
};
use crate::{
    Argument, Host, Result,
    handler::{Needs, Sources},
    services::{Job, Page, ScheduledJob, ask_for_user, ask_under, current_parent},
};

/// The mod's storage. Keys are text of up to 1,024 bytes, in byte order, and values are JSON of up to 1 MiB.
///
/// Outside a transaction, each write is on disk when it returns.
#[derive(Clone, Debug)]
pub struct Storage {
    host: Host,
    /// The call that a [`Tx`] belongs to, whichever task uses it.
    call: Option<u64>,
    is_users: bool,
}

/// The storage as one call's transaction sees it. Taking it makes a route, a tool, a job or an event's handler
/// transactional; [the module](self) has the rules.
#[derive(Clone, Debug)]
pub struct Tx {
    storage: Storage,
    /// Keeps two tasks of one call from taking the same id.
    counting: Arc<Mutex<()>>,
}

/// A stored value with its key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry<T, K = String> {
    /// Its key.
    pub key: K,
    /// Its value.
    pub value: T,
    /// Changes with each write. It is 0 for what the transaction itself has written.
    pub version: u64,
}

/// Which keys to list. The default is the first 100 of all.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Listing(wire::List);

impl Host {
    /// The mod's storage. In the handler of a transactional call, it is part of that transaction.
    pub fn storage(&self) -> Storage {
        Storage { host: self.clone(), call: None, is_users: false }
    }
}

impl Storage {
    /// The keys of the user whose call is being served. No other user's call can reach them, and they go when the
    /// application erases the user.
    ///
    /// Its methods fail with the code `no_user` if the caller is no user, and with `call_ended` outside the call.
    ///
    /// ```
    /// # use mod_sdk::{testing::TestHost, *};
    /// async fn visit(tx: Tx) -> Result<u64> {
    ///     tx.for_user().next_id("visits").await
    /// }
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
    /// let host = TestHost::start(Mod::new().register(Route::post("/visit", visit).access(Access::User))).await?;
    /// for (user, visits) in [("u1", 1), ("u1", 2), ("u2", 1)] {
    ///     assert_eq!(host.post("/visit", ()).caller(User::new(user)).await?.json::<u64>()?, visits);
    /// }
    /// # Ok(()) }
    /// ```
    pub fn for_user(&self) -> Self {
        Self { host: self.host.clone(), call: self.call.or_else(current_parent), is_users: true }
    }

    /// The value of a key, if it has one.
    pub async fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        Ok(self.entry(key).await?.map(|entry| entry.value))
    }

    /// The same, with its version.
    pub async fn entry<T: DeserializeOwned>(&self, key: &str) -> Result<Option<Entry<T>>> {
        let stored: Option<Stored> = self.ask(wire::GET, messages::Key { key: key.into() }).await?;
        stored
            .map(|Stored { value, version }| Entry::of(Item { key: key.into(), value, version }))
            .transpose()
    }

    /// Sets a key's value.
    pub async fn put(&self, key: &str, value: &impl Serialize) -> Result<()> {
        self.write(Batch::new().put(key, value)).await
    }

    /// Removes a key, whether or not it has a value.
    pub async fn delete(&self, key: &str) -> Result<()> {
        self.write(Batch::new().delete(key)).await
    }

    /// Makes all of the changes, or none.
    pub async fn write(&self, batch: Batch) -> Result<()> {
        self.ask(wire::WRITE, batch.into_wire()?).await
    }

    /// A page of entries. It may be short, or empty, and still have a `next_cursor`.
    pub async fn list<T: DeserializeOwned>(&self, listing: Listing) -> Result<Page<Entry<T>>> {
        let page: Page<Item> = self.ask(wire::LIST, listing.0).await?;
        Ok(Page::new(page.next_cursor, page.items.into_iter().map(Entry::of).collect::<Result<_>>()?))
    }

    /// The records of a [`Collection`], or of a collection's name.
    pub fn collection<K: Key, T>(&self, collection: impl Into<Collection<K, T>>) -> Records<K, T> {
        Records::new(self.clone(), &collection.into())
    }

    async fn ask<T: DeserializeOwned>(&self, method: &str, params: impl Serialize) -> Result<T> {
        let parent = self.call.or_else(current_parent);
        if self.is_users {
            ask_for_user(parent, &self.host, method, params).await
        } else {
            ask_under(parent, &self.host, method, params).await
        }
    }
}

impl Tx {
    /// The same transaction, on the keys of the calling user. See [`Storage::for_user`].
    pub fn for_user(&self) -> Self {
        Self { storage: self.storage.for_user(), counting: Arc::clone(&self.counting) }
    }

    /// Counts from 1, for each name. Calls that use one name run one after another.
    pub async fn next_id(&self, name: impl AsRef<str>) -> Result<u64> {
        let key = collection::counter_key(name.as_ref());
        let _turn = self.counting.lock().await;
        let id = self.get::<u64>(&key).await?.unwrap_or(0) + 1;
        self.put(&key, &id).await.map(|()| id)
    }

    /// Sets a job that exists only once the call has committed. It needs the permission `scheduler`.
    pub async fn schedule(&self, job: Job) -> Result<ScheduledJob> {
        self.ask(SET_JOB, job).await
    }
}

impl Deref for Tx {
    type Target = Storage;

    fn deref(&self) -> &Storage {
        &self.storage
    }
}

impl<S> Argument<S> for Tx {
    fn describe(needs: &mut Needs) {
        needs.call = true;
        needs.transaction = true;
    }

    fn extract(sources: &mut Sources<S>) -> Result<Self> {
        let call =
            sources.call.as_ref().and_then(|call| call.wire_id()).ok_or("this handler serves no call")?;
        Ok(Self {
            storage: Storage { host: sources.host.clone(), call: Some(call), is_users: false },
            counting: Arc::default(),
        })
    }
}

impl<T: DeserializeOwned> Entry<T> {
    fn of(Item { key, value, version }: Item) -> Result<Self> {
        let value =
            value.parse().map_err(|why| format!("the stored value of `{key}` does not fit: {why}"))?;
        Ok(Self { key, value, version })
    }
}

impl Listing {
    /// The keys that start with this.
    pub fn prefix(prefix: impl Into<String>) -> Self {
        Self(wire::List { prefix: Some(prefix.into()), ..wire::List::default() })
    }

    /// From the last key to the first.
    pub fn reverse(self) -> Self {
        Self(wire::List { reverse: Some(true), ..self.0 })
    }

    /// At most this many, of up to 1,000.
    pub fn limit(self, limit: u32) -> Self {
        Self(wire::List { limit: Some(limit), ..self.0 })
    }

    /// Goes on after a page's `next_cursor`, if there is one.
    pub fn after(self, cursor: impl Into<Option<String>>) -> Self {
        Self(wire::List { cursor: cursor.into(), ..self.0 })
    }
}
