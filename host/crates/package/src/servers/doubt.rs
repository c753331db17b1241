//! Decides which words of a command line, and which URLs, are clearly not secret. All others are doubtful.

use std::path::Path;

use modhost_common::release::destination::is_flag;
use modhost_protocol::manifest::references;

use super::{
    launcher::{PACKAGE_FLAGS, SUBCOMMANDS, is_script, launched_at},
    secrecy::{has_no_text, is_secret_name, looks_secret},
};

/// The usual subcommands of servers themselves.
const SERVER_SUBCOMMANDS: [&str; 6] = ["mcp", "run", "serve", "server", "start", "stdio"];
/// A placeholder for a reference, whose value is in the vault already.
const REFERENCE: &str = "*";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Verdict {
    Plain,
    Doubtful,
    /// It stands where a password does, or has the form of a login.
    Secret,
}

/// Returns a verdict for each space-separated piece of each word, since a word may be a whole shell command.
pub(super) fn of_command(words: &[String]) -> Vec<Vec<Verdict>> {
    let launched = launched_at(words);
    let judge = |(index, word): (usize, &String)| {
        let word = without_references(word);
        let flag = index.checked_sub(1).map(|before| words[before].as_str()).filter(|before| is_flag(before));
        let is_launchers = index <= launched;
        let is_package =
            index == launched || (is_launchers && flag.is_some_and(|flag| PACKAGE_FLAGS.contains(&flag)));
        if index == 0 || (is_package && is_package_name(&word) && !flag.is_some_and(is_password_name)) {
            return vec![Verdict::Plain];
        }
        let mut name = flag.unwrap_or_default();
        let pieces = word.split(' ').map(|piece| {
            if piece.is_empty() {
                return Verdict::Plain;
            }
            let verdict = of_piece(name, piece);
            name = if is_flag(piece) || piece.ends_with(':') { piece } else { "" };
            verdict
        });
        pieces.collect()
    };
    words.iter().enumerate().map(judge).collect()
}

/// Whether a URL has no login, no random part in its path, and only switches and counts in its query.
pub(super) fn is_plain_url(url: &str) -> bool {
    let url = without_references(url);
    let (place, query) = url.split_once(['?', '#']).unwrap_or((&url, ""));
    let place = place.split_once("://").map_or(place, |(_, rest)| rest);
    let (authority, path) = place.split_once('/').unwrap_or((place, ""));
    let has_login = authority.rsplit_once('@').is_some_and(|(login, _)| !login.ends_with(REFERENCE));
    let is_plain_pair = |pair: &str| {
        let (name, value) = pair.split_once('=').unwrap_or(("", pair));
        has_no_text(value)
            || is_switch(value)
            || (is_count(value) && name.len() > 1 && !is_password_name(name))
    };
    !has_login
        && !authority.contains(';')
        && !looks_secret("", authority)
        && path.split('/').all(|segment| is_plain_word(segment.trim_start_matches('@')))
        && query.split(['&', '#']).all(is_plain_pair)
}

/// Whether a value is a simple switch, which cannot hide a secret.
pub(super) fn is_switch(value: &str) -> bool {
    ["true", "false"].iter().any(|switch| value.eq_ignore_ascii_case(switch))
}

/// Wider than [`is_secret_name`], since names are also run together, as in `MYSQLPASS`.
pub(super) fn is_password_name(name: &str) -> bool {
    let lowercase = name.to_ascii_lowercase();
    let mut words = lowercase.split(|c: char| !c.is_ascii_alphanumeric());
    let has_ending =
        |word: &str| ["pass", "pw", "pwd", "key", "cred", "creds"].iter().any(|end| word.ends_with(end));
    is_secret_name(name)
        || words.any(|word| has_ending(word) || ["login", "pin", "code", "psk", "license"].contains(&word))
}

