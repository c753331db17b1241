//! The verb that reads the audit trail.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    audit::{AuditEntry, AuditQuery},
    engine::verb::{Input, NoBody, Verb, Verbs},
};

pub const READ: Verb<0, AuditTrail, NoBody, AuditQuery> = Verb::get("audit", "audit")
    .for_viewers()
    .summary("Read the audit trail.")
    .answers("The entries, newest first");

pub(crate) fn verbs() -> Verbs {
    Verbs::new().add(READ, async |engine, Input { query, .. }| {
        Ok(AuditTrail { entries: engine.audit().read(query).await? })
    })
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct AuditTrail {
    pub entries: Vec<AuditEntry>,
}
