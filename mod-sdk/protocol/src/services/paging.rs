use serde::{Deserialize, Serialize};

const DEFAULT_LIMIT: u32 = 50;
const MAX_LIMIT: u32 = 100;

/// A part of a list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Page<T> {
    /// What is on this page.
    pub items: Vec<T>,
    /// Where the next one starts, if there is one.
    pub next_cursor: Option<String>,
}

/// Which page of a list to get. The default is the first, of 50.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Paging {
    /// How many at most. A page never holds more than 100.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<u32>,
    /// The last page's `next_cursor`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<String>,
}

impl<T> Page<T> {
    /// How to get the next page, if there is one.
    pub fn next_page(&self) -> Option<Paging> {
        self.next_cursor.as_deref().map(Paging::after)
    }

    #[doc(hidden)]
    pub fn new(next_cursor: Option<String>, items: Vec<T>) -> Self {
        Self { items, next_cursor }
    }

    /// Of up to `size` items, and one more if the list goes on.
    #[doc(hidden)]
    pub fn cut(mut items: Vec<T>, size: usize, cursor_of: impl FnOnce(&T) -> String) -> Self {
        let has_more = items.len() > size;
        items.truncate(size);
        Self { next_cursor: items.last().filter(|_| has_more).map(cursor_of), items }
    }

    /// The same page, of other items.
    pub fn map<U>(self, convert: impl FnMut(T) -> U) -> Page<U> {
        Page { items: self.items.into_iter().map(convert).collect(), next_cursor: self.next_cursor }
    }
}

impl Paging {
    /// The page that starts at this cursor.
    pub fn after(cursor: impl Into<String>) -> Self {
        Self { limit: None, cursor: Some(cursor.into()) }
    }

    /// With at most this many items.
    #[must_use]
    pub fn limit(self, limit: u32) -> Self {
        Self { limit: Some(limit), ..self }
    }

    #[doc(hidden)]
    pub fn size(&self) -> usize {
        self.limit.unwrap_or(DEFAULT_LIMIT).clamp(1, MAX_LIMIT) as usize
    }
}
