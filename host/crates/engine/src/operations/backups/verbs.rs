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
            tokio::time::sleep(TIME_TO_SEND_THE_CAUSE).await;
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

/// An error cuts the connection, with whatever is still unsent. The backup's last bytes say why it failed.
const TIME_TO_SEND_THE_CAUSE: Duration = Duration::from_millis(250);
