//! A request's body that is read a part at a time.

mod multipart;

use std::{
    fmt,
    future::poll_fn,
    path::Path,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Bytes, BytesMut};
use futures_util::{FutureExt, future::BoxFuture};
use http_body::{Frame, SizeHint};
use modhost_protocol::{
    contract::method,
    messages::{Chunk, ErrorData, ReadStream},
    peer::{CallError, Peer},
};
pub use multipart::{Field, Multipart};
use tokio::io::AsyncWriteExt;

use crate::{
    Argument, Error, Result, arguments,
    handler::{Needs, Sources},
};

/// The request's body, of any size, as it arrives. The client sends no faster than the handler reads.
///
/// The route's limit is the host's, unless [`Route::max_body_bytes`](crate::Route::max_body_bytes) gives it another. Its
/// deadline counts from the last part that was read. A body that breaks off is an error, and never an end. In a
/// handler that takes a [`Tx`](crate::Tx), the host holds the body whole, since the call may run again.
///
/// ```
/// use mod_sdk::{Host, Mod, Result, Route, Upload, testing::TestHost};
///
/// async fn store(host: Host, upload: Upload) -> Result<u64> {
///     upload.save(host.data_dir().join("video.mp4")).await
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
/// let host = TestHost::start(Mod::new().register(Route::put("/video", store).max_body_bytes(1 << 30))).await?;
/// assert_eq!(host.request("PUT", "/video").body("video/mp4", vec![0; 5]).await?.json::<u64>()?, 5);
/// # Ok(()) }
/// ```
pub struct Upload {
    /// What came with the call.
    first: Bytes,
    /// Set while the host has more.
    source: Option<(Peer, u64)>,
    reading: Option<BoxFuture<'static, Result<Chunk>>>,
    /// The bytes still to come from the host, if that is known.
    left: Option<u64>,
}

impl Upload {
    /// The next part, or `None` once the whole body has come.
    pub async fn next_part(&mut self) -> Result<Option<Bytes>> {
        poll_fn(|context| self.poll_part(context)).await
    }

    /// The rest of the body, in memory.
    pub async fn bytes(mut self) -> Result<Bytes> {
        let mut whole = BytesMut::new();
        while let Some(part) = self.next_part().await? {
            whole.extend_from_slice(&part);
        }
        Ok(whole.freeze())
    }

    /// Writes the rest of the body to a file, and returns its length. The file appears only once it is whole and on disk.
    pub async fn save(mut self, path: impl AsRef<Path>) -> Result<u64> {
        let mut file = PartialFile::beside(path.as_ref())?;
        while let Some(part) = self.next_part().await? {
            file.write(&part).await?;
        }
        file.finish().await
    }

    fn poll_part(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Bytes>>> {
        while self.first.is_empty() {
            let Some((peer, id)) = &self.source else { return Poll::Ready(Ok(None)) };
            let reading = self.reading.get_or_insert_with(|| read(peer.clone(), *id).boxed());
            let chunk = ready!(reading.poll_unpin(context));
            self.reading = None;
            let Chunk { done, body } = chunk?;
            self.source.take_if(|_| done);
            self.first = body.into_bytes();
            self.left = self.left.map(|left| left.saturating_sub(self.first.len() as u64));
        }
        Poll::Ready(Ok(Some(std::mem::take(&mut self.first))))
    }
}

async fn read(peer: Peer, id: u64) -> Result<Chunk> {
    match peer.exchange(method::READ_BODY, &ReadStream { id }, None, None).await {
        Ok(reply) => Ok(Chunk::of(reply)?),
        Err(CallError::Remote(fault)) => {
            let data = fault.data().and_then(|data| serde_json::from_str::<ErrorData>(data.get()).ok());
            Err(Error::status(data.and_then(|data| data.status).unwrap_or(500), fault.message()))
        }
        Err(other) => Err(other.into()),
    }
}

/// A file under a temporary name. It is removed unless it is finished.
struct PartialFile {
    file: tokio::fs::File,
    temporary: tempfile::TempPath,
    path: std::path::PathBuf,
    length: u64,
}

impl PartialFile {
    fn beside(path: &Path) -> Result<Self> {
        let folder = path.parent().unwrap_or(path);
        let (file, temporary) = tempfile::Builder::new().prefix(".upload-").tempfile_in(folder)?.into_parts();
        Ok(Self { file: file.into(), temporary, path: path.into(), length: 0 })
    }

    async fn write(&mut self, part: &[u8]) -> Result<()> {
        self.length += part.len() as u64;
        Ok(self.file.write_all(part).await?)
    }

    async fn finish(mut self) -> Result<u64> {
        self.file.flush().await?;
        self.file.sync_all().await?;
        self.temporary.persist(&self.path)?;
        Ok(self.length)
    }
}

impl<S> Argument<S> for Upload {
    fn describe(needs: &mut Needs) {
        needs.upload = true;
    }

    fn extract(sources: &mut Sources<S>) -> Result<Self> {
        let first = std::mem::take(&mut sources.body).into_bytes();
        let call = arguments::call(sources)?;
        let source =
            call.wire_id().filter(|_| call.http().has_unread_body).map(|id| (call.peer().clone(), id));
        let left = if source.is_some() { call.http().body_length } else { Some(0) };
        Ok(Self { first, source, reading: None, left })
    }
}

/// For the `http` crate's ecosystem, such as a [nested](crate::Mod::nest) service.
impl http_body::Body for Upload {
    type Data = Bytes;
    type Error = Box<dyn std::error::Error + Send + Sync>;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        self.poll_part(context)
            .map(|part| part.map(|part| part.map(Frame::data)).map_err(Error::into_inner).transpose())
    }

    fn is_end_stream(&self) -> bool {
        self.first.is_empty() && self.source.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        self.left.map_or_else(SizeHint::new, |left| SizeHint::with_exact(left + self.first.len() as u64))
    }
}

impl fmt::Debug for Upload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Upload").finish_non_exhaustive()
    }
}
