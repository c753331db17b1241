//! Telling a full disk from the store's other failures.

use sqlx::migrate::MigrateError;

use crate::error::{Code, Error};

/// `SQLITE_FULL`, and `SQLITE_IOERR_SHMSIZE` for the log's index that could not grow.
const SQLITE: [&str; 2] = ["13", "4874"];
const POSTGRES: &str = "53100";

pub(super) fn recognise(error: &sqlx::Error) -> Option<Error> {
    let error = match error {
        sqlx::Error::Migrate(failed) => match &**failed {
            MigrateError::Execute(cause) | MigrateError::ExecuteMigration(cause, _) => cause,
            _ => error,
        },
        _ => error,
    };
    let place = match &*error.as_database_error()?.code()? {
        POSTGRES => "the disk of the PostgreSQL server",
        code if SQLITE.contains(&code) => "the disk that holds the root",
        _ => return None,
    };
    let error = Code::StoreUnavailable.because(format!("the store cannot be written: {place} is full"));
    Some(error.fix("free some disk space, and try again; what was stored before is whole"))
}
