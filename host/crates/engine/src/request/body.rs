//! Reading request bodies within their limits.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::{Bytes, BytesMut};
use futures_util::{FutureExt, StreamExt, stream, stream::BoxStream};
use http_body_util::BodyExt;
use modhost_common::{
    config::Limits,
    error::{Code, Result},
};
use tokio::time::{Instant, timeout, timeout_at};

use crate::dispatch::BodyLimit;

/// Each byte earns its client this much more time, so a body must average 1,000 bytes a second.
const TIME_PER_BYTE: Duration = Duration::from_millis(1);
/// Cap on preallocation from an untrusted length.
const MAX_RESERVED: u64 = 4 << 20;
const DISCARD_FOR: Duration = Duration::from_secs(2);

/// A body that may be refused before it is read.
///
/// Closing a connection with bytes unread resets it, and many clients then report that instead of the answer. So
/// what is left when this is dropped is read and thrown away, for a short while.
pub struct Unread {
    body: Body,
    /// A client that falls this far behind is timed out, which frees its call permit.
    time_limit: Duration,
    /// How much of that time it has used up. Time in which nobody waited for it does not count.
    behind: Duration,
}

impl From<Body> for Unread {
    fn from(body: Body) -> Self {
        Self { body, time_limit: Duration::from_millis(Limits::default().client_ms), behind: Duration::ZERO }
    }
}

impl Unread {
    pub fn within(mut self, limits: &Limits) -> Self {
        self.time_limit = limits.client_time_limit();
        self
    }

    /// It is 0 for a body that comes in chunks.
    pub fn announced_length(&self) -> usize {
        self.body.size_hint().lower().try_into().unwrap_or(usize::MAX)
    }

    pub fn exact_length(&self) -> Option<u64> {
        self.body.size_hint().exact()
    }

    pub fn into_parts(self) -> BoxStream<'static, Result<Bytes>> {
        stream::try_unfold(self, async |mut body| Ok(body.next_part().await?.map(|part| (part, body))))
            .boxed()
    }

    /// `grow` is told of each part as it arrives, and may refuse it.
    pub async fn read(self, limit: usize, grow: impl FnMut(usize) -> Result<()>) -> Result<Bytes> {
        self.read_within(BodyLimit::of_host(limit), grow).await
    }

    pub(super) async fn read_within(
        mut self,
        limit: BodyLimit,
        mut grow: impl FnMut(usize) -> Result<()>,
    ) -> Result<Bytes> {
        limit.check(self.body.size_hint().lower())?;
        let announced = self.body.size_hint().lower().min(MAX_RESERVED) as usize;
        let mut first = Bytes::new();
        let mut joined = BytesMut::new();
        while let Some(part) = self.next_part().await? {
            limit.check((first.len() + joined.len() + part.len()) as u64)?;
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
        self.body = Body::empty();
        Ok(if joined.is_empty() { first } else { joined.freeze() })
    }

    pub async fn next_part(&mut self) -> Result<Option<Bytes>> {
        if self.body.is_end_stream() {
            return Ok(None);
        }
        let stalled = |_| {
            let limit = self.time_limit.as_millis();
            Code::RequestTimeout
                .because(format!("the body stalled or trickled for {limit} ms (limits.client_ms)"))
                .fix("send it again, at 1,000 bytes a second or more")
        };
        let broken = |error| {
            Code::InvalidArguments.because(format!("the body was cut short: {error}")).fix("send it again")
        };
        // Most bodies have come with their head, and need no timer.
        let (frame, waited) = match self.body.frame().now_or_never() {
            Some(frame) => (frame, Duration::ZERO),
            None => {
                let began = Instant::now();
                let deadline = began + self.time_limit.saturating_sub(self.behind);
                (Box::pin(timeout_at(deadline, self.body.frame())).await.map_err(stalled)?, began.elapsed())
            }
        };
        let frame = frame.transpose().map_err(broken)?;
        let part = frame.map(|frame| frame.into_data().unwrap_or_default());
        let length = part.as_ref().map_or(0, Bytes::len);
        self.behind =
            (self.behind + waited).saturating_sub(TIME_PER_BYTE * length.try_into().unwrap_or(u32::MAX));
        Ok(part)
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        if !self.body.is_end_stream()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let mut body = std::mem::take(&mut self.body);
            runtime.spawn(async move {
                timeout(DISCARD_FOR, async { while let Some(Ok(_)) = body.frame().await {} }).await
            });
        }
    }
}
