//! Reads and encodes messages, one to a line.

use std::io::{self, Write};

use bytes::{Buf, Bytes, BytesMut};
use jsonrpsee_types::{ErrorObjectOwned, TwoPointZero};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::{CallError, outline::Outline};
use crate::{
    contract::code,
    json::present,
    text::{excerpt, shorten},
    trace::TraceParent,
};

const READ_BYTES: usize = 16 * 1024;
/// Cap on preallocation from an untrusted length.
const MAX_RESERVED: usize = 4 << 20;

/// Splits a stream into lines, holding little more than the longest line allowed.
#[derive(Debug)]
pub struct LineReader<R> {
    stream: R,
    buffer: BytesMut,
    /// How much of the buffer is known to hold no line break, so that a long line is searched once.
    searched: usize,
    max_bytes: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum LineError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("a message longer than the limit of {0} bytes")]
    TooLong(usize),
}

impl<R: AsyncRead + Unpin> LineReader<R> {
    pub fn new(stream: R, max_bytes: usize) -> Self {
        Self { stream, buffer: BytesMut::new(), searched: 0, max_bytes }
    }

    /// The next line without its break, or `None` at the end. A last line with no break was cut short, and is dropped.
    pub async fn next(&mut self) -> Result<Option<Bytes>, LineError> {
        loop {
            let end = memchr::memchr(b'\n', &self.buffer[self.searched..]).map(|found| self.searched + found);
            if end.unwrap_or(self.buffer.len()) > self.max_bytes {
                return Err(LineError::TooLong(self.max_bytes));
            }
            if let Some(end) = end {
                self.searched = 0;
                let line = self.buffer.split_to(end + 1).freeze().slice(..end);
                if end > 4 * READ_BYTES && self.buffer.len() < end {
                    // Copy the rest, so that the large allocation is freed with the line, not kept by an idle connection.
                    self.buffer = BytesMut::from(&self.buffer[..]);
                }
                return Ok(Some(line));
            }
            self.searched = self.buffer.len();
            if self.buffer.capacity() - self.buffer.len() < READ_BYTES / 4 {
                self.buffer.reserve(READ_BYTES);
            }
            if self.stream.read_buf(&mut self.buffer).await? == 0 {
                return Ok(None);
            }
        }
    }

    /// Reads past a line that is too long. `None` if it was cut short.
    pub(super) async fn skip_line(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut outline = Outline::default();
        self.searched = 0;
        while let Some(part) = self.peek(READ_BYTES).await? {
            let end = memchr::memchr(b'\n', part);
            outline.feed(&part[..end.unwrap_or(part.len())]);
            let length = end.map_or(part.len(), |end| end + 1);
            self.buffer.advance(length);
            if end.is_some() {
                self.buffer = BytesMut::from(&self.buffer[..]);
                return Ok(Some(outline.finish()));
            }
        }
        Ok(None)
    }

    /// Reads past attached bytes, or to the end.
    pub(super) async fn skip(&mut self, mut count: usize) -> io::Result<()> {
        while count > 0
            && let Some(length) = self.peek(count).await?.map(<[u8]>::len)
        {
            self.buffer.advance(length);
            count -= length;
        }
        Ok(())
    }

    pub(super) fn starts_with_object(&self) -> bool {
        self.buffer.trim_ascii_start().starts_with(b"{")
    }

    /// The next bytes, or `None` at the end.
    async fn peek(&mut self, max_bytes: usize) -> io::Result<Option<&[u8]>> {
        tokio::task::coop::consume_budget().await;
        if self.buffer.is_empty() {
            self.buffer.reserve(READ_BYTES);
            self.stream.read_buf(&mut self.buffer).await?;
        }
        Ok(Some(&self.buffer[..max_bytes.min(self.buffer.len())]).filter(|part| !part.is_empty()))
    }

    /// The bytes that follow a line of `line_bytes`, if they came with it and are within the limit.
    pub(super) fn buffered(&mut self, line_bytes: usize, count: usize) -> Option<Bytes> {
        (count <= self.buffer.len() && line_bytes + count <= self.max_bytes)
            .then(|| self.buffer.split_to(count).freeze())
    }

    /// The bytes that follow a line of `line_bytes`, or `None` if they were cut short. The limit is for both together.
    pub(super) async fn attachment(
        &mut self,
        line_bytes: usize,
        count: usize,
    ) -> Result<Option<Bytes>, LineError> {
        if line_bytes.saturating_add(count) > self.max_bytes {
            return Err(LineError::TooLong(self.max_bytes));
        }
        let mut bytes = Vec::with_capacity(count.min(MAX_RESERVED));
        bytes.extend_from_slice(&self.buffer.split_to(count.min(self.buffer.len())));
        while bytes.len() < count {
            if (&mut self.stream).take((count - bytes.len()) as u64).read_buf(&mut bytes).await? == 0 {
                return Ok(None);
            }
        }
        Ok(Some(bytes.into()))
    }
}

