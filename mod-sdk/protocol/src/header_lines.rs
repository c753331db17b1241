//! A request's headers as lines of `name:value`. Nothing in them is escaped, and a mod reads them only if it wants one.

use bytes::Bytes;

#[derive(Debug, Default)]
pub struct HeaderLines(Bytes);

impl HeaderLines {
    /// Returns the lines, with `room` for more bytes. HTTP allows no line break in a header, and no colon in its name.
    pub fn write<'a>(headers: impl Iterator<Item = (&'a str, &'a [u8])> + Clone, room: usize) -> Vec<u8> {
        let length: usize = headers.clone().map(|(name, value)| name.len() + value.len() + 2).sum();
        let mut lines = Vec::with_capacity(length + room);
        for (name, value) in headers {
            lines.extend_from_slice(name.as_bytes());
            lines.push(b':');
            lines.extend_from_slice(value);
            lines.push(b'\n');
        }
        // Checking is much quicker than the lossy reading, which few requests need.
        String::from_utf8(lines)
            .unwrap_or_else(|odd| String::from_utf8_lossy(odd.as_bytes()).into())
            .into_bytes()
    }

    pub fn of<'a>(headers: impl Iterator<Item = (&'a String, &'a String)> + Clone) -> Self {
        Self(Self::write(headers.map(|(name, value)| (name.as_str(), value.as_bytes())), 0).into())
    }

    /// Takes the first `length` bytes of an attachment, which leaves the body.
    pub fn split_from(attached: &mut Bytes, length: usize) -> Self {
        Self(attached.split_to(length.min(attached.len())))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, value)| value)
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
        let joined = HeaderLines::write(headers.into_iter().map(|(name, value)| (name, value.as_bytes())), 0);
        let length = joined.len();
        let mut attached = Bytes::from([&joined[..], b"a:body\n"].concat());
        assert!(HeaderLines::split_from(&mut attached, length).iter().eq(headers));
        assert_eq!(attached, "a:body\n");
    }

    #[test]
    fn a_value_that_is_not_utf_8_costs_no_other_header() {
        let headers = [("name", &b"Ren\xE9"[..]), ("next", b"1")];
        let lines = HeaderLines(HeaderLines::write(headers.into_iter(), 0).into());
        assert!(lines.iter().eq([("name", "Ren\u{FFFD}"), ("next", "1")]));
    }
}
