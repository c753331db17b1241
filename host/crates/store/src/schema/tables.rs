//! Whole tables, as a backup holds them: read at one moment, and put into an empty store in one step.

use std::path::Path;

use futures_util::{Stream, StreamExt, TryStreamExt};
use modhost_common::error::{Code, Error, Result};
use modhost_protocol::ModId;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value};
use sqlx::{
    Any, AnyConnection, AnyPool, AssertSqlSafe, Column, Connection, Executor, Row as _, Transaction,
    any::AnyRow,
};

use super::{
    LEVEL, MIGRATIONS, TABLES,
    migrate::{has_table, is_postgres, level, migrate_to},
};
use crate::Store;

/// A store that was only started, or whose mods were all purged, has rows in these. A restore replaces them.
const REPLACED: [&str; 3] = ["meta", "mods", "drop_in_problems"];
/// Batches are small because SQLite looks up each parameter of a statement by a linear search.
const BATCH_ROWS: usize = 50;
const BATCH_BYTES: usize = 4 << 20;

/// A row by column name. Each value is a string, an integer or null.
pub type Row = Map<String, Value>;

/// The store as it was at one moment.
pub struct ReadTransaction {
    transaction: Transaction<'static, Any>,
    /// How many migrations it had.
    pub level: usize,
}

/// A SQLite file in which a backup's rows are brought from their level to this version's.
pub struct Scratch {
    connection: AnyConnection,
    level: usize,
}

/// A mod's `data_version` and `restore_pending`, which together say which copy of its files is the valid one.
pub type DataState = (Option<i64>, i64);

impl Store {
    /// Begins a consistent read. A preview reads the outdated store, so that the version which wrote that can restore
    /// the backup.
    pub async fn begin_read(&self) -> Result<ReadTransaction> {
        let readers = self.0.preview.as_ref().map_or(self.readers(), |preview| Ok(&preview.readers))?;
        let mut transaction = begin_snapshot(readers).await?;
        let level = level(&mut transaction).await?;
        if level > LEVEL {
            return Err(Code::Conflict
                .because("a newer modhost has migrated the store, so this one may not know all its tables")
                .fix("make the backup with that version"));
        }
        Ok(ReadTransaction { transaction, level })
    }

    pub(crate) async fn begin_snapshot(&self) -> Result<Transaction<'static, Any>> {
        begin_snapshot(self.readers()?).await
    }

    pub async fn data_state(&self, id: &str) -> Result<Option<DataState>> {
        let select = sqlx::query("SELECT data_version, restore_pending FROM mods WHERE id = $1");
        let row = select.bind(id).fetch_optional(self.readers()?).await?;
        Ok(row.as_ref().map(data_state).transpose()?)
    }

    /// The first table that holds something which a restore must not replace.
    pub async fn occupied_table(&self) -> Result<Option<&'static str>> {
        occupied_table(&mut *self.readers()?.acquire().await?).await
    }

    /// The id of the backup that was restored last.
    pub async fn restored_from(&self) -> Result<Option<String>> {
        let select = sqlx::query_scalar("SELECT value FROM meta WHERE name = 'restored_from'");
        Ok(select.fetch_optional(self.readers()?).await?)
    }

    pub async fn has_secrets(&self) -> Result<bool> {
        let select = sqlx::query("SELECT name FROM mod_values WHERE kind = 'secret' LIMIT 1");
        Ok(select.fetch_optional(self.readers()?).await?.is_some())
    }

    /// Migrates the empty store and inserts all the rows, in one transaction. The rows include the store's identity, so
    /// the caller must open the store again afterwards.
    pub async fn fill_from(&self, scratch: &mut Scratch, backup_id: &str) -> Result<()> {
        let mut transaction = self.writers()?.begin().await?;
        if let Some(table) = occupied_table(&mut transaction).await? {
            return Err(Code::Conflict
                .because(format!("the table `{table}` was written to during the restore"))
                .fix("stop every host of this store, and restore into an empty one"));
        }
        migrate_to(&mut transaction, LEVEL).await?;
        for table in REPLACED {
            transaction.execute(AssertSqlSafe(format!("DELETE FROM {table}"))).await?;
        }
        for &table in TABLES {
            let mut rows = rows(&mut scratch.connection, table);
            let mut batch = Vec::new();
            let mut bytes = 0;
            while let Some(row) = rows.try_next().await? {
                bytes += row.values().filter_map(Value::as_str).map(str::len).sum::<usize>();
                batch.push(row);
                if batch.len() == BATCH_ROWS || bytes > BATCH_BYTES {
                    insert(&mut transaction, table, &std::mem::take(&mut batch)).await?;
                    bytes = 0;
                }
            }
            insert(&mut transaction, table, &batch).await?;
        }
        let note = sqlx::query("INSERT INTO meta (name, value) VALUES ('restored_from', $1)");
        note.bind(backup_id).execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }
}

