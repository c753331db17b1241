//! Commits a group of one mod's transactions with one write to the disk. Each commits only if what it read is unchanged.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use async_trait::async_trait;
use modhost_common::error::{Code, Error, Result};
use modhost_protocol::ModId;
use sqlx::{AnyConnection, AssertSqlSafe, Connection};

use super::{Name, NameRange, Version};
use crate::{
    Store,
    database::columns::{count, now},
};

/// What a row takes beside its name and value.
const ROW_BYTES: usize = 64;
/// SQLite looks up each parameter of a statement by a linear search.
const ROWS_PER_STATEMENT: usize = 32;
const STATEMENT_BYTES: usize = 1024;
const SWEPT_AT_ONCE: i64 = 1000;
const LONGEST_RESERVATION: Duration = Duration::from_secs(60);
const RESERVATION_POLL: Duration = Duration::from_millis(2);

/// What a transaction has read and wants written. An empty one removes expired keys.
#[derive(Default)]
pub struct Commit {
    pub reads: HashMap<Name, Option<Version>>,
    pub ranges: Vec<RangeRead>,
    /// `None` deletes.
    pub writes: BTreeMap<Name, Option<Put>>,
    pub effects: Vec<Box<dyn Effect>>,
    /// Asked while the mod's commits are locked. An error fails it.
    pub condition: Option<Box<dyn Fn() -> Result<()> + Send + Sync>>,
    /// If it meets a conflict, other hosts commit nothing for this long, or until this host's next commit that has one.
    pub reservation: Option<Duration>,
}

pub struct Put {
    pub value: String,
    pub ttl: Option<Duration>,
}

/// Versions only rise, so the range is unchanged if it has as many entries and the same newest.
pub struct RangeRead {
    pub range: NameRange,
    pub entries: usize,
    pub newest: Version,
}

/// A write to another table, which commits with the transaction.
#[async_trait]
pub trait Effect: Send + Sync {
    async fn apply(&mut self, connection: &mut AnyConnection) -> Result<()>;

    fn committed(&self);
}

#[derive(Clone, Debug)]
pub enum Outcome {
    Committed,
    /// What it read at this name, or in the range that starts there, has changed.
    Conflict(Name),
    Failed(Error),
}

/// Of the mod's keys, and of its kept answers.
type Usage = [i64; 2];

struct Group<'a> {
    id: &'a ModId,
    now: i64,
    quota: i64,
    version: Version,
    bytes: Usage,
    /// Of the names that the group reads or writes, those that have a row, with the group's writes so far.
    rows: HashMap<Name, Row>,
    unwritten: BTreeMap<Name, Option<(Row, String)>>,
    has_changed: bool,
}

#[derive(Clone, Copy)]
struct Row {
    version: Version,
    size: i64,
    expires: Option<i64>,
}

impl Commit {
    pub fn is_empty(&self) -> bool {
        self.reads.is_empty() && self.ranges.is_empty() && self.writes.is_empty() && self.effects.is_empty()
    }

    /// About how long it keeps the store busy, in bytes that could be written in that time.
    pub fn weight(&self) -> usize {
        let rows = self.reads.len()
            + self.writes.len()
            + self.ranges.iter().map(|range| range.entries).sum::<usize>();
        self.bytes_written()
            + ROW_BYTES * rows
            + STATEMENT_BYTES * (self.ranges.len() + 5 * self.effects.len())
    }

    fn bytes_written(&self) -> usize {
        self.writes.iter().map(|(name, put)| size_of(name, put.as_ref()).max(ROW_BYTES)).sum()
    }
}

