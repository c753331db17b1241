//! Quotes the words of suggested commands, which people paste into a shell.

use std::{borrow::Cow, fmt::Write};

use crate::text::is_control;

/// Quotes `word`, if it needs that, so that a shell reads it as one literal argument.
pub fn quote(word: &str) -> Cow<'_, str> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-./:=@+,".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.into()
    } else if word.contains(is_control) {
        quote_with_escapes(word).into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''")).into()
    }
}

/// Quotes a positional argument, with `--` before it if it looks like an option. No option may follow it in the command.
pub fn operand(word: &str) -> String {
    let end_of_options = if word.starts_with('-') { "-- " } else { "" };
    format!("{end_of_options}{}", quote(word))
}

/// Control characters are never printed raw, so they need the `$'…'` form, in which the shell reads escapes.
fn quote_with_escapes(word: &str) -> String {
    let mut quoted = String::from("$'");
    for c in word.chars() {
        if is_control(c) || matches!(c, '\'' | '\\') {
            c.to_string().bytes().for_each(|byte| _ = write!(quoted, "\\{byte:03o}"));
        } else {
            quoted.push(c);
        }
    }
    quoted + "'"
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::one_line;

    #[test]
    fn a_shell_reads_back_the_word_as_it_is_printed() {
        let words =
            ["plain/path.txt", "", "two words", "it's $(false) `false` \"*\"; \\", "a\n1'\\\u{202e}漢"];
        for word in words {
            let script = one_line(&format!("printf %s {}", quote(word)));
            let output = std::process::Command::new("bash").args(["-c", &script]).output().unwrap();
            assert_eq!(output.stdout, word.as_bytes());
        }
    }
}
