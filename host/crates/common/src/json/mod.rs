//! JSON that is compared, passed on or validated.

mod exact;
mod fields;
mod schema;

pub use self::{exact::ExactJson, fields::Fields, schema::Schema};
