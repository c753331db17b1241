//! Named operators' tokens.

pub mod verbs;
