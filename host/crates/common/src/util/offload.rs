//! Keeps costly work off the threads that serve calls.

use crate::error::Result;

/// From this size on, reading a body is costly.
pub const LARGE_BYTES: usize = 256 * 1024;

pub async fn offload_if<T: Send + 'static>(
    is_costly: bool,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    if is_costly { Ok(tokio::task::spawn_blocking(work).await?) } else { Ok(work()) }
}
