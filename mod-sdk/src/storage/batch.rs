use std::time::Duration;

use modhost_protocol::{
    JsonError, RawJson,
    storage::{Change, Write},
};
use serde::Serialize;

use crate::Result;

/// Changes that are made together or not at all, for [`Storage::write`](super::Storage::write).
///
/// ```
/// # use mod_sdk::{testing::TestHost, *};
/// use mod_sdk::storage::Batch;
/// use std::time::Duration;
///
/// async fn claim(host: Host) -> Result<bool> {
///     let batch = Batch::new().expect("lock", None).put_for("lock", &"mine", Duration::from_secs(60));
///     match host.storage().write(batch).await {
///         Err(error) if error.code() == Some("conflict") => Ok(false),
///         outcome => outcome.map(|()| true),
///     }
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
/// let host = TestHost::start(Mod::new().post("/claim", claim)).await?;
/// assert!(host.post("/claim", ()).await?.json::<bool>()?);
/// assert!(!host.post("/claim", ()).await?.json::<bool>()?);
/// # Ok(()) }
/// ```
#[derive(Debug, Default)]
#[must_use]
pub struct Batch(Vec<Result<Change, JsonError>>);

impl Batch {
    /// One with no changes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets a key's value.
    pub fn put(self, key: impl Into<String>, value: &impl Serialize) -> Self {
        self.set(key.into(), value, None)
    }

    /// Sets a value that is gone after this long.
    pub fn put_for(self, key: impl Into<String>, value: &impl Serialize, lifetime: Duration) -> Self {
        self.set(key.into(), value, Some(lifetime.as_millis().try_into().unwrap_or(u64::MAX)))
    }

    /// Removes a key.
    pub fn delete(mut self, key: impl Into<String>) -> Self {
        self.0.push(Ok(Change { key: key.into(), delete: Some(true), ..Change::default() }));
        self
    }

    /// Fails the batch with the code `conflict` unless the key has this version, or with `None` has no value.
    pub fn expect(mut self, key: impl Into<String>, version: Option<u64>) -> Self {
        self.0.push(Ok(Change { key: key.into(), if_version: Some(version), ..Change::default() }));
        self
    }

    pub(super) fn into_wire(self) -> Result<Write> {
        Ok(Write { changes: self.0.into_iter().collect::<Result<_, _>>()? })
    }

    fn set(mut self, key: String, value: &impl Serialize, ttl_ms: Option<u64>) -> Self {
        self.0.push(RawJson::from_value(value).map(|value| Change {
            key,
            value: Some(value),
            ttl_ms,
            ..Change::default()
        }));
        self
    }
}
