//! Reading request bodies within their limits.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use tokio::time::timeout;

use crate::error::{Code, Result};

/// A client that stalls for this long gives up its place among the mod's calls.
const STALL: Duration = Duration::from_secs(30);
/// The most that is set aside on the client's word alone.
const MAX_RESERVED: u64 = 4 << 20;
const DISCARD_FOR: Duration = Duration::from_secs(2);

/// A body that may be refused before it is read.
///
/// Closing a connection with bytes unread resets it, and many clients then report that instead of the answer. So
/// what is left when this is dropped is read and thrown away, for a short while.
pub(super) struct Unread(Body);

impl From<Body> for Unread {
    fn from(body: Body) -> Self {
        Self(body)
    }
}

impl Unread {
    /// `grow` is told of each part as it arrives, and may refuse it.
    pub async fn read(mut self, limit: usize, mut grow: impl FnMut(usize) -> Result<()>) -> Result<Bytes> {
        let too_large = || {
            Code::TooLarge
                .because(format!("the body is larger than the limit of {limit} bytes (limits.body_bytes)"))
                .fix("send less")
        };
        if self.0.size_hint().lower() > limit as u64 {
            return Err(too_large());
        }
        let announced = self.0.size_hint().lower().min(MAX_RESERVED) as usize;
        let (mut first, mut joined) = (Bytes::new(), BytesMut::new());
        while let Some(part) = self.next_part().await? {
            if first.len() + joined.len() + part.len() > limit {
                return Err(too_large());
            }
            grow(part.len())?;
            // Most bodies come in one part, which is then not copied.
            if first.is_empty() && joined.is_empty() {
                first = part;
            } else {
                joined.reserve(announced.saturating_sub(joined.len()));
                joined.extend_from_slice(&std::mem::take(&mut first));
                joined.extend_from_slice(&part);
            }
        }
        self.0 = Body::empty();
        Ok(if joined.is_empty() { first } else { joined.freeze() })
    }

    pub async fn next_part(&mut self) -> Result<Option<Bytes>> {
        if self.0.is_end_stream() {
            return Ok(None);
        }
        let stalled =
            |_| Code::RequestTimeout.because(format!("no more of the body came for {} s", STALL.as_secs()));
        let broken = |error| {
            Code::InvalidArguments.because(format!("the body was cut short: {error}")).fix("send it again")
        };
        let frame = timeout(STALL, self.0.frame()).await.map_err(stalled)?.transpose().map_err(broken)?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        if !self.0.is_end_stream()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let mut body = std::mem::take(&mut self.0);
            runtime.spawn(async move {
                timeout(DISCARD_FOR, async { while let Some(Ok(_)) = body.frame().await {} }).await
            });
        }
    }
}
