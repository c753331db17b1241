//! JSON as a tree that loses nothing: numbers keep their digits, and objects their order.

use std::fmt;

use modhost_protocol::RawJson;
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

pub enum ExactJson<'a> {
    /// A number, `true`, `false` or `null`; or text with half of a surrogate pair in it, which Rust cannot hold.
    Literal(&'a str),
    Text(String),
    List(Vec<Self>),
    /// Entries with duplicate keys are all kept.
    Object(Vec<(String, Self)>),
}

impl<'a> ExactJson<'a> {
    pub fn of(json: &'a RawJson) -> Self {
        Self::read(json.as_str().trim())
    }

    fn read(text: &'a str) -> Self {
        let tree = match text.as_bytes().first() {
            Some(b'"') => serde_json::from_str(text).map(Self::Text),
            Some(b'[') => serde_json::from_str::<Vec<&RawValue>>(text)
                .map(|items| Self::List(items.into_iter().map(|item| Self::read(item.get())).collect())),
            Some(b'{') => serde_json::from_str(text).map(|Entries(entries)| {
                Self::Object(entries.into_iter().map(|(key, value)| (key, Self::read(value.get()))).collect())
            }),
            _ => Ok(Self::Literal(text)),
        };
        tree.unwrap_or(Self::Literal(text))
    }
}

/// Spacing, escapes and the order of keys do not count.
impl PartialEq for ExactJson<'_> {
    fn eq(&self, other: &Self) -> bool {
        fn sorted<T>(entries: &[(String, T)]) -> Vec<&(String, T)> {
            let mut sorted = Vec::from_iter(entries);
            sorted.sort_by_key(|(key, _)| key);
            sorted
        }

        match (self, other) {
            (Self::Literal(a), Self::Literal(b)) => a == b,
            (Self::Text(a), Self::Text(b)) => a == b,
            (Self::List(a), Self::List(b)) => a == b,
            (Self::Object(a), Self::Object(b)) => sorted(a) == sorted(b),
            _ => false,
        }
    }
}

struct Entries<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Entries<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Entries(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Entries<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_value_and_its_digits_count() {
        let is_same = |a: &str, b: &str| {
            let [a, b] = [a, b].map(|text| RawJson::from_slice(text.as_bytes()).unwrap());
            ExactJson::of(&a) == ExactJson::of(&b)
        };
        assert!(is_same(r#"{"a": [1, null], "b": "\u0041"}"#, r#"{"b":"A","a":[1,null]}"#));
        assert!(!is_same("[18446744073709551616]", "[18446744073709551617]"));
        assert!(!is_same(r#"{"a": null}"#, "{}") && !is_same("1", r#""1""#));
    }
}
