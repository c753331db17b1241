//! Migrates a store's tables to this version. A store's level is the number of migrations that it has had.

use std::path::Path;

use modhost_common::error::{Code, Error, Result};
use sqlx::{
    AnyConnection, AssertSqlSafe, Executor, SqlSafeStr,
    migrate::{MigrateError, Migration, MigrationType, Migrator},
};

use super::{LEVEL, MIGRATIONS, ON_POSTGRES};
use crate::Store;

/// An embedding application may run its own sqlx migrations in the same database.
const HISTORY_TABLE: &str = "modhost_migrations";
/// A store below this level was never finished by any release, and so holds nothing.
pub const FIRST_RELEASED_LEVEL: usize = 6;

impl Store {
    /// Whether an earlier version wrote it. Until it is migrated, most of the queries do not fit it.
    pub async fn is_outdated(&self) -> Result<bool> {
        Ok(level(&mut *self.readers()?.acquire().await?).await? < LEVEL)
    }

    /// Runs all the migrations that the store lacks, or none.
    pub async fn migrate(&self) -> Result<()> {
        let mut transaction = self.writers()?.begin().await?;
        migrate_to(&mut transaction, LEVEL).await?;
        Ok(transaction.commit().await?)
    }

    /// Writes a SQLite store, as it is at one moment, to a file that is missing or empty.
    pub async fn copy_to(&self, path: &Path) -> Result<()> {
        sqlx::query("VACUUM INTO $1").bind(&*path.to_string_lossy()).execute(self.readers()?).await?;
        Ok(())
    }
}

pub async fn level(connection: &mut AnyConnection) -> Result<usize> {
    if !has_table(connection, HISTORY_TABLE).await? {
        return Ok(0);
    }
    let select = sqlx::query_scalar(AssertSqlSafe(format!("SELECT COUNT(*) FROM {HISTORY_TABLE}")));
    let count: i64 = select.fetch_one(connection).await?;
    Ok(usize::try_from(count).unwrap_or_default())
}

pub(super) async fn has_table(connection: &mut AnyConnection, name: &str) -> Result<bool> {
    let select = if is_postgres(connection) {
        "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = $1"
    } else {
        "SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = $1"
    };
    Ok(sqlx::query(select).bind(name).fetch_optional(connection).await?.is_some())
}

/// The caller must have begun a transaction, so that an interrupted series of migrations is undone as a whole.
pub async fn migrate_to(transaction: &mut AnyConnection, level: usize) -> Result<()> {
    let is_postgres = is_postgres(transaction);
    if is_postgres {
        // sqlx's own lock would be given up before the commit.
        transaction
            .execute("DO $$ BEGIN PERFORM pg_advisory_xact_lock(hashtext('modhost migrations')); END $$")
            .await?;
    }
    let migration = |(version, (name, sql)): (i64, (&'static str, &'static str))| {
        let more = ON_POSTGRES.iter().find(|(of, _)| is_postgres && *of == name).map_or("", |(_, more)| more);
        let sql = AssertSqlSafe([sql, more].concat());
        Migration::new(version, name.into(), MigrationType::Simple, sql.into_sql_str(), false)
    };
    let mut migrator =
        Migrator::with_migrations((1..).zip(MIGRATIONS.iter().copied()).take(level).map(migration).collect());
    migrator.dangerous_set_table_name(HISTORY_TABLE);
    migrator.set_locking(false);
    // `run` would make this future lose `Send`.
    migrator.run_direct(None, transaction, false).await.map_err(|error| match error {
        MigrateError::VersionMissing(_) => Code::StoreUnavailable
            .because("the store was written by a newer modhost, and is left untouched")
            .fix("run that version or a later one, or go back to the copy that it kept in the root's store-copies/"),
        other => Error::from(sqlx::Error::from(other)).during("cannot prepare the store"),
    })
}

pub(super) fn is_postgres(connection: &AnyConnection) -> bool {
    connection.backend_name() == "PostgreSQL"
}
