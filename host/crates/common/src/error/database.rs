//! Converts the database's errors into the host's.

use sqlx::migrate::MigrateError;

use super::{Error, code::Code, with_causes};

/// `SQLITE_FULL`, and `SQLITE_IOERR_SHMSIZE`, which means that the write-ahead log's index could not grow.
const SQLITE_DISK_FULL: [&str; 2] = ["13", "4874"];
const POSTGRES_DISK_FULL: &str = "53100";
/// PostgreSQL's code `connection_failure`.
pub const CONNECTION_FAILURE: &str = "08006";

pub fn full_disk(error: &sqlx::Error) -> Option<Error> {
    let error = match error {
        sqlx::Error::Migrate(failed) => match &**failed {
            MigrateError::Execute(cause) | MigrateError::ExecuteMigration(cause, _) => cause,
            _ => error,
        },
        _ => error,
    };
    let place = match &*error.as_database_error()?.code()? {
        POSTGRES_DISK_FULL => "the disk of the PostgreSQL server",
        code if SQLITE_DISK_FULL.contains(&code) => "the disk that holds the root",
        _ => return None,
    };
    let error = Code::StoreUnavailable.because(format!("the store cannot be written: {place} is full"));
    Some(error.fix("free some disk space, and try again; what was stored before is whole"))
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        if is_outage(&error) {
            return Self::database_unavailable(&explain(&error));
        }
        if let Some(error) = full_disk(&error) {
            return error;
        }
        Code::StoreUnavailable
            .because(format!("the store failed: {}", explain(&error)))
            .fix("check the disk, or the database server, and try again")
    }
}

/// The error's message, without the line number in PostgreSQL's source, which a user would take for a line of the
/// configuration.
pub fn explain(error: &sqlx::Error) -> String {
    error.as_database_error().map_or_else(|| with_causes(error), |error| error.message().into())
}

/// Whether PostgreSQL could not be reached, or is stopping or starting.
fn is_outage(error: &sqlx::Error) -> bool {
    match error {
        sqlx::Error::Io(_) => true,
        sqlx::Error::Database(error) => {
            error.code().is_some_and(|code| code.starts_with("57P") || code == CONNECTION_FAILURE)
        }
        _ => false,
    }
}