/// `name` is the flag or the label before it, or empty.
fn of_piece(name: &str, piece: &str) -> Verdict {
    let is_only_references = piece.contains(REFERENCE) && has_no_text(piece);
    if is_switch(piece) || is_only_references || ["{}", "[]", "Bearer", "Basic"].contains(&piece) {
        return Verdict::Plain;
    }
    if ["-p", "-P"].contains(&name) || (is_password_name(name) && !name.starts_with("--no-")) {
        let is_next_flag = is_flag(piece) && is_plain_word(piece);
        let is_file = is_plain_path(piece) && piece.matches('/').count() > 1;
        return match (is_next_flag || is_file, is_count(piece)) {
            (true, _) => Verdict::Plain,
            // It may as well be a port or a limit.
            (_, true) => Verdict::Doubtful,
            _ => Verdict::Secret,
        };
    }
    if is_flag(piece) || piece.strip_suffix(':').is_some_and(is_identifier) || is_plain_path(piece) {
        return Verdict::Plain;
    }
    if let Some((label, value)) = piece.split_once('=').filter(|(label, _)| is_identifier(label)) {
        return of_piece(label, value);
    }
    if let Some(letters) = piece.strip_prefix('-') {
        let has_password = letters.starts_with('p') && !["path", "port"].contains(&letters);
        let is_word = letters.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-');
        return match (has_password, is_word) {
            (true, false) => Verdict::Secret,
            (false, true) => Verdict::Plain,
            _ => Verdict::Doubtful,
        };
    }
    if piece.contains("://") {
        return if is_plain_url(piece) { Verdict::Plain } else { Verdict::Doubtful };
    }
    if is_login(piece) {
        return Verdict::Secret;
    }
    let is_variable =
        ["-e", "--env"].contains(&name) && is_identifier(piece) && piece == piece.to_uppercase();
    // A flag of one letter does not say what its value is, and a variable or a header is secret unless it is marked.
    let is_explained = name.starts_with("--") && !is_password_name(piece);
    // With no flag before it, any other word could be a password.
    let is_known_form = SUBCOMMANDS.contains(&piece)
        || SERVER_SUBCOMMANDS.contains(&piece)
        || is_address(piece)
        || (is_file_name(piece) && is_script(Path::new(piece)));
    let is_words = piece.split(',').all(|item| is_plain_word(item) || is_file_name(item) || is_address(item));
    if is_variable || (is_explained && is_words) || (name.is_empty() && is_known_form) {
        Verdict::Plain
    } else {
        Verdict::Doubtful
    }
}

fn without_references(text: &str) -> String {
    let places: Vec<_> = references(text).map(|(place, ..)| place).collect();
    let mut text = text.to_owned();
    places.into_iter().rev().for_each(|place| text.replace_range(place, REFERENCE));
    text
}

fn is_package_name(word: &str) -> bool {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || "@/:._-+=~^<>[],#".contains(c);
    if let Some((scheme, rest)) = word.split_once("://") {
        let authority = rest.split('/').next().unwrap_or_default().trim_start_matches("git@");
        return scheme.starts_with("git+") && !authority.contains('@') && word.chars().all(is_legal);
    }
    // An image's name is in lowercase, which tells it from `user:Password`.
    word.chars().all(is_legal) && !(word.contains(':') && word.contains(char::is_uppercase))
}

/// `user:password@host` or `user/password@host`, as database clients take them.
fn is_login(piece: &str) -> bool {
    let login = piece.rsplit_once('@').and_then(|(login, _)| login.split_once([':', '/']));
    login.is_some_and(|(user, password)| is_identifier(user) && password != REFERENCE)
}

