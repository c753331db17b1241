//! The audit trail's rows. Calls that are written together and are alike share a row, so that a busy host writes few.

use std::{cmp::Reverse, ops::Range};

use compact_str::CompactString;
use futures_util::TryStreamExt;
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

const MAX_ENTRIES_IN_ROW: usize = 256;
/// A row's entries are all of one period this long, which bounds the search for the rows that a time falls into.
const ROW_PERIOD_MICROS: i64 = 1_000_000;
/// Rows per statement. There are few sizes, so that every statement stays prepared.
const STATEMENT_ROWS: [usize; 3] = [32, 6, 1];
const COLUMNS: [&str; 13] = [
    "is_call",
    "actor",
    "action",
    "agent_id",
    "mod_id",
    "subject",
    "outcome",
    "at_micros",
    "duration_micros",
    "request_id",
    "entries",
    "span_micros",
    "earlier",
];

type Statement = Query<'static, Any, AnyArguments>;

/// One entry of the trail. A text field that does not apply is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AuditRecord {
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
    pub micros: Range<i64>,
    pub limit: i64,
}

impl Store {
    /// `entries` are in the order of their times. `kept` is as for [`Store::trim_audit`].
    pub async fn add_audit_records(&self, entries: &[AuditRecord], kept: usize) -> Result<()> {
        let mut entries = Vec::from_iter(entries);
        entries.sort_by(|a, b| a.shared().cmp(&b.shared()));
        // Trimming deletes whole rows, so each holds only a small part of what is kept.
        let most = (kept / 100).clamp(1, MAX_ENTRIES_IN_ROW);
        let period = |entry: &AuditRecord| entry.at_micros / ROW_PERIOD_MICROS;
        let alike = entries.chunk_by(|a, b| a.is_call && period(a) == period(b) && a.shared() == b.shared());
        let rows = Vec::from_iter(alike.flat_map(|alike| alike.chunks(most)));
        let mut transaction = self.writers()?.begin().await?;
        let mut unwritten = rows.as_slice();
        for size in STATEMENT_ROWS {
            while let Some((rows, rest)) = unwritten.split_at_checked(size) {
                insert(rows).execute(&mut *transaction).await?;
                unwritten = rest;
            }
        }
        Ok(transaction.commit().await?)
    }

    /// Keeps the newest `kept` calls and the newest `kept` changes, and the older calls that share their rows.
    pub async fn trim_audit(&self, kept: i64) -> Result<()> {
        for is_call in [0_i64, 1] {
            // A row's earlier entries may be older than other rows, so rows are counted in the order of their oldest.
            let trim = sqlx::query(
                "DELETE FROM audit WHERE is_call = $1 AND ($2 = 0 OR at_micros < ( \
                     SELECT MAX(oldest) FROM ( \
                         SELECT at_micros - span_micros AS oldest, \
                             SUM(entries) OVER (ORDER BY at_micros - span_micros DESC) AS newer \
                         FROM audit WHERE is_call = $1) AS counted \
                     WHERE newer >= $2))",
            );
            trim.bind(is_call).bind(kept).execute(self.writers()?).await?;
        }
        Ok(())
    }

    /// Newest first.
    pub async fn audit_records(&self, filter: &AuditFilter) -> Result<Vec<AuditRecord>> {
        let limit = filter.limit.try_into().unwrap_or_default();
        let Range { start, end } = filter.micros;
        // Rows that end in the range, and then those that only begin in it.
        let searches = [(start..end, filter.limit), (end..end.saturating_add(ROW_PERIOD_MICROS), i64::MAX)];
        let mut found = Vec::<AuditRecord>::new();
        for is_call in 0..=i64::from(!filter.only_changes) {
            for (ends, most_rows) in &searches {
                let mut rows = filter.select(is_call, ends, *most_rows).fetch(self.readers()?);
                while let Some(row) = rows.try_next().await? {
                    let newest = from_row(&row)?;
                    let entries = earlier_entries(&row, &newest)?.into_iter().chain([newest]);
                    found.extend(entries.filter(|entry| filter.micros.contains(&entry.at_micros)));
                    if found.len() > 2 * limit {
                        keep_newest(&mut found, limit);
                    }
                }
            }
        }
        keep_newest(&mut found, limit);
        Ok(found)
    }
}