/// Any message, read no deeper than its top level. `jsonrpsee`'s own types refuse unknown fields and odd ids.
#[derive(Deserialize)]
pub(super) struct Envelope<'a> {
    #[serde(rename = "jsonrpc")]
    _version: TwoPointZero,
    #[serde(borrow, default, deserialize_with = "present")]
    pub id: Option<&'a RawValue>,
    #[serde(borrow)]
    pub method: Option<std::borrow::Cow<'a, str>>,
    #[serde(borrow)]
    pub params: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "present")]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    pub error: Option<&'a RawValue>,
    /// Any JSON is accepted, since a peer that has not agreed on attachments may use this name for something else.
    #[serde(borrow)]
    pub attached: Option<&'a RawValue>,
}

impl<'a> Envelope<'a> {
    /// An error quotes the line at length: whoever shows it must mask secrets before cutting it shorter.
    pub fn parse(line: &'a [u8]) -> Result<Self, (String, Bytes)> {
        let refuse = |why: String| (why, Bytes::copy_from_slice(&line[..line.len().min(128 * 1024)]));
        if !line.trim_ascii_start().starts_with(b"{") {
            return Err(refuse("it is not a JSON object".into()));
        }
        // Checking the whole line for UTF-8 at once is quicker than checking each string.
        match str::from_utf8(line).map_or_else(|_| serde_json::from_slice::<Self>(line), serde_json::from_str)
        {
            Ok(Self { id: None, method: None, .. }) => Err(refuse("it has neither `method` nor `id`".into())),
            Ok(envelope) => Ok(envelope),
            Err(error) => Err(refuse(excerpt(&error.to_string()))),
        }
    }

    /// The outcome that a response carries, as a slice of its line.
    pub fn outcome(&self, line: &Bytes) -> Result<Bytes, CallError> {
        #[derive(Deserialize)]
        struct Fault {
            code: Option<i64>,
            message: String,
            data: Option<Box<RawValue>>,
        }

        match (self.error, self.result) {
            (Some(error), _) => Err(match serde_json::from_str::<Fault>(error.get()) {
                Ok(Fault { code, message, data }) => {
                    let code = code.and_then(|code| code.try_into().ok()).unwrap_or(code::FAILED);
                    CallError::Remote(ErrorObjectOwned::owned(code, shorten(&message, 128 * 1024), data))
                }
                Err(why) => CallError::Malformed(format!("`error` is no JSON-RPC error object: {why}")),
            }),
            (None, Some(result)) => Ok(line.slice_ref(result.get().as_bytes())),
            (None, None) => Err(CallError::Malformed("it has neither `result` nor `error`".into())),
        }
    }
}

/// Serialises a request, or a notification when it has no id.
pub(super) fn encode_request<P: Serialize + ?Sized>(
    id: Option<u64>,
    method: &str,
    params: &P,
    max_bytes: usize,
) -> Result<Vec<u8>, CallError> {
    // The fixed parts are written as they are, since a serialiser would scan each for characters to escape.
    encode_with(max_bytes, |line| {
        line.extend_from_slice(br#"{"jsonrpc":"2.0","#);
        if let Some(id) = id {
            line.extend_from_slice(br#""id":"#);
            serde_json::to_writer(&mut *line, &id)?;
            line.push(b',');
        }
        line.extend_from_slice(br#""method":"#);
        serde_json::to_writer(&mut *line, method)?;
        line.extend_from_slice(br#","params":"#);
        serde_json::to_writer(&mut *line, params)?;
        line.push(b'}');
        Ok(())
    })
}

/// Adds `traceparent` to an encoded request's parameters, which are its last field.
pub(super) fn add_trace(line: &mut Vec<u8>, trace: TraceParent, max_bytes: usize) {
    let Some(open) = line.strip_suffix(b"}}") else { return };
    let comma = if open.trim_ascii_end().ends_with(b"{") { "" } else { "," };
    let kept = open.len();
    let ending = format!("{comma}\"{}\":\"{trace}\"}}}}", TraceParent::NAME);
    // The trace is left out if it would push the request past the limit.
    if kept + ending.len() <= max_bytes {
        line.truncate(kept);
        line.extend_from_slice(ending.as_bytes());
    }
}

/// Makes an encoded message announce the bytes that will follow it.
pub(super) fn announce(line: &mut Vec<u8>, attached: &Bytes, max_bytes: usize) -> Result<(), CallError> {
    line.pop();
    // A `Vec` takes all that is written to it.
    _ = write!(line, ",\"attached\":{}}}", attached.len());
    if line.len().saturating_add(attached.len()) > max_bytes {
        Err(CallError::TooLarge(max_bytes))
    } else {
        Ok(())
    }
}

pub(super) fn encode(message: &impl Serialize, max_bytes: usize) -> Result<Vec<u8>, CallError> {
    encode_with(max_bytes, |line| serde_json::to_writer(line, message))
}

fn encode_with(
    max_bytes: usize,
    write: impl FnOnce(&mut Vec<u8>) -> serde_json::Result<()>,
) -> Result<Vec<u8>, CallError> {
    let mut line = Vec::with_capacity(512);
    write(&mut line).map_err(|error| CallError::Malformed(error.to_string()))?;
    if line.len() > max_bytes {
        return Err(CallError::TooLarge(max_bytes));
    }
    Ok(line)
}