impl ReadTransaction {
    /// Those of [`TABLES`] that a store has at its level.
    pub async fn tables(&mut self) -> Result<Vec<&'static str>> {
        existing_tables(&mut self.transaction).await
    }

    pub fn rows(&mut self, table: &'static str) -> impl Stream<Item = Result<Row>> + Unpin {
        rows(&mut self.transaction, table)
    }

    /// Each release's mod and digest.
    pub async fn releases(&mut self) -> Result<Vec<(ModId, String)>> {
        releases(&mut self.transaction).await
    }

    pub async fn data_states(&mut self) -> Result<Vec<(String, DataState)>> {
        let select = sqlx::query("SELECT id, data_version, restore_pending FROM mods");
        let mut states = Vec::new();
        for row in select.fetch_all(&mut *self.transaction).await? {
            states.push((row.try_get("id")?, data_state(&row)?));
        }
        Ok(states)
    }
}

impl Scratch {
    /// Creates the file with the tables that a store has after `level` migrations.
    pub async fn create(path: &Path, level: usize) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let path = path.to_string_lossy();
        let url = format!("sqlite:{}?mode=rwc", utf8_percent_encode(&path, NON_ALPHANUMERIC));
        let mut connection = AnyConnection::connect(&url).await?;
        connection.execute("PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF").await?;
        let mut scratch = Self { connection, level: 0 };
        scratch.migrate_to(level).await.map(|()| scratch)
    }

    /// Writes a file with a fleet's rows, migrated to this version's level.
    pub(super) async fn copy_of(mut moment: ReadTransaction, path: &Path) -> Result<()> {
        let mut scratch = Self::create(path, moment.level).await?;
        for table in moment.tables().await?.into_iter().chain(["sign_ins"]) {
            let mut batches = moment.rows(table).try_chunks(BATCH_ROWS).map_err(|failed| failed.1);
            while let Some(batch) = batches.try_next().await? {
                insert(&mut scratch.connection, table, &batch).await?;
            }
        }
        scratch.migrate_to(LEVEL).await?;
        Ok(scratch.connection.close().await?)
    }

    pub async fn add(&mut self, table: &str, rows: &[Row]) -> Result<()> {
        let columns = sqlx::query_scalar("SELECT name FROM pragma_table_info($1) ORDER BY name");
        let columns: Vec<String> = columns.bind(table).fetch_all(&mut self.connection).await?;
        let fits =
            |row: &Row| row.len() == columns.len() && columns.iter().all(|name| row.contains_key(name));
        // This is also what makes the names safe in a statement.
        if columns.is_empty() || !rows.iter().all(fits) {
            return Err(mismatched_rows(table));
        }
        for batch in rows.chunks(BATCH_ROWS) {
            insert(&mut self.connection, table, batch).await?;
        }
        Ok(())
    }

    /// Migrates the rows, and drops what was true only of the host that they came from.
    ///
    /// The store then gets an id of its own, so that it does not share the original's entry in a keyring.
    pub async fn finish(&mut self, keeps_drop_ins: bool) -> Result<()> {
        const ALWAYS: &str = "UPDATE mods SET candidate_release = NULL, trial_host = NULL, \
             folder_mark = NULL, folder_host = NULL, has_split_folders = 0; \
             DELETE FROM meta WHERE name IN ('key_home', 'operator_token', 'restored_from'); \
             UPDATE meta SET name = 'earlier id ' || value WHERE name = 'id'";
        const WITHOUT_DROP_INS: &str = "UPDATE releases SET source = 'folder' WHERE source = 'drop-in'; \
             UPDATE mods SET drop_in_release = NULL; DELETE FROM drop_in_problems";
        self.migrate_to(LEVEL).await?;
        self.connection.execute(ALWAYS).await?;
        if !keeps_drop_ins {
            self.connection.execute(WITHOUT_DROP_INS).await?;
        }
        Ok(())
    }

    /// Each release's mod and digest.
    pub async fn releases(&mut self) -> Result<Vec<(ModId, String)>> {
        releases(&mut self.connection).await
    }

    /// Records that the mod's data folder is the one with this mark.
    pub async fn pin_folder(&mut self, id: &ModId, mark: &str, host: &str) -> Result<()> {
        let update = sqlx::query("UPDATE mods SET folder_mark = $2, folder_host = $3 WHERE id = $1");
        update.bind(id.as_str()).bind(mark).bind(host).execute(&mut self.connection).await?;
        Ok(())
    }

    async fn migrate_to(&mut self, level: usize) -> Result<()> {
        for (_, sql) in MIGRATIONS.iter().copied().take(level).skip(self.level) {
            self.connection.execute(sql).await?;
        }
        self.level = level;
        Ok(())
    }
}

