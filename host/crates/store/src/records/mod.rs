//! Records of past events: the audit trail and crashes.

mod audit;
mod crashes;
mod declarations;

pub use self::audit::{AuditFilter, AuditRecord};
