//! Reading the audit trail.

pub mod verbs;