impl Store {
    /// Takes the commits in order, and returns the outcome of each once all are on disk.
    pub async fn commit_group(&self, id: &ModId, commits: &mut [Commit], quota: u64) -> Vec<Outcome> {
        let outcomes = async {
            let (transaction, outcomes, has_changed) =
                self.unless_outage(self.apply_group(id, commits, quota)).await?;
            if !has_changed {
                _ = self.unless_outage(async { Ok(transaction.rollback().await?) }).await;
                return Ok(outcomes);
            }
            self.unless_outage(async { Ok(transaction.commit().await?) })
                .await
                .map_err(|error| self.of_commit(error))?;
            Ok(outcomes)
        };
        let outcomes: Vec<_> =
            outcomes.await.unwrap_or_else(|error| vec![Outcome::Failed(error); commits.len()]);
        let committed =
            commits.iter().zip(&outcomes).filter(|(_, outcome)| matches!(outcome, Outcome::Committed));
        committed.flat_map(|(commit, _)| &commit.effects).for_each(|effect| effect.committed());
        outcomes
    }

    async fn apply_group(
        &self,
        id: &ModId,
        commits: &mut [Commit],
        quota: u64,
    ) -> Result<(sqlx::Transaction<'static, sqlx::Any>, Vec<Outcome>, bool)> {
        let (mut transaction, version, bytes) = self.lock_head(id).await?;
        let (rows, unwritten) = Default::default();
        let mut group = Group {
            id,
            now: now(),
            quota: count(quota),
            version,
            bytes,
            rows,
            unwritten,
            has_changed: false,
        };
        let incoming = count(commits.iter().map(Commit::bytes_written).sum::<usize>());
        if commits.iter().any(Commit::is_empty) || bytes.iter().any(|bytes| bytes + incoming > group.quota) {
            group.sweep(&mut transaction).await?;
        }
        group.load(&mut transaction, commits).await?;
        let mut outcomes = Vec::new();
        for commit in commits.iter_mut() {
            outcomes.push(group.take(&mut transaction, commit).await?);
        }
        group.flush(&mut transaction).await?;
        let reservations = commits.iter().zip(&outcomes).filter_map(|(commit, outcome)| {
            commit
                .reservation
                .map(|length| if matches!(outcome, Outcome::Conflict(_)) { length } else { Duration::ZERO })
        });
        if let Some((length, host)) = reservations.max().zip(self.coordination().host_id()) {
            let reserve = sqlx::query(
                "UPDATE storage_heads SET reserved_for = $2, reserved_until_micros = $3 WHERE mod_id = $1",
            );
            let until = group.now + count(length.min(LONGEST_RESERVATION).as_micros());
            reserve.bind(id.as_str()).bind(host).bind(until).execute(&mut *transaction).await?;
            group.has_changed = true;
        }
        if group.has_changed {
            let update = sqlx::query(
                "UPDATE storage_heads SET version = $2, bytes = $3, answer_bytes = $4 WHERE mod_id = $1",
            );
            update
                .bind(id.as_str())
                .bind(group.version)
                .bind(group.bytes[0])
                .bind(group.bytes[1])
                .execute(&mut *transaction)
                .await?;
        }
        Ok((transaction, outcomes, group.has_changed))
    }

    /// Returns the last version and the bytes, once no other host has a reservation.
    async fn lock_head(&self, id: &ModId) -> Result<(sqlx::Transaction<'static, sqlx::Any>, Version, Usage)> {
        // The other host's clock may be ahead.
        let give_up_at = now() + count(LONGEST_RESERVATION.as_micros());
        loop {
            let mut transaction = self.writers()?.begin().await?;
            let lock = sqlx::query_as(
                "INSERT INTO storage_heads (mod_id) VALUES ($1) ON CONFLICT (mod_id) DO UPDATE SET version = storage_heads.version \
                 RETURNING version, bytes, answer_bytes, reserved_for, reserved_until_micros",
            );
            let (version, bytes, answer_bytes, host, until): (Version, i64, i64, String, i64) =
                lock.bind(id.as_str()).fetch_one(&mut *transaction).await?;
            if self.coordination().host_id().is_none_or(|own| own == host) || until.min(give_up_at) <= now() {
                return Ok((transaction, version, [bytes, answer_bytes]));
            }
            transaction.rollback().await?;
            tokio::time::sleep(RESERVATION_POLL).await;
        }
    }

