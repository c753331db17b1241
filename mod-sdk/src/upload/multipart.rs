//! A `multipart/form-data` body, as a browser's form sends files.

use std::{fmt, future::poll_fn, io, path::Path, pin::pin, sync::Arc, task::Poll};

use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;

use super::{PartialFile, Upload};
use crate::{
    Argument, Error, Result, arguments,
    handler::{Needs, Sources},
};

/// How much the parser may be given without coming to a field's contents.
const MAX_HEAD_BYTES: usize = 1 << 20;

/// A form's fields and files, one after another as they arrive. [`Upload`] says how its limits work.
///
/// ```
/// use mod_sdk::{Host, Mod, Multipart, Result, testing::TestHost};
///
/// async fn submit(host: Host, mut form: Multipart) -> Result<String> {
///     let mut title = String::new();
///     while let Some(field) = form.next_field().await? {
///         match field.name() {
///             "title" => title = field.text().await?,
///             "photo" => drop(field.save(host.data_dir().join("photo")).await?),
///             _ => {}
///         }
///     }
///     Ok(title)
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
/// let host = TestHost::start(Mod::new().post("/", submit)).await?;
/// let form = "--b\r\nContent-Disposition: form-data; name=\"title\"\r\n\r\nTea\r\n--b--\r\n";
/// let reply = host.request("POST", "/").body("multipart/form-data; boundary=b", form).await?;
/// assert_eq!(reply.json::<String>()?, "Tea");
/// # Ok(()) }
/// ```
pub struct Multipart {
    parser: multer::Multipart<'static>,
    /// It is here and not in its [`Field`], so that what a handler leaves unread can be skipped a part at a time.
    field: Option<multer::Field<'static>>,
    feed: Feed,
}

/// One field of a [`Multipart`]. What is left unread of it is skipped.
pub struct Field<'a> {
    form: &'a mut Multipart,
    name: String,
    file_name: Option<String>,
    content_type: Option<String>,
}

/// Gives the parser a part only when it cannot go on without one. By itself it would read as far ahead as it could.
struct Feed {
    upload: Upload,
    /// The inner `None` is the body's end.
    next: Arc<Mutex<Option<Option<Bytes>>>>,
}

impl Multipart {
    /// The next field, or `None` after the last.
    pub async fn next_field(&mut self) -> Result<Option<Field<'_>>> {
        while self.next_part().await?.is_some() {}
        self.field = self.feed.drive(self.parser.next_field()).await?;
        let Some(field) = &self.field else { return Ok(None) };
        let name = field.name().unwrap_or_default().into();
        let (file_name, content_type) =
            (field.file_name().map(Into::into), field.content_type().map(ToString::to_string));
        Ok(Some(Field { form: self, name, file_name, content_type }))
    }

    async fn next_part(&mut self) -> Result<Option<Bytes>> {
        let Some(field) = &mut self.field else { return Ok(None) };
        let part = self.feed.drive(field.chunk()).await?;
        self.field.take_if(|_| part.is_none());
        Ok(part)
    }
}

impl Field<'_> {
    /// Its name in the form.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What the client calls the file. It can hold `/` or be `..`: do not use it as a path unchecked.
    pub fn file_name(&self) -> Option<&str> {
        self.file_name.as_deref()
    }

    /// The content type that the client claims.
    pub fn content_type(&self) -> Option<&str> {
        self.content_type.as_deref()
    }

    /// The next part of its contents, or `None` at their end.
    pub async fn next_part(&mut self) -> Result<Option<Bytes>> {
        self.form.next_part().await
    }

    /// Its contents, in memory.
    pub async fn bytes(mut self) -> Result<Bytes> {
        let mut whole = BytesMut::new();
        while let Some(part) = self.next_part().await? {
            whole.extend_from_slice(&part);
        }
        Ok(whole.freeze())
    }

    /// Its contents as text, or a 400 if they are not UTF-8.
    pub async fn text(self) -> Result<String> {
        let not_text = Error::bad_request(format!("the field `{}` is not UTF-8", self.name));
        String::from_utf8(self.bytes().await?.into()).map_err(|_| not_text)
    }

    /// Like [`Upload::save`].
    pub async fn save(mut self, path: impl AsRef<Path>) -> Result<u64> {
        let mut file = PartialFile::beside(path.as_ref())?;
        while let Some(part) = self.next_part().await? {
            file.write(&part).await?;
        }
        file.finish().await
    }
}

impl Feed {
    async fn drive<T>(&mut self, parsing: impl Future<Output = multer::Result<T>>) -> Result<T> {
        let (mut parsing, mut given) = (pin!(parsing), 0);
        loop {
            if let Poll::Ready(parsed) = poll_fn(|context| Poll::Ready(parsing.as_mut().poll(context))).await
            {
                return parsed.map_err(|why| Error::bad_request(format!("the form is malformed: {why}")));
            }
            if given > MAX_HEAD_BYTES {
                return Err(Error::bad_request(format!(
                    "the form has no field where one should begin, in {given} bytes"
                )));
            }
            let part = self.upload.next_part().await?;
            // The end counts too, so that a parser which asks for more after it is not asked for ever.
            given += part.as_ref().map_or(MAX_HEAD_BYTES / 4, Bytes::len);
            *self.next.lock() = Some(part);
        }
    }
}

impl<S> Argument<S> for Multipart {
    fn describe(needs: &mut Needs) {
        needs.upload = true;
    }

    fn extract(sources: &mut Sources<S>) -> Result<Self> {
        let boundary =
            multer::parse_boundary(arguments::call(sources)?.header("content-type").unwrap_or_default())
                .map_err(|_| Error::status(415, "this route takes `multipart/form-data`, with a boundary"))?;
        let feed = Feed { upload: Upload::extract(sources)?, next: Arc::default() };
        let next = Arc::clone(&feed.next);
        let parts = futures_util::stream::poll_fn(move |_| {
            next.lock().take().map_or(Poll::Pending, |part| Poll::Ready(part.map(io::Result::Ok)))
        });
        Ok(Self { parser: multer::Multipart::new(parts, boundary), field: None, feed })
    }
}

impl fmt::Debug for Multipart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Multipart").finish_non_exhaustive()
    }
}

impl fmt::Debug for Field<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Field").field("name", &self.name).finish_non_exhaustive()
    }
}
