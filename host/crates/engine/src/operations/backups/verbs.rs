//! The verb that downloads a backup.

use std::time::Duration;

use axum::{
    body::Body,
    http::header::{CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_TYPE},
    response::IntoResponse,
};
use futures_util::stream;
use modhost_common::error::Result;

use crate::engine::{
    Engine,
    verb::{Input, Raw, Verb, Verbs},
};

/// An error cuts the connection and drops whatever is unsent. This pause lets out the backup's last bytes, which say
/// why it failed.
const FLUSH_BEFORE_ERROR: Duration = Duration::from_millis(250);

pub const BACKUP: Verb<0, Raw> = Verb::get("backup", "backup")
    .summary("Make a backup, without the master key.")
    .streams_bytes("application/gzip", "A tar.gz file. If the backup fails, the body is cut short");

pub(crate) fn verbs() -> Verbs {
    Verbs::new().add(BACKUP, download)
}

async fn download(engine: Engine, _: Input<0>) -> Result<Raw> {
    let parts = stream::unfold(super::stream(&engine).await?, async |mut parts| {
        let part = parts.recv().await?;
        if let Err(error) = &part {
            tracing::warn!("a backup failed: {}", error.to_string().escape_debug());
            tokio::time::sleep(FLUSH_BEFORE_ERROR).await;
        }
        Some((part, parts))
    });
    let headers = [
        (CONTENT_TYPE, "application/gzip"),
        (CONTENT_DISPOSITION, r#"attachment; filename="modhost-backup.tar.gz""#),
        (CACHE_CONTROL, "no-store"),
    ];
    Ok(Raw((headers, Body::from_stream(parts)).into_response()))
}
