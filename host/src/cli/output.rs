//! Writing to the terminal. Data goes to standard output and all else to standard error, with colour only on a terminal.
//!
//! Text from mods and users passes through [`plain`] or [`one_line`], so it can neither move the cursor nor forge a row.

use std::{
    fmt::{Display, Write as _},
    io::{self, Write},
    process::{self, ExitCode},
};

use anstyle::{AnsiColor, Style};
use jiff::{Timestamp, tz::TimeZone};

use crate::{http::ErrorBody, supervisor::State};

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const CAUTION: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
const HINT: Style = AnsiColor::Cyan.on_default().bold();

/// One line of data.
pub fn print(line: impl Display) {
    match writeln!(anstream::stdout().lock(), "{line}") {
        Ok(()) => {}
        // Such as `| head`.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => process::exit(0),
        Err(error) => {
            aside(format_args!("{}: cannot write the output: {error}", paint(BAD.bold(), "error")));
            process::exit(1);
        }
    }
}

/// JSON text, with what a terminal would act on escaped in JSON's own way.
pub fn json(text: &str) {
    print(escape_json(text.trim_end()));
}

pub fn aside(line: impl Display) {
    _ = writeln!(anstream::stderr().lock(), "{line}");
}

pub fn note(text: &str) {
    aside(plain(text));
}

pub fn warn(text: &str) {
    aside(format_args!("{}: {}", paint(CAUTION.bold(), "warning"), plain(text)));
}

pub fn report(body: &ErrorBody, as_json: bool) -> ExitCode {
    if as_json {
        aside(escape_json(&serde_json::json!(body).to_string()));
    } else {
        aside(format_args!(
            "{}: {}",
            paint(BAD.bold(), "error"),
            plain(&body.error.message).replace('\n', "\n  ")
        ));
        body.error
            .hint
            .iter()
            .for_each(|hint| aside(format_args!("{}: {}", paint(HINT, "hint"), plain(hint))));
    }
    ExitCode::FAILURE
}

pub fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

pub fn state_style(state: State) -> Style {
    match state {
        State::Running | State::Idle => GOOD,
        State::Failed | State::Invalid => BAD,
        State::Disabled | State::Stopped | State::Exited => DIM,
        State::Starting | State::Stopping | State::Backoff | State::NeedsConfig => CAUTION,
    }
}

pub fn local_time(time: Timestamp) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime("%F %T%.3f").to_string()
}

/// Local time, to the second.
pub fn when(time: Timestamp) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime("%F %T").to_string()
}

/// Keeps line breaks and tabs, and shows every other control character as an escape.
pub fn plain(text: &str) -> String {
    escape(text, |c| !matches!(c, '\n' | '\t'), |out, c| out.extend(c.escape_default()))
}

pub fn one_line(text: &str) -> String {
    escape(text, |_| true, |out, c| out.extend(c.escape_default()))
}

pub fn escape_json(text: &str) -> String {
    // Below U+0020, valid JSON holds only white space.
    escape(text, |c| c >= ' ', |out, c| _ = write!(out, "\\u{:04x}", u32::from(c)))
}

fn escape(text: &str, applies: fn(char) -> bool, write: fn(&mut String, char)) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
        if (c.is_control() || reorders) && applies(c) { write(&mut out, c) } else { out.push(c) }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_a_terminal_acts_on_gets_through() {
        let hostile = "a\u{1b}[2J\r\u{9b}\u{202e}\n漢";
        assert_eq!(plain(hostile), "a\\u{1b}[2J\\r\\u{9b}\\u{202e}\n漢");
        assert!(one_line(hostile).ends_with("\\n漢"));
        let json = escape_json(&serde_json::json!(hostile).to_string());
        assert!(!json.contains(['\u{9b}', '\u{202e}']));
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), hostile);
    }
}
