//! Writing to the terminal. Data goes to standard output and all else to standard error, with colour only on a terminal.
//!
//! Everything that is printed leaves through this file, which escapes what a terminal would act on. A note or a warning
//! is one line, and the further lines of an error are indented, so text from mods and users cannot pass for modhost's own.

use std::{fmt::Display, io, io::Write, process, process::ExitCode};

use anstyle::{AnsiColor, Style};
use jiff::{Timestamp, tz::TimeZone};
use modhost_common::error::ErrorBody;
use modhost_engine::supervisor::State;
pub use modhost_protocol::text::{escape_json, one_line};
use modhost_protocol::{manifest::Diagnostic, text::is_control};

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const CAUTION: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
const HINT: Style = AnsiColor::Cyan.on_default().bold();

/// Prints one line of data to standard output.
pub fn print(line: impl Display) {
    write_out(&with_own_styles(&line.to_string()));
}

fn write_out(line: &str) {
    match writeln!(anstream::stdout().lock(), "{line}") {
        Ok(()) => {}
        // The reader has gone, as with `| head`.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => process::exit(0),
        Err(error) => {
            eprint(format_args!("{}: cannot write the output: {error}", paint(BAD.bold(), "error")));
            process::exit(1);
        }
    }
}

/// Prints JSON text, with what a terminal would act on escaped in JSON's own way.
pub fn json(text: &str) {
    write_out(&escape_json(text.trim_end()));
}

/// Prints to standard error. Unlike [`note`], it keeps line breaks and styles.
pub fn eprint(line: impl Display) {
    _ = writeln!(anstream::stderr().lock(), "{}", with_own_styles(&line.to_string()));
}

/// Prints one line to standard error. A line break in it is shown as an escape.
pub fn note(text: &str) {
    eprint(one_line(text));
}

pub fn warn(text: &str) {
    let parts: Vec<_> = text.split(Diagnostic::BEFORE_FIX).map(one_line).collect();
    eprint(format_args!("{}: {}", paint(CAUTION.bold(), "warning"), parts.join(Diagnostic::BEFORE_FIX)));
}

pub fn report(body: &ErrorBody, as_json: bool) -> ExitCode {
    if as_json {
        eprint(escape_json(&serde_json::json!(body).to_string()));
    } else {
        labelled(BAD.bold(), "error", &body.error.message);
        if let Some(hint) = &body.error.hint {
            labelled(HINT, "hint", hint);
        }
    }
    ExitCode::FAILURE
}

fn labelled(style: Style, label: &str, text: &str) {
    eprint(format_args!("{}: {}", paint(style, label), plain(text).replace('\n', "\n  ")));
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
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        if is_control(c) && !matches!(c, '\n' | '\t') { out.extend(c.escape_default()) } else { out.push(c) }
    }
    out
}

/// Like [`plain`], but the sequences that [`paint`] writes stay.
fn with_own_styles(text: &str) -> String {
    const ESCAPE: char = '\u{1b}';
    /// Reset, bold, dim, red, green, yellow and cyan.
    const OWN: [&str; 7] = ["[0m", "[1m", "[2m", "[31m", "[32m", "[33m", "[36m"];
    let mut parts = text.split(ESCAPE);
    let mut out = plain(parts.next().unwrap_or_default());
    for part in parts {
        if OWN.iter().any(|style| part.starts_with(style)) {
            out.push(ESCAPE);
        } else {
            out.extend(ESCAPE.escape_default());
        }
        out += &plain(part);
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

    #[test]
    fn only_the_own_styles_reach_the_terminal() {
        for style in [BOLD, DIM, GOOD, CAUTION.bold(), BAD.bold(), HINT] {
            assert_eq!(with_own_styles(&paint(style, "a")), paint(style, "a"));
        }
        assert_eq!(with_own_styles("\u{1b}[8m\u{1b}]0;a\u{7}\r"), r"\u{1b}[8m\u{1b}]0;a\u{7}\r");
    }
}
