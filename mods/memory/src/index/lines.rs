//! Tells a tool's message from the source and the stack that it prints around it.

use std::sync::LazyLock;

use regex::Regex;

use super::signature::pattern;

/// An output without its quoted source and stack frames, which describe a program and not its failure.
#[derive(Default)]
pub(super) struct Message {
    /// The lines that announce a failure.
    pub headlines: String,
    /// Labels, hints and all else.
    pub details: String,
}

impl Message {
    pub fn of(output: &str) -> Self {
        static SCAFFOLD: LazyLock<Regex> = LazyLock::new(|| {
            pattern(concat!(
                r#"^\s+at .*(?:\)|\d|\{)$|^\s*File ".*", line \d|^\s*--> |^[ >]*\d+ +[|+~-]( |$)"#,
                r"|^Traceback \(most|^Node\.js v\d|^For more information about|RUST_BACKTRACE",
                r"|^error: aborting due to|^error: could not compile|^collect2: |^compilation terminated",
                r"|: [Ii]n (?:\w+ )?function\b|^\s*\.\.\. \d+ more|aborted (?:at|due to compilation)",
                r"|^\s+(?:Compiling|Checking|Downloaded|Downloading) |A complete log of this run",
            ))
        });
        static HEADLINE: LazyLock<Regex> = LazyLock::new(|| {
            pattern(
                r"(?:[Ee]rror|Exception|[Ff]atal|panic)(?: ?\[\w+\]| \w*\d+)?(?::|$)|\b(?:ERROR|ERR!|FATAL)",
            )
        });

        let mut message = Self::default();
        let mut lines = output.lines().map(str::trim_end).peekable();
        let mut previous = "";
        while let Some(line) = lines.next() {
            let quoted_source = lines.peek().is_some_and(|next| is_underline(next))
                || (line.starts_with("    ") && previous.trim_start().starts_with("File \""));
            if !quoted_source && !SCAFFOLD.is_match(line) {
                let announces = HEADLINE.is_match(line) || previous.contains(" panicked at ");
                let part = if announces { &mut message.headlines } else { &mut message.details };
                part.push_str(line);
                part.push('\n');
            }
            previous = line;
        }
        message
    }
}

fn is_underline(line: &str) -> bool {
    line.contains('^') && line.chars().all(|c| matches!(c, ' ' | '\t' | '^' | '~'))
}
