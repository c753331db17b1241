//! Takes out of an error what changes from one run to the next.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

/// The error without colours, folders, line and column numbers, addresses, ids, pids, timestamps and
/// durations. Names and error codes stay, so it is equal for two runs of one failure, and only for those.
pub fn signature(error: &str) -> String {
    let text = steady(&without_colours(error));
    let mut signature = String::with_capacity(text.len());
    for line in text.lines().filter(|line| !line.trim().is_empty()) {
        if !signature.is_empty() {
            signature.push('\n');
        }
        // Margins are as wide as their line numbers, so spacing varies too.
        signature.push_str(&line.split_whitespace().collect::<Vec<_>>().join(" "));
    }
    signature
}

pub(super) fn without_colours(text: &str) -> Cow<'_, str> {
    static ESCAPE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"\x1b(?:\[[0-9;?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\(B)"));
    ESCAPE.replace_all(text, "")
}

/// Drops folders, and puts `#` for each other part that varies.
pub(super) fn steady(text: &str) -> String {
    static PATH: LazyLock<Regex> = LazyLock::new(|| pattern(r#"[^\s'"`‘’()<>=,;]*[/\\][^\s'"`‘’()<>=,;]*"#));
    static RULES: LazyLock<Vec<(Regex, &str)>> =
        LazyLock::new(|| VARYING.iter().map(|&(source, to)| (pattern(source), to)).collect());
    static HEX: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b(?:0x[0-9a-fA-F]{5,}|[0-9a-f]{7,})\b"));

    let mut text = PATH.replace_all(text, |path: &Captures<'_>| without_folders(&path[0]).to_owned());
    for (rule, to) in RULES.iter() {
        if let Cow::Owned(changed) = rule.replace_all(&text, *to) {
            text = Cow::Owned(changed);
        }
    }
    HEX.replace_all(&text, |hex: &Captures<'_>| if is_id(&hex[0]) { "#" } else { &hex[0] }.to_owned())
        .into_owned()
}

/// Compiles one of this module's own patterns. Unicode's `\b` would force the slow engine on any text with
/// a curly quote in it.
pub(super) fn pattern(source: &str) -> Regex {
    let source = source.replace(r"\b", r"(?-u:\b)").replace(r"\d", "[0-9]").replace(r"\w", "[0-9A-Za-z_]");
    Regex::new(&source).expect("a constant pattern is valid")
}

/// In order: a later rule would take a part of what an earlier one takes whole.
const VARYING: &[(&str, &str)] = &[
    (
        concat!(
            r"\b[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}\b|\b[0-7][0-9A-HJKMNP-TV-Z]{25}\b",
            r"|\b\d{4}-\d\d-\d\d(?:[T ]\d\d[:_]\d\d[:_]\d\d(?:[.,_]\d+)?(?:Z|[+-]\d\d:?\d\d)?)?",
            r"|\b(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? )?(?:\d\d? )?",
            r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec) +\d{1,4} \d\d:\d\d:\d\d",
            r"|\b\d\d?:\d\d:\d\d(?:[.,]\d+)?\b",
            r"|\b(?:\d+[hm] ?)*\d+(?:\.\d+)?(?: ?(?:[nuµm]s|secs?|(?:milli)?seconds?|minutes?|min)| ?s)\b",
            r"|\b\d{1,3}(?:\.\d{1,3}){3}\b|\bcc\w{6}\.o\b",
        ),
        "#",
    ),
    // A service's port says which service failed; one that the system picked says nothing.
    (r"(#|localhost|::1\]?):(?:3[2-9]|[4-6]\d)\d{3}\b", "$1:#"),
    (
        r"(\.[A-Za-z][A-Za-z+]{0,6}|<\w+>|\[eval\]|Makefile)(?::\d+(?::\d+)?|\(\d+, ?\d+\)|:\[\d+,\d+\])",
        "$1:#",
    ),
    (r":\d+:\d+\b|:\d+(?m:$)(?-u:\B)", ":#"),
    (r"(?m)^[ >]*\d+ *\||^ +\d+:\d+ ", "#|"),
    (
        r"\b((?i-u:line|column|col|char|position|pid|process|thread|goroutine|duration_ms))[ :=#]+\d[\d.]*",
        "$1 #",
    ),
    (r#"(\b(?:p?id|ID)|_id|Id)["']?[ :=#]+["']?[A-Za-z_-]*\d[\w.-]*"#, "$1 #"),
    (r"(\(node:|==|\w\[|' \()\d{2,}(\) |==|\]:)", "$1#$2"),
    (r"\b(?:req|request|trace|job|run|txn)[_-][A-Za-z]*\d[A-Za-z0-9]{5,}|@[0-9a-f]{6,8}\b", "#"),
];

/// URLs and names such as `@scope/package` stay whole, because their first part tells them apart.
fn without_folders(path: &str) -> &str {
    let last = path.trim_end_matches(['/', '\\']).rsplit(['/', '\\']).next().unwrap_or(path);
    if path.contains("/tmp/") && last.trim_start_matches('.').starts_with("tmp") {
        return "tmp";
    }
    let url = path.contains("://") && !path.starts_with("file:");
    let rooted = path.starts_with(['/', '\\', '.', '~']) || path.get(1..2) == Some(":");
    if !url && (rooted || last.trim_end_matches('.').contains('.')) { last } else { path }
}

fn is_id(hex: &str) -> bool {
    match hex.strip_prefix("0x") {
        // Windows writes its error codes as 0x80070005 and 0xC0000005.
        Some(digits) => {
            !(digits.len() == 8 && ["80", "c0", "C0"].iter().any(|code| digits.starts_with(code)))
        }
        None if hex.bytes().all(|byte| byte.is_ascii_digit()) => hex.len() >= 10,
        None => hex.bytes().any(|byte| byte.is_ascii_digit()),
    }
}
