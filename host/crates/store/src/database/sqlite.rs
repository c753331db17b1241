//! Connecting to a SQLite file.

use std::{fs::File, os::unix::fs::OpenOptionsExt, path::Path};

use modhost_common::error::{Code, IoContext, Result, full_disk, with_causes};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use sqlx::{AnyConnection, AnyPool, Connection, Executor, any::AnyPoolOptions};

/// `synchronous = FULL` is what makes an acknowledged write survive a power cut.
const SQLITE_SETUP: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON";

pub async fn sqlite(path: &Path) -> Result<(AnyPool, AnyPool)> {
    if !path.exists() {
        File::options().create(true).append(true).mode(0o600).open(path).cannot("make", path)?;
    }
    let url = format!("sqlite:{}", utf8_percent_encode(&path.to_string_lossy(), NON_ALPHANUMERIC));
    let pool = |connections| {
        AnyPoolOptions::new().max_connections(connections).test_before_acquire(false).after_connect(
            |connection, _| Box::pin(async { connection.execute(SQLITE_SETUP).await.map(drop) }),
        )
    };
    // A pool would retry a damaged file until it timed out, and hide the cause.
    let probe = async { AnyConnection::connect(&url).await?.execute(SQLITE_SETUP).await };
    probe.await.map_err(|error| {
        if let Some(error) = full_disk(&error) {
            return error;
        }
        Code::StoreUnavailable
            .because(format!("cannot open the store {}: {}", path.display(), with_causes(&error)))
            .fix("check the file's owner and the disk; put a damaged file back from a backup")
    })?;
    let writer = pool(1).idle_timeout(None).max_lifetime(None);
    Ok((pool(4).connect_lazy(&url)?, writer.connect_lazy(&url)?))
}