async fn begin_snapshot(readers: &AnyPool) -> Result<Transaction<'static, Any>> {
    let mut transaction = readers.begin().await?;
    // In SQLite, every transaction already reads from one snapshot.
    if is_postgres(&transaction) {
        transaction.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY").await?;
    }
    Ok(transaction)
}

fn data_state(row: &AnyRow) -> sqlx::Result<DataState> {
    Ok((row.try_get("data_version")?, row.try_get("restore_pending")?))
}

async fn releases(connection: &mut AnyConnection) -> Result<Vec<(ModId, String)>> {
    let select = sqlx::query_as("SELECT mod_id, digest FROM releases ORDER BY 1, 2");
    let rows: Vec<(String, String)> = select.fetch_all(connection).await?;
    // Both are checked because they become parts of a path.
    let checked =
        |(id, digest): (String, String)| id.parse().ok().zip(hex::decode(&digest).is_ok().then_some(digest));
    rows.into_iter().map(|row| checked(row).ok_or_else(|| mismatched_rows("releases"))).collect()
}

async fn occupied_table(connection: &mut AnyConnection) -> Result<Option<&'static str>> {
    // The audit trail has no key, so the backup's entries go beside those that are there.
    for table in existing_tables(connection)
        .await?
        .into_iter()
        .filter(|table| !REPLACED.contains(table) && *table != "audit")
    {
        let select = AssertSqlSafe(format!("SELECT * FROM {table} LIMIT 1"));
        if connection.fetch_optional(select).await?.is_some() {
            return Ok(Some(table));
        }
    }
    Ok(None)
}

async fn existing_tables(connection: &mut AnyConnection) -> Result<Vec<&'static str>> {
    let mut found = Vec::new();
    for &table in TABLES {
        if has_table(connection, table).await? {
            found.push(table);
        }
    }
    Ok(found)
}

