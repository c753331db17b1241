//! JSON that is compared, passed on or validated.

mod exact;
mod fields;
mod schema;

pub use self::{
    exact::ExactJson,
    fields::{Fields, one_line},
    schema::{Refusal, Schema, checker, fit},
};

/// A tree of this many parts takes about as much memory as the longest message.
pub const MAX_PARTS: usize = 100_000;

/// Whether a tree of this JSON would take far more memory than its text. Commas in strings count too.
pub fn has_too_many_parts(json: &[u8]) -> bool {
    json.len() > MAX_PARTS && memchr::memchr3_iter(b',', b'[', b'{', json).nth(MAX_PARTS).is_some()
}
