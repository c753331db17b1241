//! Answers with a file, or with the part of it that the request asks for.

use std::{
    io::{ErrorKind, SeekFrom},
    ops::Range,
    os::unix::fs::MetadataExt,
    path::Path,
};

use modhost_protocol::Body;
use tokio::{
    fs::File,
    io::{AsyncReadExt, AsyncSeekExt},
};

use crate::{Call, Error, Response, Result};

impl Response {
    /// A file, streamed under the content type of its extension. It heeds `Range`, `If-Range` and `If-None-Match`, so
    /// downloads resume and videos seek. A file that does not exist is a 404.
    ///
    /// The path is used as it is: do not put a caller's text into it unchecked.
    ///
    /// ```
    /// use mod_sdk::{Call, Host, Mod, Response, Result, testing::TestHost};
    ///
    /// async fn report(call: Call, host: Host) -> Result<Response> {
    ///     Response::file(&call, host.data_dir().join("report.csv")).await
    /// }
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
    /// let host = TestHost::builder().file("report.csv", "day,count").start(Mod::new().get("/", report)).await?;
    /// let part = host.get("/").header("range", "bytes=4-").await?;
    /// assert_eq!((part.status(), &*part.text()), (206, "count"));
    /// # Ok(()) }
    /// ```
    pub async fn file(call: &Call, path: impl AsRef<Path>) -> Result<Self> {
        let missing = || Error::not_found("there is no such file");
        let mut file = File::open(&path).await.map_err(|error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => missing(),
            _ => error.into(),
        })?;
        let metadata = Some(file.metadata().await?).filter(std::fs::Metadata::is_file).ok_or_else(missing)?;
        let length = metadata.len();
        // A package's files may all have one modification time, so this takes the time of the last change of any kind.
        let tag = format!("\"{length:x}-{:x}-{:x}\"", metadata.ctime(), metadata.ctime_nsec());
        let is_current = |known: &str| ["*", &tag].contains(&known.trim().trim_start_matches("W/"));
        if call.header("if-none-match").is_some_and(|known| known.split(',').any(is_current)) {
            return Ok(Self::with_body(Body::Empty).status(304).header("etag", tag));
        }
        let asked = call.header("range").filter(|_| call.header("if-range").is_none_or(|known| known == tag));
        let part = asked.and_then(|asked| range_in(asked, length));
        if part.as_ref().is_some_and(Range::is_empty) {
            return Ok(Self::with_body(Body::Empty)
                .status(416)
                .header("content-range", format!("bytes */{length}")));
        }
        let Range { start, end } = part.clone().unwrap_or(0..length);
        file.seek(SeekFrom::Start(start)).await?;
        let kind = mime_guess::from_path(path).first_raw().unwrap_or("application/octet-stream");
        let charset = if kind.starts_with("text/") { "; charset=utf-8" } else { "" };
        let response = Self::reader(&format!("{kind}{charset}"), file.take(end - start))
            .header("content-length", (end - start).to_string())
            .header("accept-ranges", "bytes")
            .header("etag", tag);
        Ok(match part {
            Some(_) => {
                response.status(206).header("content-range", format!("bytes {start}-{}/{length}", end - 1))
            }
            None => response,
        })
    }
}

/// Empty if the range lies outside the file. `None` if the header is to be ignored, as HTTP allows for several ranges.
fn range_in(header: &str, length: u64) -> Option<Range<u64>> {
    let (first, last) = header.trim().strip_prefix("bytes=")?.split_once('-')?;
    Some(match (first, last) {
        ("", count) => length.saturating_sub(count.parse().ok()?)..length,
        (first, "") => first.parse().ok()?..length,
        (first, last) => {
            let (first, last) = (first.parse().ok()?, last.parse::<u64>().ok()?);
            (first <= last).then(|| first..last.saturating_add(1).min(length))?
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_cut_to_the_file_or_ignored() {
        let of = |header| range_in(header, 10);
        assert_eq!(
            ["bytes=2-4", "bytes=2-99", "bytes=7-", "bytes=-3", "bytes=-30"].map(of),
            [2..5, 2..10, 7..10, 7..10, 0..10].map(Some)
        );
        assert!(
            ["bytes=10-", "bytes=12-14", "bytes=-0"]
                .map(of)
                .iter()
                .all(|range| range.as_ref().unwrap().is_empty())
        );
        assert!(["bytes=4-2", "bytes=0-1,4-5", "lines=1-2", "bytes=-"].map(of).iter().all(Option::is_none));
    }
}