    /// PostgreSQL may have committed, though its answer is lost.
    fn of_commit(&self, error: Error) -> Error {
        if !self.is_fleet() {
            return error;
        }
        Code::OutcomeUnknown
            .because(format!(
                "the database was lost during the commit, so it may or may not have taken effect: {}",
                error.message
            ))
            .fix("check whether it did, or send it again under the same Idempotency-Key")
    }
}

impl Group<'_> {
    async fn sweep(&mut self, connection: &mut AnyConnection) -> Result<()> {
        let delete = sqlx::query_as(
            "DELETE FROM storage WHERE mod_id = $1 AND snapshot = -1 AND name IN ( \
                 SELECT name FROM storage WHERE snapshot = -1 AND mod_id = $1 AND expires_micros <= $2 \
                 ORDER BY expires_micros LIMIT $3) RETURNING name, size",
        );
        let sizes: Vec<(String, i64)> =
            delete.bind(self.id.as_str()).bind(self.now).bind(SWEPT_AT_ONCE).fetch_all(connection).await?;
        self.has_changed |= !sizes.is_empty();
        sizes.into_iter().for_each(|(name, size)| self.bytes[Name(name).quota_index()] -= size);
        Ok(())
    }

    async fn load(&mut self, connection: &mut AnyConnection, commits: &[Commit]) -> Result<()> {
        let mut names =
            Vec::from_iter(commits.iter().flat_map(|commit| commit.reads.keys().chain(commit.writes.keys())));
        names.sort_unstable();
        names.dedup();
        for names in names.chunks(ROWS_PER_STATEMENT) {
            let sql = format!(
                "SELECT name, version, size, expires_micros FROM storage WHERE {}",
                named(names.len())
            );
            let mut select = sqlx::query_as(AssertSqlSafe(sql)).bind(self.id.as_str());
            for name in names {
                select = select.bind(name.as_str());
            }
            for (name, version, size, expires) in select.fetch_all(&mut *connection).await? {
                self.rows.insert(Name(name), Row { version, size, expires });
            }
        }
        Ok(())
    }

    async fn take(&mut self, connection: &mut AnyConnection, commit: &mut Commit) -> Result<Outcome> {
        if let Some(name) = self.first_change(connection, commit).await? {
            return Ok(Outcome::Conflict(name));
        }
        if let Some(Err(error)) = commit.condition.as_ref().map(|holds| holds()) {
            return Ok(Outcome::Failed(error));
        }
        let mut bytes = self.bytes;
        for (name, put) in &commit.writes {
            bytes[name.quota_index()] +=
                count(size_of(name, put.as_ref())) - self.rows.get(name).map_or(0, |row| row.size);
        }
        if let Some(full) = (0..2).find(|&index| bytes[index] > self.bytes[index].max(self.quota)) {
            let (what, fix) = [
                ("its storage", "delete keys"),
                ("the answers that are kept for repeats", "wait for them to expire"),
            ][full];
            let why = format!(
                "`{}` is at its limit of {} bytes for {what} (limits.storage_bytes)",
                self.id, self.quota
            );
            return Ok(Outcome::Failed(
                Code::TooLarge.because(why).fix(format!("{fix}, or raise the limit")),
            ));
        }
        if !commit.effects.is_empty() {
            let mut savepoint = connection.begin().await?;
            for effect in &mut commit.effects {
                if let Err(error) = effect.apply(&mut savepoint).await {
                    savepoint.rollback().await?;
                    return Ok(Outcome::Failed(error));
                }
            }
            savepoint.commit().await?;
        }
        self.has_changed |= !commit.writes.is_empty() || !commit.effects.is_empty();
        self.version += 1;
        self.bytes = bytes;
        for (name, put) in std::mem::take(&mut commit.writes) {
            let size = count(size_of(&name, put.as_ref()));
            let written = put.map(|Put { value, ttl }| {
                let expires = ttl.map(|ttl| self.now.saturating_add(count(ttl.as_micros())));
                (Row { version: self.version, size, expires }, value)
            });
            match &written {
                Some((row, _)) => self.rows.insert(name.clone(), *row),
                None => self.rows.remove(&name),
            };
            self.unwritten.insert(name, written);
        }
        Ok(Outcome::Committed)
    }

    async fn first_change(
        &mut self,
        connection: &mut AnyConnection,
        commit: &Commit,
    ) -> Result<Option<Name>> {
        let is_live = |row: &&Row| row.expires.is_none_or(|expires| expires > self.now);
        let changed = commit
            .reads
            .iter()
            .filter(|(name, seen)| self.rows.get(name).filter(is_live).map(|row| row.version) != **seen);
        // The least, so that transactions with the same reads queue at the same name.
        if let Some(name) = changed.map(|(name, _)| name).min() {
            return Ok(Some(name.clone()));
        }
        for RangeRead { range, entries, newest } in &commit.ranges {
            self.flush(connection).await?;
            let select = sqlx::query_as(
                "SELECT COUNT(*), COALESCE(MAX(version), 0) FROM storage \
                 WHERE mod_id = $1 AND snapshot = -1 AND name >= $2 AND name < $3 AND COALESCE(expires_micros > $4, TRUE)",
            );
            let select = select.bind(self.id.as_str()).bind(range.start.as_str()).bind(range.end.as_str());
            let found: (i64, Version) = select.bind(self.now).fetch_one(&mut *connection).await?;
            if found != (count(*entries), *newest) {
                return Ok(Some(range.start.clone()));
            }
        }
        Ok(None)
    }

    async fn flush(&mut self, connection: &mut AnyConnection) -> Result<()> {
        let (mut puts, mut deletions) = (Vec::new(), Vec::new());
        for (name, written) in std::mem::take(&mut self.unwritten) {
            match written {
                Some((row, value)) => puts.push((name, row, value)),
                None => deletions.push(name),
            }
        }
        for names in deletions.chunks(ROWS_PER_STATEMENT) {
            let sql = format!("DELETE FROM storage WHERE {}", named(names.len()));
            let delete = sqlx::query(AssertSqlSafe(sql)).bind(self.id.as_str());
            names
                .iter()
                .fold(delete, |delete, name| delete.bind(name.as_str()))
                .execute(&mut *connection)
                .await?;
        }
        for puts in puts.chunks(ROWS_PER_STATEMENT) {
            let tuples = Vec::from_iter(
                (0..puts.len()).map(|index| format!("($1, -1, {})", parameters(2 + 5 * index, 5))),
            );
            let sql = format!(
                "INSERT INTO storage (mod_id, snapshot, name, version, size, expires_micros, value) VALUES {} \
                 ON CONFLICT (mod_id, snapshot, name) DO UPDATE SET version = excluded.version, size = excluded.size, \
                 expires_micros = excluded.expires_micros, value = excluded.value",
                tuples.join(", ")
            );
            let mut upsert = sqlx::query(AssertSqlSafe(sql)).bind(self.id.as_str());
            for (name, row, value) in puts {
                upsert = upsert
                    .bind(name.as_str())
                    .bind(row.version)
                    .bind(row.size)
                    .bind(row.expires)
                    .bind(value.as_str());
            }
            upsert.execute(&mut *connection).await?;
        }
        Ok(())
    }
}

fn size_of(name: &Name, put: Option<&Put>) -> usize {
    put.map_or(0, |put| ROW_BYTES + name.0.len() + put.value.len())
}

/// The condition for a mod's rows of so many names.
fn named(names: usize) -> String {
    format!("mod_id = $1 AND snapshot = -1 AND name IN ({})", parameters(2, names))
}

fn parameters(first: usize, count: usize) -> String {
    Vec::from_iter((first..first + count).map(|number| format!("${number}"))).join(", ")
}
