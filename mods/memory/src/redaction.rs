//! Takes secrets and personal details out of a text. All text passes through here before it is stored.

use regex::Captures;

use crate::text::{self, pattern};

const MARK: &str = "[REDACTED]";
/// Of a longer text, only the ends are read. They are so much longer than any field that the cut is never kept.
const MAX_READ_BYTES: usize = 256 * 1024;

/// Redacts first and clips afterwards, since a cut could leave half a secret that no rule knows.
pub fn clean(text: &str, max_bytes: usize) -> String {
    text::clip(redact(&text::clip(&text::plain(text), MAX_READ_BYTES)).trim(), max_bytes)
}

pub fn redact(text: &str) -> String {
    let rules = [
        (
            pattern!(r"(?s)-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----(?:.*?-----END [A-Z0-9 ]*-----|.*)"),
            MARK,
        ),
        // A key whose start the tool has cut off.
        (pattern!(r"(?:[A-Za-z0-9+/=]+(?:\s|\\n)+)+-----END [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----"), MARK),
        (pattern!(r"eyJ[A-Za-z0-9_-]{5,}\.[A-Za-z0-9_-]{2,}\.[A-Za-z0-9_-]*"), MARK),
        (
            pattern!(concat!(
                r"((?-u:\b)|_|\\[nrt])(?:github_pat_[A-Za-z0-9_]{10,}|gh[pousr]_[A-Za-z0-9]{10,}|(?:AKIA|ASIA)[A-Z0-9]{16}|",
                r"(?:sk-|[sr]k_(?:live|test)_|whsec_|glpat-|xox[a-z]-|xapp-|AIza|ya29\.|GOCSPX-|pypi-Ag|dop_v1_|shpat_)[A-Za-z0-9_-]{12,}|",
                r"(?:hf_|npm_|gsk_|xai-|r8_|pplx-|mh[a-z]_)[A-Za-z0-9]{28,}|SG\.[A-Za-z0-9_-]{16,}\.[A-Za-z0-9_-]{16,})",
            )),
            "${1}[REDACTED]",
        ),
        (
            pattern!(r"(hooks\.slack\.com/services/|discord\.com/api/webhooks/)[A-Za-z0-9/_-]+"),
            "${1}[REDACTED]",
        ),
        (
            pattern!(r#"(?i)([a-z][a-z0-9+.-]*://[^\s:/@"']*:)(?:[^\s/]+|[^\s/0-9][^\s@]*)@"#),
            "${1}[REDACTED]@",
        ),
        (pattern!(r"((?-u:\b)(?:mysql|mariadb|mysqldump|sshpass)(?: [^\n]*?)? -p ?)\S+"), "${1}[REDACTED]"),
        (pattern!(r#"(?i)(https?://)[^\s:/@"']{16,}@"#), "${1}[REDACTED]@"),
        (
            pattern!(
                r#"(?i)((?:authorization|cookie)\\?["']?\s*[:=]\s*\\?["']?(?:(?:bearer|basic|token) +["']?)?)[^\n"'\\]+"#
            ),
            "${1}[REDACTED]",
        ),
        (pattern!(r#"((?:^|\s)(?:-u|--user)[ =]["']?[^\s:]+:)[^\s"']*[^\s"'0-9][^\s"']*"#), "${1}[REDACTED]"),
        (
            pattern!(r"(?i)([/\\](?:home|Users)(?:/|\\+))(?:[^/\\\s:]+ [^/\\\s:]+(\\)|[\w.@-]+)"),
            "${1}[USER]${2}",
        ),
    ];
    let text =
        rules.iter().fold(text.to_owned(), |text, (rule, mark)| rule.replace_all(&text, *mark).into_owned());
    let text =
        pattern!(r"(?i)((?-u:\b)bearer[ \t]+[\x22']?)([A-Za-z0-9._~+/=-]+)").replace_all(&text, bearer);
    let text = redact_named(&text);
    pattern!(r"[\w.%+-]+(?:@|%40)(?:[A-Za-z0-9-]+\.)+([A-Za-z]{2,})(?-u:\b)")
        .replace_all(&text, email)
        .into_owned()
}

fn bearer(found: &Captures<'_>) -> String {
    let word = found[2].trim_end_matches('.').to_lowercase();
    let is_prose = ["token", "tokens", "auth", "authentication", "scheme", "header", "realm", "is", "of"]
        .contains(&word.as_str());
    if is_prose { found[0].into() } else { format!("{}{MARK}", &found[1]) }
}

fn email(found: &Captures<'_>) -> String {
    // Git's address at a forge, and pictures such as `logo@2x.png`.
    let is_other = found[0].starts_with("git@")
        || ["png", "jpg", "svg", "webp", "js", "css", "service"].contains(&&found[1]);
    if is_other { found[0].into() } else { "[EMAIL]".into() }
}

/// The values of assignments, JSON keys, query parameters and flags whose names say that they are secret.
fn redact_named(text: &str) -> String {
    let naming = pattern!(concat!(
        r#"([A-Za-z0-9_.-]+)("#,
        // `{"name": NAME, "value": …}`, `define(NAME, …)` and `<NAME>…`.
        r#"\\?["']?,?\s+\\?["']?value\\?["']?:\s*|\\?["'],\s*(?:\\?["']value\\?["']:\s*)?|>|"#,
        r#"\\?["']?\]?[ \t]*(?::=|=>|=|:)[ \t]*|[ \t]+)"#,
    ));
    // What may stand before the value itself: a type, a wrapper, a string's prefix, or a line break.
    let lead = pattern!(concat!(
        r#"^(?:[|>][+-]?\n[ \t]+|(?:[A-Za-z&][\w&\[\]<>|: ]{0,30}=[ \t]*|\n[ \t]*|\{\s*\\?["']value\\?["']:\s*)?"#,
        r#"(?:[\w:.]+\()*[bfru]{0,2}(\\?["'`]))"#,
    ));
    let value = pattern!(
        r#"^(?:\\"(?:[^\\]|\\[^"])*\\"|"(?:[^"\\\n]|\\.)*"?|'[^'\n]*'?|`[^`\n]*`?|\[\s*["'][^\]]*\]|[^\s"',;)}<]+)"#
    );
    let (mut kept, mut at) = (String::new(), 0);
    while let Some(found) = naming.captures_at(text, at) {
        let (name, link, before) = (&found[1], found[2].trim(), &text[..found.get_match().start()]);
        let end = found.get_match().end();
        kept.push_str(&text[at..end]);
        at = end;
        let is_linked = match link {
            "" => name.starts_with("--") || before.ends_with("ENV "),
            ">" => before.ends_with('<'),
            _ if link.ends_with(',') => before.trim_end_matches(['"', '\'', '\\']).ends_with('('),
            _ => true,
        };
        if !is_linked || !is_secret_name(name) {
            continue;
        }
        let skipped = lead
            .captures(&text[end..])
            .map_or(0, |lead| lead.get(1).map_or(lead.get_match().end(), |quote| quote.start()));
        let Some(secret) = value.find(&text[end + skipped..]).map(|found| found.as_str()) else { continue };
        // In a URL, the value ends where the next parameter begins.
        let secret = secret.split('&').next().filter(|_| before.ends_with(['?', '&'])).unwrap_or(secret);
        if !is_code_or_prose(name, link, secret) {
            let quote = ["\\\"", "\"", "'", "`"]
                .into_iter()
                .find(|quote| secret.starts_with(quote))
                .unwrap_or_default();
            kept.extend([&text[end..end + skipped], quote, MARK, quote]);
            at += skipped + secret.len();
        }
    }
    kept + &text[at..]
}

fn is_secret_name(name: &str) -> bool {
    pattern!(concat!(
        r"(?i)(?:secret|passw(?:or)?d|passphrase|credentials?|token|(?:api|access|private|secret|signing|encryption|master|license|auth)[_.-]?key)",
        r"(?:[_.-]?(?:base|id|value|hash|[0-9]+|prod|production|dev|test|staging))?$|",
        r"(?:^|[_.-])(?:pass|pwd|auth|dsn|sig|signature|pat|secrets|passwords)$|_key$|(?-i:[a-z](?:Pass|Pwd|Key)$|(?:SECRET|PASSWORD|TOKEN)_)",
    ))
    .is_match(name)
        && !pattern!(r"(?i)^(?:max|min|num)[_-]?tok|(?:primary|foreign|sort|partition|cache|unique|public|row|idempotency)[_-]?key$").is_match(name)
}

/// Errors are full of `token: expected …`, `password: String` and `token == other`, which a search needs.
fn is_code_or_prose(name: &str, link: &str, value: &str) -> bool {
    let is_marked = ["[REDACTED]", "\"[REDACTED]", "'[REDACTED]", "\\\"[REDACTED]"]
        .iter()
        .any(|mark| value.starts_with(mark));
    let is_plain = pattern!(concat!(
        r"^(?:[-=:{<]$|=|--|\{|::?\w|(?i:null|none|nil|undefined|true|false|&?str|string|required|missing|invalid|expected|expired|",
        r"not|no|is|the|use|permission)[.:]?$|(?:Option|Vec)<)",
    ));
    let is_a_parsers_token = name.eq_ignore_ascii_case("token") && link == ":" && value.len() < 6;
    is_marked || is_a_parsers_token || is_plain.is_match(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Put together here, so that no scanner takes this file for a leak.
    fn token(prefix: &str) -> String {
        format!("{prefix}{}", "Zq9X".repeat(9))
    }

    #[test]
    fn no_kind_of_secret_is_left() {
        let prefixes = [
            "github_pat_11_",
            "ghp_",
            "gho_",
            "sk-",
            "sk-ant-api03-",
            "sk-proj-",
            "sk_live_",
            "xoxb-",
            "AIza",
            "hf_",
            "npm_",
            "glpat-",
        ];
        let mut texts: Vec<_> = prefixes
            .iter()
            .flat_map(|prefix| {
                ["failed with ", "line\\n"].map(|before| format!("{before}{}.", token(prefix)))
            })
            .collect();
        let pem = |end: &str| format!("-----{end} RSA PRIVATE KEY-----");
        texts.extend([
            format!("{}\nZq9X\nZq9X\n{}", pem("BEGIN"), pem("END")),
            format!("{}\\nZq9X", pem("BEGIN")),
            format!("Zq9X\nZq9X==\n{}", pem("END")),
        ]);
        texts.push(format!("AKIA{}", "Z9".repeat(8)));
        texts.extend(
            [
                "eyJhbGciZq9X.eyJzdWZq9X.Zq9X",
                "curl -H 'Authorization: Bearer Zq9X' x",
                "sent bearer Zq9X.",
                "Authorization: Basic Zq9X==",
                "Cookie: a=1; sid=Zq9X",
                "DB_PASSWORD=Zq9X make",
                "export STRIPE_KEY='a Zq9X'",
                "AWS_SECRET_ACCESS_KEY = Zq9X/Zq9X",
                "password: Zq9X",
                "password=a&Zq9X",
                r#"{"apiKey": "a \" Zq9X", "client_secret":"Zq9X", "passwords": ["a", "Zq9X"]}"#,
                r#"{\"access_token\":\"a Zq9X\"}"#,
                "config['token'] = 'Zq9X'",
                "x-api-key: Zq9X",
                "GET /a?b=1&access_token=Zq9X&c=2",
                "login --password Zq9X --token=Zq9X",
                "curl -u me:Zq9X x",
                "postgres://app:p@Zq9X@db.internal/x redis://:Zq9X@h",
                "mail Zq9X+tag@example.co.uk failed",
                r"/home/Zq9X/a /Users/Zq9X C:\Users\Ann Zq9X\a C:\\Users\\Zq9X\\a /mnt/c/Users/Zq9X/a",
                "pass\x1b[0mword=Zq9X",
                r#"password=b'Zq9X', apiKey = f"Zq9X", token: Some("Zq9X")"#,
                r#"password: str = "Zq9X"; const apiKey: string = 'Zq9X'"#,
                r#"{"name":"DB_PASSWORD","value":"Zq9X"} "secret": {"value":"Zq9X"}"#,
                "- name: DB_PASSWORD\n  value: Zq9X",
                "{\"password\":\n \"Zq9X\"} password: |\n  Zq9X\n<password>Zq9X</password>",
                "AccountKey=Zq9X;x openai_key = 'Zq9X' dbPass=Zq9X",
                "ENV API_TOKEN Zq9X\ndefine('DB_PASSWORD', 'Zq9X')",
                "postgres://app:ab/Zq9X@db mysql -u root -pZq9X Zq9X%40example.com",
                r#"Authorization: Bearer "Zq9X""#,
            ]
            .map(String::from),
        );
        for text in texts {
            let cleaned = clean(&text, 1000);
            assert!(!cleaned.contains("Zq9X") && !cleaned.contains("Z9Z9"), "{text} became {cleaned}");
            assert_eq!(clean(&cleaned, 1000), cleaned);
        }
    }

    #[test]
    fn what_a_search_needs_stays() {
        for text in [
            "SyntaxError: Unexpected token '}' at task-runner-for-everything.js:3",
            "unexpected token: `;`",
            "KeyError: 'token'",
            "password: String, if token == other",
            "max_tokens=4096 tokenizer: bert",
            "the bearer token is missing",
            "git@github.com:a/b.git react@18.2.0 @types/node logo@2x.png",
            "use crate::token::Token; docker run -u 1000:1000",
            "Duplicate key: users_pkey",
            "max_token = 4096 PRIMARY_KEY=id ['password', 'email']",
            "http://localhost:5173/@vite/client",
        ] {
            assert_eq!(redact(text), text);
        }
        assert_eq!(
            redact("GET /a?token=abc&c=2 in /home/ann/app.py"),
            "GET /a?token=[REDACTED]&c=2 in /home/[USER]/app.py"
        );
    }

    #[test]
    fn a_secret_where_the_text_is_cut_is_not_left_in_part() {
        let text = format!("{} {} {}", "a".repeat(40), token("ghp_"), "b".repeat(200));
        assert!(!clean(&text, 110).contains("ghp_"));
    }
}
