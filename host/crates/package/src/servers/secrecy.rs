//! Tells which values look secret, and collects those that are taken out of a server.

use std::collections::BTreeMap;

use modhost_protocol::manifest::references;

/// These mark a name as secret when they are a whole word of it.
const SECRET_WORDS: [&str; 12] =
    ["auth", "bearer", "dsn", "jwt", "key", "keys", "pass", "pat", "pw", "pwd", "sig", "webhook"];
/// These mark a name as secret wherever they occur in it.
const SECRET_PARTS: [&str; 9] = [
    "accesskey",
    "apikey",
    "authorization",
    "cookie",
    "credential",
    "passphrase",
    "passw",
    "secret",
    "token",
];
/// How the keys of well-known services begin.
const KEY_PREFIXES: [&str; 14] = [
    "AIza",
    "AKIA",
    "eyJ",
    "gho_",
    "ghp_",
    "github_pat_",
    "glpat-",
    "hf_",
    "ntn_",
    "sk-",
    "sk_",
    "tvly-",
    "xoxb-",
    "xoxp-",
];
/// The schemes of an `Authorization` header.
const SCHEMES: [&str; 3] = ["basic", "bearer", "token"];
const RANDOM_LENGTH: usize = 24;
/// Literal text this short cannot hold a name and its secret, and masking it would garble a log.
const SHORT_LITERAL: usize = 5;

/// The secrets that have been taken out so far, by key.
pub(super) struct Vault(pub BTreeMap<String, String>);

pub(super) fn looks_secret(name: &str, value: &str) -> bool {
    let is_path = ["/", "~/", "./", "../"].iter().any(|start| value.starts_with(start));
    let is_count = value.len() <= 6
        && value.bytes().all(|byte| byte.is_ascii_digit())
        && !name.to_ascii_lowercase().contains("pass");
    let is_flag = ["true", "false"].contains(&&*value.to_ascii_lowercase());
    match () {
        () if value.trim().is_empty() || is_count || is_flag => false,
        // Base64 may begin with a slash too.
        () if is_path => {
            is_secret_name(name)
                && !value.contains('.')
                && !std::path::Path::new(value)
                    .parent()
                    .is_some_and(|above| above.is_dir() && above.parent().is_some())
        }
        () => is_secret_name(name) || holds_secret(value),
    }
}

pub(super) fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let words: Vec<_> = name.split(|c: char| !c.is_ascii_alphanumeric()).collect();
    words.iter().any(|word| SECRET_WORDS.contains(word))
        || SECRET_PARTS.iter().any(|part| words.concat().contains(part))
}

pub(super) fn has_no_text(value: &str) -> bool {
    !value.chars().any(char::is_alphanumeric)
}

pub(super) fn reference_to(key: &str) -> String {
    format!("${{secrets.{key}}}")
}

/// The texts before, between and after its references.
fn literals(value: &str) -> Vec<&str> {
    let places: Vec<_> = references(value).map(|(place, ..)| place).collect();
    let starts = [0].into_iter().chain(places.iter().map(|place| place.end));
    let ends = places.iter().map(|place| place.start).chain([value.len()]);
    starts.zip(ends).map(|(start, end)| &value[start..end]).collect()
}

fn holds_secret(value: &str) -> bool {
    // As in a query, a connection string or JSON.
    let names_one = |part: &str| {
        let Some((name, value)) = part.split_once('=').or_else(|| part.split_once("\":")) else {
            return false;
        };
        let value = value.trim_matches(['"', '\'', ' ']);
        is_secret_name(name) && !["", "Bearer"].contains(&value) && looks_secret(name, value)
    };
    let login = value.split_once("://").map(|(_, rest)| rest).or(value.contains("@tcp(").then_some(value));
    let password = login.and_then(|rest| rest.split('/').next()?.rsplit_once('@')?.0.split_once(':'));
    if password.is_some_and(|(_, password)| !password.is_empty())
        || value.split(['?', '&', ';', ',', '{', '}']).any(names_one)
    {
        return true;
    }
    // A commit's or an image's digest is random too.
    let is_pinned = ["git+", "github:", "sha256:"].iter().any(|mark| value.contains(mark));
    let is_random = |part: &str| {
        let is_digit_then_letter = |pair: &[u8]| pair[0].is_ascii_digit() && pair[1].is_ascii_alphabetic();
        !is_pinned
            && part.len() >= RANDOM_LENGTH
            && part.as_bytes().windows(2).filter(|pair| is_digit_then_letter(pair)).count() >= 3
    };
    let has_prefix =
        |part: &str| part.len() >= 12 && KEY_PREFIXES.iter().any(|prefix| part.starts_with(prefix));
    let has_bearer =
        value.split_once("Bearer ").is_some_and(|(_, rest)| rest.starts_with(char::is_alphanumeric));
    has_bearer
        || value.contains("PRIVATE KEY")
        || value
            .split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c))
            .any(|part| has_prefix(part) || is_random(part))
}

