//! Downloading a backup.

use std::time::Duration;

use axum::{
    body::Body,
    extract::State,
    http::header::{CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_TYPE},
    response::IntoResponse,
};
use futures_util::stream;

use crate::{error::Result, http::App};

/// An error cuts the connection, with whatever is still unsent. The backup's last bytes say why it failed.
const TIME_TO_SEND_THE_CAUSE: Duration = Duration::from_millis(250);

/// Make a backup, without the master key.
#[utoipa::path(get, path = "/api/v1/backup",
    responses((status = OK, description = "A tar.gz file. If the backup fails, the body is cut short",
        content_type = "application/gzip")))]
pub async fn backup(State(app): State<App>) -> Result<impl IntoResponse> {
    let parts = stream::unfold(app.operator.backup().await?, async |mut parts| {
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
    Ok((headers, Body::from_stream(parts)))
}
