//! A migrated, temporary copy of an outdated store, on which a command runs without changing the store itself.
//!
//! The copy refuses every change of a row, and counts the refusals. A command that met none has only read, or has failed
//! before it changed anything. One that met any must run again, on the migrated store.

use std::{path::PathBuf, sync::Arc};

use modhost_common::{
    error::{Code, IoContext, Result},
    root::Root,
    util::{files, random},
};
use sqlx::{AnyPool, AssertSqlSafe, Executor};

use super::{LEVEL, migrate::migrate_to, tables::Scratch};
use crate::{Reads, Store, database::sqlite};

pub struct Preview {
    /// The pool that reads the outdated store itself.
    pub readers: AnyPool,
    folder: PathBuf,
}

/// Tells whether a change of a [frozen](Store::freeze) preview has been refused.
pub struct Frozen {
    writer: AnyPool,
    changes_before: i64,
}

impl Store {
    /// Takes a store that has just been opened. In a fleet, hosts and packages are still read from the database.
    pub async fn into_preview(self, root: &Root) -> Result<Self> {
        let folder = root.staging().join(format!("preview-{}", random::hex::<6>()));
        files::create_private_dir(&folder).cannot("make", &folder)?;
        let path = folder.join("store.db");
        let copy = async {
            if self.is_fleet() {
                Scratch::copy_of(self.begin_read().await?, &path).await?;
                return sqlite(&path).await;
            }
            self.copy_to(&path).await?;
            let (readers, writers) = sqlite(&path).await?;
            let mut transaction = writers.begin().await?;
            migrate_to(&mut transaction, LEVEL).await?;
            transaction.commit().await?;
            Ok((readers, writers))
        };
        let (readers, writers) = copy.await.map_err(|error| {
            _ = files::remove_tree(&folder);
            error.during("the store is from an earlier modhost, and the copy to read it from cannot be made")
        })?;
        let mut shared =
            Arc::into_inner(self.0).ok_or_else(|| Code::Internal.because("the store is already in use"))?;
        std::mem::replace(&mut shared.writers, writers).close().await;
        shared.preview = Some(Preview { readers: std::mem::replace(&mut shared.readers, readers), folder });
        Ok(Self(Arc::new(shared), Reads::Exact))
    }

    pub fn is_preview(&self) -> bool {
        self.0.preview.is_some()
    }

    /// Makes a preview refuse changes from here on. `None` for any other store.
    pub async fn freeze(&self) -> Result<Option<Frozen>> {
        if !self.is_preview() {
            return Ok(None);
        }
        let writer = self.0.writers.clone();
        let select =
            sqlx::query_scalar("SELECT name FROM sqlite_master WHERE type = 'table' AND name <> 'audit'");
        let tables: Vec<String> = select.fetch_all(&writer).await?;
        // A failed command's audit entry is no reason to migrate the store.
        let mut script = String::from(
            "BEGIN; CREATE TABLE refusals (one); \
             CREATE TRIGGER no_entry BEFORE INSERT ON audit BEGIN SELECT RAISE(IGNORE); END; \
             CREATE TRIGGER no_trim BEFORE DELETE ON audit BEGIN SELECT RAISE(IGNORE); END;",
        );
        for table in tables {
            for change in ["INSERT", "UPDATE", "DELETE"] {
                // The inserted row is rolled back with the statement, but `total_changes` has counted it.
                script += &format!(
                    r#"CREATE TRIGGER "no {change} on {table}" AFTER {change} ON "{table}" BEGIN
                           INSERT INTO refusals VALUES (1);
                           SELECT RAISE(ABORT, 'it must be migrated before it is changed');
                       END;"#
                );
            }
        }
        writer.execute(AssertSqlSafe(script + "COMMIT")).await?;
        Ok(Some(Frozen { changes_before: total_changes(&writer).await?, writer }))
    }
}

impl Preview {
    pub async fn close(&self) {
        self.readers.close().await;
        _ = files::remove_tree(&self.folder);
    }
}

impl Frozen {
    pub async fn has_refused_a_change(&self) -> Result<bool> {
        Ok(total_changes(&self.writer).await? != self.changes_before)
    }
}

/// The count belongs to a connection, and a SQLite store keeps its one writing connection open.
async fn total_changes(writer: &AnyPool) -> Result<i64> {
    Ok(sqlx::query_scalar("SELECT total_changes()").fetch_one(writer).await?)
}
