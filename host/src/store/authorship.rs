//! Which values a mod wrote last by itself. They are its state, and no part of the operator's set-up.
//!
//! A mark is a row beside the value, so that it is copied, put back and purged with it. A query for values must
//! therefore name the kinds that it wants.

use std::collections::BTreeSet;

use modhost_protocol::{ModId, messages::ValueKind};
use sqlx::AnyConnection;

use super::{Store, ValueWrite};
use crate::error::Result;

impl Store {
    pub async fn own_keys(&self, id: &ModId, kind: ValueKind) -> Result<BTreeSet<String>> {
        let select = sqlx::query_scalar(
            "SELECT name FROM mod_values WHERE mod_id = $1 AND snapshot = -1 AND kind = $2",
        );
        let keys = select.bind(id.as_str()).bind(mark_of(kind)).fetch_all(self.readers()?).await?;
        Ok(keys.into_iter().collect())
    }
}

pub(super) async fn note(
    connection: &mut AnyConnection,
    write: &ValueWrite<'_>,
    snapshot: i64,
) -> Result<()> {
    // Only the operator's writes outlast a migration.
    let statement = sqlx::query(match write.value.is_some() && !write.outlasts_migration {
        true => {
            "INSERT INTO mod_values (mod_id, snapshot, kind, name, value) VALUES ($1, $2, $3, $4, '') \
             ON CONFLICT (mod_id, snapshot, kind, name) DO NOTHING"
        }
        false => "DELETE FROM mod_values WHERE mod_id = $1 AND snapshot = $2 AND kind = $3 AND name = $4",
    });
    let statement =
        statement.bind(write.id.as_str()).bind(snapshot).bind(mark_of(write.kind)).bind(write.key);
    statement.execute(connection).await?;
    Ok(())
}

fn mark_of(kind: ValueKind) -> &'static str {
    match kind {
        ValueKind::Setting => "own setting",
        ValueKind::Secret => "own secret",
    }
}
