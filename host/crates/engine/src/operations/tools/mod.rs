//! Listing and calling tools as the operator.

pub mod verbs;
