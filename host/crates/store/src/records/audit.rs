//! The audit trail's rows.

use std::sync::LazyLock;

use compact_str::CompactString;
use modhost_common::error::Result;
use sqlx::{
    Any, AssertSqlSafe, Row,
    any::{AnyArguments, AnyRow},
    query::Query,
};

use crate::{
    Store,
    database::columns::{flag, storable},
};

/// Rows per statement, for rows that share their columns and for the rest. There are few sizes, so that every statement
/// stays prepared.
const ALIKE: usize = 64;
const UNLIKE: [usize; 3] = [50, 7, 1];

type Insert = Query<'static, Any, AnyArguments>;

/// A text field that does not apply is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AuditRow {
    pub is_call: bool,
    pub at_micros: i64,
    pub actor: CompactString,
    pub action: CompactString,
    pub agent_id: CompactString,
    pub mod_id: CompactString,
    pub subject: CompactString,
    pub outcome: CompactString,
    pub duration_micros: i64,
    pub request_id: CompactString,
}

/// An empty text field matches every row.
#[derive(Clone, Debug)]
pub struct AuditFilter {
    pub agent_id: String,
    pub mod_id: String,
    pub action: String,
    pub subject: String,
    pub only_failures: bool,
    pub only_changes: bool,
    pub micros: std::ops::Range<i64>,
    pub limit: i64,
}

impl Store {
    pub async fn add_audit_rows(&self, rows: &[AuditRow]) -> Result<()> {
        let mut transaction = self.writers()?.begin().await?;
        // Binding is most of the cost, and calls are much alike, so what rows share is bound once.
        let mut rows: Vec<_> = rows.iter().collect();
        rows.sort_by(|a, b| a.shared().cmp(&b.shared()));
        let groups: Vec<_> = rows.chunk_by(|a, b| a.shared() == b.shared()).collect();
        let mut others = Vec::new();
        for group in groups {
            let (whole, rest) = group.as_chunks();
            for rows in whole {
                insert_alike(rows).execute(&mut *transaction).await?;
            }
            others.extend_from_slice(rest);
        }
        let mut others = others.as_slice();
        for size in UNLIKE {
            while let Some((rows, rest)) = others.split_at_checked(size) {
                insert_unlike(rows).execute(&mut *transaction).await?;
                others = rest;
            }
        }
        Ok(transaction.commit().await?)
    }

    /// Keeps the newest `kept` calls and the newest `kept` changes.
    pub async fn trim_audit(&self, kept: i64) -> Result<()> {
        for is_call in [0_i64, 1] {
            let trim = sqlx::query(
                "DELETE FROM audit WHERE is_call = $1 AND at_micros <= ( \
                     SELECT at_micros FROM audit WHERE is_call = $1 ORDER BY at_micros DESC LIMIT 1 OFFSET $2)",
            );
            trim.bind(is_call).bind(kept).execute(self.writers()?).await?;
        }
        Ok(())
    }

    /// Newest first.
    pub async fn audit_rows(&self, filter: &AuditFilter) -> Result<Vec<AuditRow>> {
        let mut rows = Vec::new();
        for is_call in 0..=i64::from(!filter.only_changes) {
            let select = sqlx::query(
                "SELECT * FROM audit WHERE is_call = $1 AND at_micros >= $2 AND at_micros < $3 \
                 AND $4 IN ('', agent_id) AND $5 IN ('', mod_id) AND $6 IN ('', action) AND $7 IN ('', subject) \
                 AND outcome <> $8 ORDER BY at_micros DESC LIMIT $9",
            );
            let select = select.bind(is_call).bind(filter.micros.start).bind(filter.micros.end);
            let texts = [
                &*filter.agent_id,
                &filter.mod_id,
                &filter.action,
                &filter.subject,
                if filter.only_failures { "ok" } else { "" },
            ];
            let select =
                texts.into_iter().fold(select, |select, text| select.bind(storable(text))).bind(filter.limit);
            rows.extend(
                select
                    .fetch_all(self.readers()?)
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

impl AuditRow {
    fn shared(&self) -> (bool, [&str; 6]) {
        (
            self.is_call,
            [&self.actor, &self.action, &self.agent_id, &self.mod_id, &self.subject, &self.outcome],
        )
    }

    fn bind_shared(&self, insert: Insert) -> Insert {
        let (is_call, texts) = self.shared();
        texts.into_iter().fold(insert.bind(i64::from(is_call)), |insert, text| insert.bind(storable(text)))
    }

    fn bind_own(&self, insert: Insert) -> Insert {
        insert.bind(self.at_micros).bind(self.duration_micros).bind(storable(&self.request_id))
    }
}

/// The seven columns that rows may share, and then the three that are each row's own.
const INSERT: &str = "INSERT INTO audit \
    (is_call, actor, action, agent_id, mod_id, subject, outcome, at_micros, duration_micros, request_id)";

fn insert_alike(rows: &[&AuditRow; ALIKE]) -> Insert {
    static SQL: LazyLock<String> = LazyLock::new(|| {
        format!(
            "{INSERT} SELECT $1, $2, $3, $4, $5, $6, $7, own.* FROM (VALUES {}) AS own",
            placeholders(8, 3, ALIKE)
        )
    });
    rows.iter().fold(rows[0].bind_shared(sqlx::query(SQL.as_str())), |insert, row| row.bind_own(insert))
}

fn insert_unlike(rows: &[&AuditRow]) -> Insert {
    let insert = sqlx::query(AssertSqlSafe(format!("{INSERT} VALUES {}", placeholders(1, 10, rows.len()))));
    rows.iter().fold(insert, |insert, row| row.bind_own(row.bind_shared(insert)))
}

/// Such as `($1,$2),($3,$4)`.
fn placeholders(first: usize, columns: usize, rows: usize) -> String {
    let placeholders: Vec<_> = (first..first + columns * rows).map(|nth| format!("${nth}")).collect();
    format!("({})", placeholders.chunks(columns).map(|row| row.join(",")).collect::<Vec<_>>().join("),("))
}

fn from_row(row: &AnyRow) -> sqlx::Result<AuditRow> {
    let text = |column| row.try_get::<String, _>(column).map(CompactString::from);
    Ok(AuditRow {
        is_call: flag(row, "is_call")?,
        at_micros: row.try_get("at_micros")?,
        actor: text("actor")?,
        action: text("action")?,
        agent_id: text("agent_id")?,
        mod_id: text("mod_id")?,
        subject: text("subject")?,
        outcome: text("outcome")?,
        duration_micros: row.try_get("duration_micros")?,
        request_id: text("request_id")?,
    })
}
