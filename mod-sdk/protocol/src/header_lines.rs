//! A request's headers as lines of `name:value`. Nothing in them is escaped, and a mod reads them only if it wants one.

use bytes::Bytes;

#[derive(Debug, Default)]
pub struct HeaderLines(Bytes);

impl HeaderLines {
    /// HTTP allows no line break in a header, and no colon in its name.
    pub fn write<'a>(headers: impl Iterator<Item = (&'a str, &'a str)>, to: &mut Vec<u8>) {
        for (name, value) in headers {
            to.extend_from_slice(name.as_bytes());
            to.push(b':');
            to.extend_from_slice(value.as_bytes());
            to.push(b'\n');
        }
    }

    pub fn of<'a>(headers: impl IntoIterator<Item = (&'a String, &'a String)>) -> Self {
        let mut lines = Vec::new();
        Self::write(headers.into_iter().map(|(name, value)| (name.as_str(), value.as_str())), &mut lines);
        Self(lines.into())
    }

    /// Takes the first `length` bytes of an attachment, which leaves the body.
    pub fn split_from(attached: &mut Bytes, length: usize) -> Self {
        Self(attached.split_to(length.min(attached.len())))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        str::from_utf8(&self.0).unwrap_or_default().split('\n').filter_map(|line| line.split_once(':'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_and_body_come_apart_as_they_were() {
        let headers = [("referer", "http://a:1/"), ("empty", ""), ("quoted", " \"é\" ")];
        let mut joined = Vec::new();
        HeaderLines::write(headers.into_iter(), &mut joined);
        let length = joined.len();
        let mut attached = Bytes::from([&joined[..], b"a:body\n"].concat());
        assert!(HeaderLines::split_from(&mut attached, length).iter().eq(headers));
        assert_eq!(attached, "a:body\n");
    }
}
