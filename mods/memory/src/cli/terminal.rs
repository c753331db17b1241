//! All printing, so that stored text can never steer a terminal. A closed pipe is no error.

use std::io::{self, Write};

use serde_json::Value;

pub fn data(text: &str) {
    _ = writeln!(io::stdout(), "{}", harmless(text));
}

pub fn note(text: &str) {
    _ = writeln!(io::stderr(), "{}", harmless(text));
}

/// JSON escapes only the first 32 control characters by itself.
pub fn json(value: &Value) {
    let escape = |c| if steers(c) { format!("\\u{:04x}", c as u32) } else { c.to_string() };
    _ = writeln!(io::stdout(), "{}", value.to_string().chars().map(escape).collect::<String>());
}

fn harmless(text: &str) -> String {
    text.replace("\r\n", "\n").replace(steers, "\u{fffd}")
}

fn steers(c: char) -> bool {
    let reorders_or_breaks = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    reorders_or_breaks || c.is_control() && !matches!(c, '\n' | '\t')
}