fn is_identifier(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

fn is_count(text: &str) -> bool {
    (1..=5).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Lowercase words and small numbers, as in `read-only`, `us-east-1` or `v2`.
fn is_plain_word(text: &str) -> bool {
    const LONGEST_WORD: usize = 20;
    let is_plain = |part: &str| {
        let is_word = part.len() <= LONGEST_WORD && part.bytes().all(|byte| byte.is_ascii_lowercase());
        let is_abbreviation =
            part.len() <= 3 && part.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit());
        is_word || is_abbreviation || is_count(part) || part == REFERENCE
    };
    text.split(['-', '_', '.']).all(is_plain)
}

/// Such as `dist/index.js`. Without the extension it could be `user/password`.
fn is_file_name(text: &str) -> bool {
    Path::new(text).extension().is_some() && text.split('/').all(is_plain_word)
}

fn is_address(text: &str) -> bool {
    let is_host = |host: &str| host == "localhost" || (host.contains('.') && is_plain_word(host));
    text.split_once(':').is_some_and(|(host, port)| is_host(host) && is_count(port))
}

/// Whether the text is clearly a path. A leading slash is not enough, since base64 may have one too.
fn is_plain_path(text: &str) -> bool {
    let is_plain = |part: &str| {
        let path = Path::new(part);
        let has_folder = path.parent().is_some_and(|folder| folder.parent().is_some() && folder.is_dir());
        (path.is_absolute() && (path.exists() || has_folder))
            || part.split('/').all(|segment| is_plain_word(&lowercase_initial(segment)))
    };
    // A volume's options follow its two paths.
    let is_part = |part: &str| part.starts_with('/') || ["ro", "rw", "z"].contains(&part);
    text.starts_with('/') && text.split([':', ',']).all(|part| is_part(part) && is_plain(part))
}

fn lowercase_initial(word: &str) -> String {
    let mut letters = word.chars();
    letters.next().map(|initial| initial.to_ascii_lowercase()).into_iter().chain(letters).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn worst(line: &str) -> Verdict {
        let words: Vec<_> = line.split('|').map(String::from).collect();
        of_command(&words).into_iter().flatten().max().unwrap()
    }

    #[test]
    fn everyday_commands_are_plain() {
        for line in [
            "npx|-y|@modelcontextprotocol/server-filesystem@2026.8.31|/Users/ada/Documents|/tmp",
            "npx|-p|context7-mcp@1.0.0|context7|serve|--transport|stdio|--port=8080|--read-only",
            "uvx|--from|git+https://github.com/a/b2@v1.0|serve|--region|us-east-1",
            "docker|run|-i|--rm|-e|GITHUB_TOKEN|-p|80:80|-v|/srv/data:/data:ro|ghcr.io/github/github-mcp-server:v0.5",
            "python3.12|-m|mcp_server_time|--key-file|/etc/hosts|dist/index.js|{}|localhost:5432",
            "npx|mcp-remote|https://example.com/v1/mcp?readonly=true|--header|Authorization: Bearer ${secrets.token}",
            "serve|--password|${secrets.password}|pg://me:${secrets.p}@db/app|--no-auth|stdio",
        ] {
            assert_eq!(worst(line), Verdict::Plain, "{line}");
        }
    }

    #[test]
    fn what_could_be_a_password_is_not() {
        for line in [
            "db|-u|ada|-p|tiger",
            "npx|-y|db-server|-P|tiger",
            "db|-pTiger1",
            "db|--dbpass=tiger",
            "db|scott/tiger@db.example:1521/main",
            "docker|run|-e|MYSQLPASS=tiger|image",
            "sh|-c|exec db -p tiger",
            "db|--header|X-Login: ada:tiger",
            "db|-p|!@#$",
            "db|--password|--S3cret",
            "db|-p|/Tiger",
        ] {
            assert_eq!(worst(line), Verdict::Secret, "{line}");
        }
        for line in [
            "db|ada|hunter2",
            "db|tiger",
            "db|serve|correct-horse",
            "db|4821",
            "db|-w|tiger",
            "db|admin|SWORD_FISH",
            "db|/p:Tiger",
            "db|--header|X-Team: tiger",
            "docker|run|-e|DBP=tiger|image",
            "docker|run|--user|scott:Tig3r|image",
            "uvx|--find-links|https://index.example/AbCd1234/simple/|package",
            "db|-ptiger",
            "db|-p|1234",
            "db|scott/tiger",
            "db|--user|ada:tiger",
            "db|my-password",
            "db|/Jalr/K7MDENG/bPx",
            "db|{\"p\":\"tiger\"}",
            "db|https://example.com/mcp?u=ada",
            "uvx|git+https://Tiger1@example.com/a.git",
            "python3|-c|connect('ada',\n'tiger')",
        ] {
            assert_eq!(worst(line), Verdict::Doubtful, "{line}");
        }
    }

    #[test]
    fn a_url_is_plain_only_without_room_for_a_credential() {
        for url in [
            "http://127.0.0.1:1/mcp",
            "https://a.example/@org/v2/mcp?limit=10&key=${secrets.k}",
            "${secrets.url}",
        ] {
            assert!(is_plain_url(url), "{url}");
        }
        for url in [
            "https://ada@a.example/",
            "https://a.example/s/Xy12ab/mcp",
            "https://a.example/?p=1234",
            "https://a.example/#x",
        ] {
            assert!(!is_plain_url(url), "{url}");
        }
    }
}
