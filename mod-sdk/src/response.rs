use bytes::{Bytes, BytesMut};
use modhost_protocol::{
    Body, RawJson, WORTH_ATTACHING,
    messages::{HeaderValues, RouteReply},
};
use serde::Serialize;
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::{
    EventWriter, Result, Writer,
    stream::{PIECE_BYTES, Producer},
};

/// A route's answer, for when JSON under status 200 is not enough.
///
/// ```
/// # use mod_sdk::{testing::TestHost, *};
/// use mod_sdk::{Response, Result};
///
/// async fn report() -> Result<Response> {
///     Ok(Response::bytes("text/csv", "day,count\n").header("cache-control", "max-age=60"))
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
/// let host = TestHost::start(Mod::new().get("/report", report)).await?;
/// assert_eq!(host.get("/report").await?.header("content-type"), Some("text/csv"));
/// # Ok(()) }
/// ```
///
/// Except on the mod's own site, the host drops cookies and security-policy headers, and serves pages in a sandbox.
#[derive(Debug)]
#[must_use]
pub struct Response(pub(crate) RouteReply, pub(crate) Option<Producer>);

impl Response {
    /// A value as JSON.
    pub fn json<T: Serialize + ?Sized>(value: &T) -> Result<Self> {
        let json = serde_json::value::to_raw_value(value)?;
        if json.get().len() < WORTH_ATTACHING {
            return Ok(Self::with_body(Body::Json(RawJson::checked(json)?)));
        }
        // It follows the message as bytes, which need no check for line breaks or depth.
        Ok(Self::bytes("application/json", String::from(Box::<str>::from(json))))
    }

    /// Plain text.
    pub fn text(text: impl Into<String>) -> Self {
        Self::with_body(Body::Text(text.into()))
    }

    /// A page. Escape whatever others wrote before putting it in.
    pub fn html(page: impl Into<String>) -> Self {
        Self::text(page).header("content-type", "text/html; charset=utf-8")
    }

    /// Any bytes, under a content type.
    pub fn bytes(content_type: &str, bytes: impl Into<Bytes>) -> Self {
        Self::with_body(Body::of_answer(bytes.into())).header("content-type", content_type)
    }

    /// A body of any length, which `write` sends a part at a time, as fast as the client takes it.
    ///
    /// `write` starts once the status and headers are sent, and has no deadline. If it fails, the client sees the
    /// body cut short. If the client leaves, it is dropped at its next `.await`, as a handler is: see [`Call`](crate::Call).
    ///
    /// ```
    /// use mod_sdk::{Mod, Response, Result, testing::TestHost};
    ///
    /// async fn squares() -> Result<Response> {
    ///     Ok(Response::stream("text/csv", async |body| {
    ///         for n in 1..=3 {
    ///             body.send(format!("{n},{}\n", n * n)).await?;
    ///         }
    ///         Ok(())
    ///     }))
    /// }
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
    /// let host = TestHost::start(Mod::new().get("/squares", squares)).await?;
    /// assert_eq!(host.get("/squares").await?.text(), "1,1\n2,4\n3,9\n");
    /// # Ok(()) }
    /// ```
    pub fn stream<F>(content_type: &str, write: impl FnOnce(Writer) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let head = RouteReply { stream: true, ..RouteReply::default() };
        Self(head, Some(Producer::new(write))).header("content-type", content_type)
    }

    /// A download, streamed from a file or any other reader. Add `content-length` if it is known.
    ///
    /// ```
    /// use mod_sdk::{Mod, Response, Result, testing::TestHost};
    ///
    /// async fn export() -> Result<Response> {
    ///     let file = &b"in practice, a tokio::fs::File"[..];
    ///     Ok(Response::reader("text/plain", file).header("content-disposition", "attachment"))
    /// }
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
    /// let host = TestHost::start(Mod::new().get("/export", export)).await?;
    /// assert!(host.get("/export").await?.text().ends_with("File"));
    /// # Ok(()) }
    /// ```
    pub fn reader(content_type: &str, reader: impl AsyncRead + Send + 'static) -> Self {
        Self::stream(content_type, async |body| {
            let mut reader = std::pin::pin!(reader);
            loop {
                let mut piece = BytesMut::with_capacity(PIECE_BYTES);
                if reader.read_buf(&mut piece).await? == 0 {
                    return Ok(());
                }
                body.send(piece).await?;
            }
        })
    }

    /// Server-sent events, streamed like [`stream`](Self::stream). A quiet stream is kept open with comments.
    ///
    /// ```
    /// use mod_sdk::{Event, Mod, Response, Result, testing::TestHost};
    ///
    /// async fn count() -> Result<Response> {
    ///     Ok(Response::events(async |events| {
    ///         for n in 1_u64.. {
    ///             events.send(Event::json(&n)?.name("count")).await?;
    ///         }
    ///         Ok(())
    ///     }))
    /// }
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
    /// let host = TestHost::start(Mod::new().get("/count", count)).await?;
    /// let mut feed = host.get("/count").open().await?;
    /// assert_eq!(feed.next_event().await?.unwrap().data(), "1");
    /// # Ok(()) }
    /// ```
    pub fn events<F>(write: impl FnOnce(EventWriter) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        Self::stream("text/event-stream", |body| EventWriter::run(body, write))
            .header("cache-control", "no-cache")
    }

    /// Server-sent events that the host holds: one for each text that is [published](crate::Sockets::publish) to one
    /// of these topics. The client stays connected while the mod crashes, is upgraded or goes idle.
    pub fn topics(topics: impl IntoIterator<Item: Into<String>>) -> Self {
        let topics = Some(topics.into_iter().map(Into::into).collect());
        Self(RouteReply { topics, ..RouteReply::default() }, None)
    }

    /// A 204, with no body.
    pub fn empty() -> Self {
        Self::with_body(Body::Empty).status(204)
    }

    /// A 303, which sends the caller on to `location`.
    pub fn redirect(location: impl Into<String>) -> Self {
        Self::with_body(Body::Empty).status(303).header("location", location)
    }

    /// Sets the status, from 200 to 599.
    pub fn status(mut self, status: u16) -> Self {
        self.0.status = Some(status);
        self
    }

    /// Sets a header, in place of any earlier value.
    pub fn header(mut self, name: &str, value: impl Into<String>) -> Self {
        self.0.headers.insert(name.to_ascii_lowercase(), HeaderValues::One(value.into()));
        self
    }

    /// Adds one more value to a header.
    pub fn append_header(mut self, name: &str, value: impl Into<String>) -> Self {
        let values =
            self.0.headers.entry(name.to_ascii_lowercase()).or_insert(HeaderValues::Many(Vec::new()));
        *values = HeaderValues::Many(values.as_slice().iter().cloned().chain([value.into()]).collect());
        self
    }

    pub(crate) fn with_body(body: Body) -> Self {
        Self(RouteReply { body, ..RouteReply::default() }, None)
    }
}

/// What a route can return: a [`Response`], or any `Serialize` type, which is sent as JSON.
#[diagnostic::on_unimplemented(
    message = "a route cannot return `{Self}`",
    note = "derive `Serialize` for it, or return a `mod_sdk::Response`"
)]
pub trait IntoResponse {
    /// Makes the answer.
    fn into_response(self) -> Result<Response>;
}

impl IntoResponse for Response {
    fn into_response(self) -> Result<Response> {
        Ok(self)
    }
}

#[diagnostic::do_not_recommend]
impl<T: Serialize> IntoResponse for T {
    fn into_response(self) -> Result<Response> {
        Response::json(&self)
    }
}