impl Vault {
    /// Stores a value and returns its key, which is `name` unless another value already has that key.
    pub fn keep(&mut self, name: &str, value: &str) -> String {
        let name: String = name
            .trim_matches(|c: char| !c.is_ascii_alphanumeric())
            .replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        let name = if name.is_empty() { "argument".into() } else { name };
        let mut keys = (1..).map(|n| if n == 1 { name.clone() } else { format!("{name}-{n}") });
        let key = keys.find(|key| self.0.get(key).is_none_or(|kept| kept == value)).unwrap_or_default();
        self.0.insert(key.clone(), value.into());
        key
    }

    /// Returns the value, with references in place of all its text.
    pub fn take(&mut self, name: &str, value: &str) -> String {
        let is_scheme = |literal: &str| SCHEMES.contains(&&*literal.trim().to_ascii_lowercase());
        self.take_literals(name, value, |literal| !has_no_text(literal) && !is_scheme(literal))
    }

    /// Like `take`, but only if the value looks secret.
    pub fn take_if_secret(&mut self, name: &str, value: &str) -> String {
        let literals = literals(value);
        // Beside a reference, the name says nothing of the rest.
        if !looks_secret(if literals.len() == 1 { name } else { "" }, &literals.concat()) {
            return value.into();
        }
        self.take_literals(name, value, |literal| literal.len() > SHORT_LITERAL)
    }

    /// `is_taken` decides for each literal text between references.
    fn take_literals(&mut self, name: &str, value: &str, is_taken: impl Fn(&str) -> bool) -> String {
        let mut places = references(value).map(|(place, ..)| place);
        let mut taken = String::new();
        for literal in literals(value) {
            if !literal.is_empty() && (literal == value || is_taken(literal)) {
                taken += &reference_to(&self.keep(name, literal));
            } else {
                taken += literal;
            }
            taken.extend(places.next().map(|place| &value[place]));
        }
        taken
    }

    /// Knows `--key VALUE`, `--key=VALUE`, `KEY=VALUE` and `Key: VALUE`, also inside a line for a shell.
    pub fn take_from_arguments(&mut self, words: &[String], is_plain: impl Fn(usize) -> bool) -> Vec<String> {
        let mut taken = Vec::from_iter(words.first().cloned());
        let mut before = "";
        for (index, word) in words.iter().enumerate().skip(1) {
            if is_plain(index) {
                before = word;
                taken.push(word.clone());
                continue;
            }
            if word.starts_with('{') {
                taken.push(self.take_if_secret(std::mem::replace(&mut before, word), word));
                continue;
            }
            // A whole program, or the whole value of a flag.
            let pieces: Vec<_> = if word.contains('\n') || (before.starts_with('-') && is_secret_name(before))
            {
                vec![word.as_str()]
            } else {
                word.split(' ').collect()
            };
            let pieces = pieces.into_iter().map(|piece| match std::mem::replace(&mut before, piece) {
                _ if piece.contains('\n') => piece.into(),
                before => self.take_from_piece(before, piece),
            });
            taken.push(pieces.collect::<Vec<_>>().join(" "));
        }
        taken
    }