fn rows<'c>(
    connection: &'c mut AnyConnection,
    table: &'static str,
) -> impl Stream<Item = Result<Row>> + Unpin + 'c {
    let cell = |row: &AnyRow, index: usize| match row.try_get::<Option<i64>, _>(index) {
        Ok(number) => Ok(Value::from(number)),
        Err(_) => row.try_get::<String, _>(index).map(Value::from),
    };
    // A table is also read just before it is migrated, and a cached statement would keep its earlier columns.
    let select = sqlx::query(AssertSqlSafe(format!("SELECT * FROM {table}"))).persistent(false);
    select.fetch(connection).map(move |row| {
        let row = row?;
        row.columns().iter().map(|column| Ok((column.name().into(), cell(&row, column.ordinal())?))).collect()
    })
}

/// The rows all have the same columns.
async fn insert(connection: &mut AnyConnection, table: &str, rows: &[Row]) -> Result<()> {
    let Some(first) = rows.first() else { return Ok(()) };
    let columns: Vec<_> = first.keys().map(String::as_str).collect();
    let mut bound = Vec::new();
    let mut tuples = Vec::new();
    for row in rows {
        let placeholders = columns.iter().map(|column| match &row[*column] {
            // A bound null would need its column's type.
            Value::Null => "NULL".into(),
            value => {
                bound.push(value);
                format!("${}", bound.len())
            }
        });
        tuples.push(format!("({})", placeholders.collect::<Vec<_>>().join(", ")));
    }
    let sql = format!("INSERT INTO {table} ({}) VALUES {}", columns.join(", "), tuples.join(", "));
    let mut statement = sqlx::query(AssertSqlSafe(sql));
    for value in bound {
        statement = match value.as_str() {
            Some(text) => statement.bind(text),
            None => statement.bind(value.as_i64().ok_or_else(|| mismatched_rows(table))?),
        };
    }
    statement.execute(connection).await?;
    Ok(())
}

fn mismatched_rows(table: &str) -> Error {
    Code::InvalidArguments
        .because(format!("the backup's rows for `{table}` do not fit a table of the store"))
        .fix("use a backup as `modhost backup` wrote it")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A browser signs in again, running hosts fill the fleet's tables, and a restore publishes the packages.
    const TRANSIENT: [&str; 7] =
        ["approvals", "sign_ins", "catalog_edition", "host_mods", "hosts", "leases", "packages"];

    #[tokio::test]
    async fn every_table_is_backed_up_or_known_to_be_transient() {
        let folder = tempfile::tempdir().unwrap();
        let mut scratch = Scratch::create(&folder.path().join("db"), LEVEL).await.unwrap();
        let select = sqlx::query_scalar("SELECT name FROM sqlite_master WHERE type = 'table'");
        let mut tables: Vec<String> = select.fetch_all(&mut scratch.connection).await.unwrap();
        let made = super::super::ON_POSTGRES.iter().flat_map(|(_, sql)| sql.split("CREATE TABLE ").skip(1));
        tables.extend(made.filter_map(|rest| rest.split(' ').next()).map(String::from));
        tables.sort_unstable();
        let mut known = [TABLES, &TRANSIENT].concat();
        known.sort_unstable();
        assert_eq!(tables, known);
    }

    #[tokio::test]
    async fn rows_of_an_earlier_level_are_migrated() {
        let folder = tempfile::tempdir().unwrap();
        let mut scratch = Scratch::create(&folder.path().join("db"), 1).await.unwrap();
        let release = serde_json::json!({"mod_id": "m", "digest": "d", "manifest": "{}", "source": "drop-in",
            "ordinal": i64::MAX, "activated": 1, "registrations": null});
        let mut release: Row = serde_json::from_value(release).unwrap();
        scratch.add("releases", std::slice::from_ref(&release)).await.unwrap();
        assert!(scratch.add("agents", &[]).await.is_err());
        scratch.finish(true).await.unwrap();
        let migrated = rows(&mut scratch.connection, "releases").try_next().await.unwrap().unwrap();
        release.insert("provenance".into(), "{}".into());
        assert!(release.iter().all(|(column, value)| migrated[column] == *value), "{migrated:?}");
    }
}
