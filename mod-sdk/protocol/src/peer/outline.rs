//! What is kept of a message that is too long to hold: enough to find the call that it belongs to.

/// A message has a few short fields at its top level. One with more is given up.
const MAX_BYTES: usize = 4096;
const MAX_STRING_BYTES: usize = 256;

/// A message with its nested values and its long strings emptied. It is fed in parts, since its id may come last.
#[derive(Default)]
pub(super) struct Outline {
    kept: Vec<u8>,
    depth: usize,
    string: Option<OpenString>,
}

#[derive(Default)]
struct OpenString {
    /// It stops growing once it is too long to keep.
    text: Vec<u8>,
    is_escaped: bool,
}

impl Outline {
    pub fn feed(&mut self, part: &[u8]) {
        part.iter().for_each(|&byte| self.take(byte));
    }

    pub fn finish(self) -> Vec<u8> {
        self.kept
    }

    fn take(&mut self, byte: u8) {
        if let Some(string) = &mut self.string {
            if byte != b'"' || string.is_escaped {
                string.is_escaped = byte == b'\\' && !string.is_escaped;
                if string.text.len() <= MAX_STRING_BYTES && self.depth <= 1 {
                    string.text.push(byte);
                }
                return;
            }
            let text =
                self.string.take().map(|string| string.text).filter(|text| text.len() <= MAX_STRING_BYTES);
            self.keep(&text.unwrap_or_default());
            return self.keep(b"\"");
        }
        self.depth = self.depth.saturating_sub(matches!(byte, b'}' | b']').into());
        self.keep(&[byte]);
        self.depth += usize::from(matches!(byte, b'{' | b'['));
        self.string = (byte == b'"').then(OpenString::default);
    }

    fn keep(&mut self, bytes: &[u8]) {
        if self.depth <= 1 && self.kept.len() < MAX_BYTES {
            self.kept.extend_from_slice(bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_short_fields_at_the_top_are_kept() {
        let long = "é".repeat(200);
        let message = format!(
            r#"{{"result":{{"id":1,"a":["}}\"]\\"]}},"text":"{long}","list":[[1]],"s":"a\"b","id":7}}"#
        );
        for size in [1, 7, 10_000] {
            let mut outline = Outline::default();
            message.as_bytes().chunks(size).for_each(|part| outline.feed(part));
            assert_eq!(outline.finish(), br#"{"result":{},"text":"","list":[],"s":"a\"b","id":7}"#);
        }
    }
}