    fn take_from_piece(&mut self, before: &str, piece: &str) -> String {
        let is_scheme = |word: &str| {
            ["bearer", "basic"]
                .iter()
                .any(|scheme| word.to_ascii_lowercase().rsplit(':').next() == Some(scheme))
        };
        let is_name = |name: &str| {
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let follows_name = (before.starts_with('-') && !before.contains('=') && !before.starts_with("--no-"))
            || before.ends_with(':');
        let (start, name, value) = match piece.find(['=', ':']).map(|at| piece.split_at(at + 1)) {
            _ if is_scheme(piece) => return piece.into(),
            _ if is_scheme(before) => ("", "token", piece),
            _ if follows_name && is_secret_name(before) && !piece.starts_with('-') => ("", before, piece),
            Some((start, value))
                if is_name(&start[..start.len() - 1])
                    && !value.starts_with("//")
                    && !value.contains("@tcp(")
                    && !start.contains("sha256") =>
            {
                (start, start, value)
            }
            _ if piece.starts_with('-') => return piece.into(),
            _ => ("", "", piece),
        };
        // A shell's quotes stay with the shell, and so do its variables.
        let bare = value.trim_matches(['"', '\'']);
        if bare.starts_with('$') && references(bare).next().is_none() {
            piece.into()
        } else {
            format!("{start}{}", value.replacen(bare, &self.take_if_secret(name, bare), 1))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_told_from_settings() {
        let secret = [
            ("GITHUB_PERSONAL_ACCESS_TOKEN", "x"),
            ("apiKey", "abc"),
            ("PGPASSWORD", "1234"),
            ("AWS_SECRET_ACCESS_KEY", "/Jalr/K7MDENG+bPx"),
            ("DATABASE_URL", "postgres://me:hunter2@db/app"),
            ("ENDPOINT", "https://example.com/mcp?api_key=abc"),
            ("ENDPOINT", "https://example.com/s/9f8a7b6c5d4e3f2a1b0c9d8e7f6a/mcp"),
            ("HEADERS", r#"{"Authorization": "Bearer abc"}"#),
            ("X", "ghp_abcdefghijklmnop"),
            ("CONFIG", r#"{"user":"me","password":"abc"}"#),
            ("DB", "Server=db;Uid=sa;Pwd=abc;"),
            ("DB", "root:abc@tcp(db:3306)/app"),
            ("DB_PW", "abc"),
        ];
        let plain = [
            ("MAX_TOKENS", "4096"),
            ("USE_AUTH", "true"),
            ("KEYBOARD", "de"),
            ("AUTHOR", "me"),
            ("GOOGLE_APPLICATION_CREDENTIALS", "/srv/key.json"),
            ("DATABASE_URL", "postgres://db/app"),
            ("MODEL", "text-embedding-3-large-2024-01-25"),
            ("API_KEY", ""),
        ];
        secret.iter().for_each(|(name, value)| assert!(looks_secret(name, value), "{name}={value}"));
        plain.iter().for_each(|(name, value)| assert!(!looks_secret(name, value), "{name}={value}"));
    }

    #[test]
    fn secrets_are_taken_out_of_arguments() {
        let cases = [
            ("--api-key|one two|--verbose", "--api-key|${secrets.api-key}|--verbose", "one two"),
            (r#"--config|{"braveApiKey": "abc"}"#, "--config|${secrets.config}", r#"{"braveApiKey": "abc"}"#),
            ("pg://me:abc@${secrets.h}/app", "${secrets.argument}${secrets.h}/app", "pg://me:abc@"),
            ("--key|abc|pg://me:${secrets.p}@db", "--key|${secrets.key}|pg://me:${secrets.p}@db", "abc"),
            ("--token=abc|--port=80", "--token=${secrets.token}|--port=80", "abc"),
            (
                "-e|API_KEY=abc|-e|HOME_TOKEN|image",
                "-e|API_KEY=${secrets.API_KEY}|-e|HOME_TOKEN|image",
                "abc",
            ),
            ("--header|Authorization: Bearer abc", "--header|Authorization: Bearer ${secrets.token}", "abc"),
            ("--header|X-Api-Key:abc", "--header|X-Api-Key:${secrets.X-Api-Key}", "abc"),
            ("-c|KEY='abc' A_TOKEN=$B run", "-c|KEY='${secrets.KEY}' A_TOKEN=$B run", "abc"),
            (
                "-y|@a/server@2026.8.31|redis://:pw@db",
                "-y|@a/server@2026.8.31|${secrets.argument}",
                "redis://:pw@db",
            ),
        ];
        for (written, kept, secret) in cases {
            let mut vault = Vault(BTreeMap::new());
            let words = format!("run|{written}").split('|').map(String::from).collect::<Vec<_>>();
            assert_eq!(vault.take_from_arguments(&words, |_| false)[1..].join("|"), kept);
            assert_eq!(vault.0.into_values().collect::<Vec<_>>(), [secret]);
        }
    }
}