impl AuditFilter {
    /// The matching rows whose newest entry is in `ends`, and whose oldest is not too new.
    fn select(&self, is_call: i64, ends: &Range<i64>, most_rows: i64) -> Statement {
        let select = sqlx::query(
            "SELECT * FROM audit WHERE is_call = $1 AND at_micros >= $2 AND at_micros < $3 \
             AND at_micros - span_micros < $4 AND $5 IN ('', agent_id) AND $6 IN ('', mod_id) \
             AND $7 IN ('', action) AND $8 IN ('', subject) AND outcome <> $9 ORDER BY at_micros DESC LIMIT $10",
        );
        let select = select.bind(is_call).bind(ends.start).bind(ends.end).bind(self.micros.end);
        let unwanted = if self.only_failures { "ok" } else { "" };
        let texts = [&*self.agent_id, &self.mod_id, &self.action, &self.subject, unwanted];
        texts.into_iter().fold(select, |select, text| select.bind(storable(text))).bind(most_rows)
    }
}

fn keep_newest(entries: &mut Vec<AuditRecord>, limit: usize) {
    entries.sort_by_key(|entry| Reverse(entry.at_micros));
    entries.truncate(limit);
}

impl AuditRecord {
    fn shared(&self) -> (bool, [&str; 6]) {
        (
            self.is_call,
            [&self.actor, &self.action, &self.agent_id, &self.mod_id, &self.subject, &self.outcome],
        )
    }
}

fn insert(rows: &[&[&AuditRecord]]) -> Statement {
    let placeholders = Vec::from_iter((1..=COLUMNS.len() * rows.len()).map(|nth| format!("${nth}")));
    let values = Vec::from_iter(placeholders.chunks(COLUMNS.len()).map(|row| row.join(","))).join("),(");
    let insert =
        sqlx::query(AssertSqlSafe(format!("INSERT INTO audit ({}) VALUES ({values})", COLUMNS.join(","))));
    rows.iter().filter_map(|entries| entries.split_last()).fold(insert, |insert, (newest, earlier)| {
        let (is_call, texts) = newest.shared();
        let span = earlier.first().map_or(0, |oldest| newest.at_micros - oldest.at_micros);
        let earlier = Vec::from_iter(
            earlier.iter().map(|entry| (entry.at_micros, entry.duration_micros, &*entry.request_id)),
        );
        texts
            .into_iter()
            .fold(insert.bind(i64::from(is_call)), |insert, text| insert.bind(storable(text)))
            .bind(newest.at_micros)
            .bind(newest.duration_micros)
            .bind(storable(&newest.request_id))
            .bind(earlier.len() as i64 + 1)
            .bind(span)
            .bind(serde_json::to_string(&earlier).unwrap_or_default())
    })
}

fn earlier_entries(row: &AnyRow, newest: &AuditRecord) -> sqlx::Result<Vec<AuditRecord>> {
    let earlier: Vec<(i64, i64, String)> =
        serde_json::from_str(&row.try_get::<String, _>("earlier")?).map_err(sqlx::Error::decode)?;
    let entry = |(at_micros, duration_micros, request_id): (_, _, String)| AuditRecord {
        at_micros,
        duration_micros,
        request_id: request_id.into(),
        ..newest.clone()
    };
    Ok(earlier.into_iter().map(entry).collect())
}

fn from_row(row: &AnyRow) -> sqlx::Result<AuditRecord> {
    let text = |column| row.try_get::<String, _>(column).map(CompactString::from);
    Ok(AuditRecord {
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
