use std::{borrow::Cow, fmt, marker::PhantomData};

use serde::{Serialize, de::DeserializeOwned};

use super::{Entry, Listing, Storage};
use crate::{Result, services::Page};

/// Names a set of records with keys of the type `K` and values of the type `T`. Each is stored under `NAME/KEY`.
///
/// [The module](super) has an example.
pub struct Collection<K, T> {
    name: Cow<'static, str>,
    types: PhantomData<fn(K) -> T>,
}

/// The records of one [`Collection`], in the order of their keys.
pub struct Records<K, T> {
    storage: Storage,
    prefix: String,
    types: PhantomData<fn(K) -> T>,
}

/// A type that can be a collection's key.
pub trait Key: Sized {
    /// Records are in the byte order of this text.
    fn to_text(&self) -> String;

    /// The reverse of [`Key::to_text`].
    fn from_text(text: &str) -> Option<Self>;
}

impl<K, T> Collection<K, T> {
    /// Use one name for one pair of types.
    pub const fn new(name: &'static str) -> Self {
        Self { name: Cow::Borrowed(name), types: PhantomData }
    }
}

impl<K: Key, T> Records<K, T> {
    pub(super) fn new(storage: Storage, collection: &Collection<K, T>) -> Self {
        Self { storage, prefix: format!("{}/", escaped(&collection.name)), types: PhantomData }
    }

    /// The record's key in the storage, for a [`Batch`](super::Batch).
    pub fn key_of(&self, key: K) -> String {
        format!("{}{}", self.prefix, key.to_text())
    }

    /// Removes a record, whether or not there is one.
    pub async fn delete(&self, key: K) -> Result<()> {
        self.storage.delete(&self.key_of(key)).await
    }
}

impl<K: Key, T: Serialize + DeserializeOwned> Records<K, T> {
    /// One record, if there is one.
    pub async fn get(&self, key: K) -> Result<Option<T>> {
        self.storage.get(&self.key_of(key)).await
    }

    /// Adds or replaces a record.
    pub async fn put(&self, key: K, value: &T) -> Result<()> {
        self.storage.put(&self.key_of(key), value).await
    }

    /// A page of records. The listing's prefix is that of their keys' text.
    pub async fn list(&self, Listing(mut list): Listing) -> Result<Page<Entry<T, K>>> {
        list.prefix = Some(format!("{}{}", self.prefix, list.prefix.unwrap_or_default()));
        let page = self.storage.list(Listing(list)).await?;
        let typed = |Entry { key, value, version }: Entry<T>| {
            let own = key.strip_prefix(&self.prefix).and_then(K::from_text);
            Ok(Entry {
                key: own.ok_or_else(|| format!("`{key}` is no key of its collection's type"))?,
                value,
                version,
            })
        };
        Ok(Page::new(page.next_cursor, page.items.into_iter().map(typed).collect::<Result<_>>()?))
    }

    /// Every record's value.
    pub async fn all(&self) -> Result<Vec<T>> {
        let (mut values, mut cursor) = (Vec::new(), None);
        loop {
            let page = self.list(Listing::default().limit(u32::MAX).after(cursor)).await?;
            values.extend(page.items.into_iter().map(|entry| entry.value));
            cursor = page.next_cursor;
            if cursor.is_none() {
                return Ok(values);
            }
        }
    }
}

/// With leading zeros, so that numbers are in order.
impl Key for u64 {
    fn to_text(&self) -> String {
        format!("{self:020}")
    }

    fn from_text(text: &str) -> Option<Self> {
        text.parse().ok()
    }
}

impl Key for String {
    fn to_text(&self) -> String {
        self.clone()
    }

    fn from_text(text: &str) -> Option<Self> {
        Some(text.into())
    }
}

impl<K, T> From<&str> for Collection<K, T> {
    fn from(name: &str) -> Self {
        Self { name: name.to_owned().into(), types: PhantomData }
    }
}

impl<K, T> AsRef<str> for Collection<K, T> {
    fn as_ref(&self) -> &str {
        &self.name
    }
}

impl<K, T> fmt::Debug for Collection<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Collection").field(&self.name).finish()
    }
}

impl<K, T> fmt::Debug for Records<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Records").field("prefix", &self.prefix).finish_non_exhaustive()
    }
}

pub(super) fn counter_key(name: &str) -> String {
    format!("{}#id", escaped(name))
}

/// Keeps one collection's keys from starting with another's prefix.
fn escaped(name: &str) -> String {
    name.replace('%', "%25").replace('/', "%2F")
}
