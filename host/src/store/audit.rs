//! The audit trail's rows.

use sqlx::{AssertSqlSafe, Row, any::AnyRow};

use super::{Store, mods::flag, storable};
use crate::error::Result;

const COLUMNS: usize = 10;
const ROWS_A_STATEMENT: usize = 50;

/// A text that does not apply is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AuditRow {
    pub is_call: bool,
    pub at_micros: i64,
    pub actor: String,
    pub action: String,
    pub agent_id: String,
    pub mod_id: String,
    pub subject: String,
    pub outcome: String,
    pub duration_micros: i64,
    pub request_id: String,
}

/// An empty text matches every row.
#[derive(Clone, Debug)]
pub struct AuditFilter {
    pub agent_id: String,
    pub mod_id: String,
    pub action: String,
    pub only_failures: bool,
    pub only_changes: bool,
    pub micros: std::ops::Range<i64>,
    pub limit: i64,
}

impl Store {
    pub async fn add_audit_rows(&self, rows: &[AuditRow]) -> Result<()> {
        let mut transaction = self.0.writers.begin().await?;
        // Two sizes only, so that both statements stay prepared.
        let (whole, rest) = rows.as_chunks::<ROWS_A_STATEMENT>();
        for rows in whole.iter().map(<[_; _]>::as_slice).chain(rest.chunks(1)) {
            let mut insert = sqlx::query(AssertSqlSafe(insertion(rows.len())));
            for row in rows {
                let texts = [
                    &row.actor,
                    &row.action,
                    &row.agent_id,
                    &row.mod_id,
                    &row.subject,
                    &row.outcome,
                    &row.request_id,
                ];
                insert = insert.bind(i64::from(row.is_call)).bind(row.at_micros).bind(row.duration_micros);
                insert = texts.into_iter().fold(insert, |insert, text| insert.bind(storable(text)));
            }
            insert.execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Keeps the newest of each kind.
    pub async fn trim_audit(&self, kept: i64) -> Result<()> {
        for is_call in [0_i64, 1] {
            let trim = sqlx::query(
                "DELETE FROM audit WHERE is_call = $1 AND at_micros <= ( \
                     SELECT at_micros FROM audit WHERE is_call = $1 ORDER BY at_micros DESC LIMIT 1 OFFSET $2)",
            );
            trim.bind(is_call).bind(kept).execute(&self.0.writers).await?;
        }
        Ok(())
    }

    /// Newest first.
    pub async fn audit_rows(&self, filter: &AuditFilter) -> Result<Vec<AuditRow>> {
        let mut rows = Vec::new();
        for is_call in 0..=i64::from(!filter.only_changes) {
            let select = sqlx::query(
                "SELECT * FROM audit WHERE is_call = $1 AND at_micros >= $2 AND at_micros < $3 \
                 AND $4 IN ('', agent_id) AND $5 IN ('', mod_id) AND $6 IN ('', action) AND outcome <> $7 \
                 ORDER BY at_micros DESC LIMIT $8",
            );
            let select = select.bind(is_call).bind(filter.micros.start).bind(filter.micros.end);
            let texts = [
                &*filter.agent_id,
                &filter.mod_id,
                &filter.action,
                if filter.only_failures { "ok" } else { "" },
            ];
            let select =
                texts.into_iter().fold(select, |select, text| select.bind(storable(text))).bind(filter.limit);
            rows.extend(
                select
                    .fetch_all(&self.0.readers)
                    .await?
                    .iter()
                    .map(from_row)
                    .collect::<sqlx::Result<Vec<_>>>()?,
            );
        }
        rows.sort_by_key(|row| std::cmp::Reverse(row.at_micros));
        rows.truncate(filter.limit.try_into().unwrap_or_default());
        Ok(rows)
    }
}

fn insertion(rows: usize) -> String {
    let values = |row: usize| {
        (1..=COLUMNS).map(|column| format!("${}", row * COLUMNS + column)).collect::<Vec<_>>().join(",")
    };
    format!(
        "INSERT INTO audit (is_call, at_micros, duration_micros, actor, action, agent_id, mod_id, subject, outcome, request_id) VALUES ({})",
        (0..rows).map(values).collect::<Vec<_>>().join("),(")
    )
}

fn from_row(row: &AnyRow) -> sqlx::Result<AuditRow> {
    Ok(AuditRow {
        is_call: flag(row, "is_call")?,
        at_micros: row.try_get("at_micros")?,
        actor: row.try_get("actor")?,
        action: row.try_get("action")?,
        agent_id: row.try_get("agent_id")?,
        mod_id: row.try_get("mod_id")?,
        subject: row.try_get("subject")?,
        outcome: row.try_get("outcome")?,
        duration_micros: row.try_get("duration_micros")?,
        request_id: row.try_get("request_id")?,
    })
}
