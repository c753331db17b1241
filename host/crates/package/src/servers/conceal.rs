//! Takes the secrets out of a server's variables, headers, arguments and URL, and leaves references in their place.

use std::collections::BTreeSet;

use modhost_common::{
    error::{Code, Result},
    release::destination::is_flag,
};
use modhost_protocol::manifest::references;

use super::{
    ServerSpec, TOKEN, doubt,
    doubt::Verdict,
    secrecy::{Vault, looks_secret},
};

/// The mark in `plain` or `secret` that stands for a server's URL.
const URL: &str = "url";
/// The key of what follows a URL's origin.
const PATH: &str = "path";

/// How much counts as secret. What the operator has marked as plain never does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SecretSearch {
    /// Only what looks secret. A person wrote the rest into a set-up file, and so says that it is not.
    Written,
    /// Also every variable and header, a doubtful URL, and what stands where a password does.
    Stored,
    /// Also every doubtful argument.
    Printed,
}

impl ServerSpec {
    /// Returns a copy with references in place of secrets. Its `secrets` holds exactly those that it refers to.
    pub(super) fn concealed(&self, search: SecretSearch) -> Self {
        let mut vault = Vault(self.secrets.clone());
        let mut take = |mark: &str, key: &str, value: &str, is_doubtful: bool| {
            if self.plain.contains(mark) {
                value.into()
            } else if self.secret.contains(mark) || (is_doubtful && search != SecretSearch::Written) {
                vault.take(key, value)
            } else {
                vault.take_if_secret(key, value)
            }
        };
        let mut spec = self.clone();
        for (name, value) in &mut spec.env {
            *value = take(name, name, value, is_doubtful_value(value));
        }
        for (name, value) in &mut spec.headers {
            let token =
                value.trim().strip_prefix("Bearer ").filter(|_| name.eq_ignore_ascii_case("authorization"));
            *value = match token {
                Some(token) => format!("Bearer {}", take(name, TOKEN, token.trim(), true)),
                None => take(name, name, value, is_doubtful_value(value)),
            };
        }
        spec.url = spec.url.map(|url| {
            let is_doubtful = !doubt::is_plain_url(&url);
            let is_whole =
                search == SecretSearch::Written || self.secret.contains(URL) || self.plain.contains(URL);
            match split_origin(&url).filter(|_| is_doubtful && !is_whole) {
                Some((origin, rest)) => format!("{origin}{}", take(URL, PATH, rest, true)),
                None => take(URL, URL, &url, is_doubtful),
            }
        });
        spec.command = self.concealed_command(search, &mut vault);
        let used: BTreeSet<_> = spec.texts().flat_map(|text| references(text)).map(|(.., key)| key).collect();
        vault.0.retain(|key, _| used.contains(key.as_str()));
        Self { secrets: vault.0, ..spec }
    }

    fn concealed_command(&self, search: SecretSearch, vault: &mut Vault) -> Vec<String> {
        let is_plain = |index| is_marked(&self.command, index, &self.plain);
        let mut words = self.command.clone();
        for index in (1..words.len()).filter(|index| is_marked(&self.command, *index, &self.secret)) {
            words[index] = take_argument(&words, index, vault);
        }
        for index in (1..words.len()).filter(|index| search != SecretSearch::Written && !is_plain(*index)) {
            let is_taken = |url: &str| {
                looks_secret("", url) || (search == SecretSearch::Printed && !doubt::is_plain_url(url))
            };
            let word = words[index].clone();
            let (label, url) =
                word.split_at(word.find("=http").filter(|_| word.starts_with("--")).map_or(0, |at| at + 1));
            if let Some((origin, rest)) = split_origin(url).filter(|_| is_taken(url)) {
                words[index] = format!("{label}{origin}{}", vault.take(PATH, rest));
            }
        }
        let mut words = vault.take_from_arguments(&words, is_plain);
        let least = match search {
            SecretSearch::Written => return words,
            SecretSearch::Stored => Verdict::Secret,
            SecretSearch::Printed => Verdict::Doubtful,
        };
        for (index, verdicts) in
            doubt::of_command(&words).into_iter().enumerate().filter(|(index, _)| !is_plain(*index))
        {
            // In a line for a shell, the other pieces stay, since they say which program runs.
            let is_line = search == SecretSearch::Stored && verdicts.first() < Some(&least);
            let pieces: Vec<_> = words[index].split(' ').map(String::from).collect();
            if is_line && pieces.len() == verdicts.len() {
                let pieces = pieces.iter().zip(verdicts).map(|(piece, verdict)| {
                    if verdict >= least { vault.take("", piece) } else { piece.clone() }
                });
                words[index] = pieces.collect::<Vec<_>>().join(" ");
            } else if verdicts.iter().any(|verdict| *verdict >= least) {
                words[index] = take_argument(&words, index, vault);
            }
        }
        words
    }

    /// The `plain` marks that keep every literal value in this server from being concealed.
    pub(super) fn marks_for_literals(&self) -> BTreeSet<String> {
        let concealed = Self { plain: BTreeSet::new(), ..self.clone() }.concealed(SecretSearch::Printed);
        let variables = self.env.iter().zip(&concealed.env);
        let headers = self.headers.iter().zip(&concealed.headers);
        let named =
            variables.chain(headers).filter(|(before, after)| before != after).map(|((name, _), _)| name);
        let words = self.command.iter().zip(&concealed.command).filter(|(before, after)| before != after);
        let url = (self.url != concealed.url).then(|| URL.to_owned());
        named.chain(words.map(|(word, _)| word)).cloned().chain(url).collect()
    }

    /// Refuses a mark that matches nothing, since a misspelt one would leave a secret exposed.
    pub(super) fn check_marks(&self) -> Result<()> {
        for (flag, marks) in [("--plain", &self.plain), ("--secret", &self.secret)] {
            // The mark is not quoted, since it may be the secret.
            if marks.iter().any(|mark| !self.has_place_for(mark)) {
                return Err(Code::InvalidArguments
                    .because(format!("{flag} names nothing that the server has"))
                    .fix("name a variable, a header, `url`, an argument, or the flag before an argument"));
            }
        }
        if self.plain.is_disjoint(&self.secret) {
            return Ok(());
        }
        Err(Code::InvalidArguments
            .because("a value is marked both plain and secret")
            .fix("keep one of the two"))
    }

    pub fn has_place_for(&self, mark: &str) -> bool {
        let only = BTreeSet::from([mark.to_owned()]);
        self.env.contains_key(mark)
            || self.headers.contains_key(mark)
            || (self.url.is_some() && mark == URL)
            || (1..self.command.len()).any(|index| is_marked(&self.command, index, &only))
    }
}

/// An HTTP URL's origin with the mark that ends it, and the rest. The origin stays in the open, since it says which server
/// the other secrets are for. `None` if it may itself hold a secret.
fn split_origin(url: &str) -> Option<(&str, &str)> {
    let authority = url.strip_prefix("https://").or_else(|| url.strip_prefix("http://"))?;
    let end = url.len() - authority.len() + authority.find(['/', '?'])? + 1;
    let (origin, rest) = url.split_at(end);
    let is_literal = references(url).next().is_none() && !url.contains(char::is_whitespace);
    (is_literal && !rest.is_empty() && doubt::is_plain_url(origin)).then_some((origin, rest))
}

fn is_doubtful_value(value: &str) -> bool {
    !value.trim().is_empty() && !doubt::is_switch(value)
}

/// A mark is the argument itself, the flag before it, or what stands before its `=`.
fn is_marked(words: &[String], index: usize, marks: &BTreeSet<String>) -> bool {
    let word = &words[index];
    let flag = index.checked_sub(1).map(|before| &words[before]).filter(|before| is_flag(before));
    let label = word.split_once('=').map(|(label, _)| label);
    (marks.contains(word) && !is_flag(word))
        || flag.is_some_and(|flag| marks.contains(flag))
        || label.is_some_and(|label| marks.contains(label))
}

/// The secret is named after the argument's flag.
fn take_argument(words: &[String], index: usize, vault: &mut Vault) -> String {
    let before = &words[index - 1];
    let word = &words[index];
    let is_variable =
        |name: &str| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_');
    let is_label =
        |label: &str| label.starts_with("--") || (is_variable(label) && ["-e", "--env"].contains(&&**before));
    match word.split_once('=').filter(|(label, _)| is_label(label) && !label.contains(' ')) {
        Some((label, value)) => format!("{label}={}", vault.take(label, value)),
        None => vault.take(if is_flag(before) { before } else { "" }, word),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn concealed(spec: Value, search: SecretSearch) -> Value {
        let spec: ServerSpec = serde_json::from_value(spec).unwrap();
        spec.check_marks().unwrap();
        let ServerSpec { command, env, url, headers, secrets, .. } = spec.concealed(search);
        json!({"command": command.join(" "), "env": env, "url": url, "headers": headers, "secrets": secrets})
    }

    #[test]
    fn variables_and_headers_are_secret_unless_they_are_marked_plain() {
        let env = json!({"MYSQLPASS": "tiger", "REGION": "eu", "API_KEY": "public", "DEBUG": "true", "EMPTY": "",
                         "AUTH": "Bearer ${secrets.a}", "LOGIN": "ada:${secrets.a}"});
        let found =
            concealed(json!({"command": ["db"], "env": env, "plain": ["API_KEY"]}), SecretSearch::Stored);
        assert_eq!(found["secrets"], json!({"MYSQLPASS": "tiger", "REGION": "eu", "LOGIN": "ada:"}));
        assert_eq!([&found["env"]["API_KEY"], &found["env"]["AUTH"]], ["public", "Bearer ${secrets.a}"]);

        let headers = json!({"X-Login": "ada:tiger", "X-Team": "blue", "Authorization": "Bearer abc"});
        let remote = json!({"url": "https://a.example/mcp?u=ada", "headers": headers, "plain": ["X-Team"]});
        let secrets = json!({"X-Login": "ada:tiger", "token": "abc", "path": "mcp?u=ada"});
        assert_eq!(concealed(remote.clone(), SecretSearch::Stored)["secrets"], secrets);
        assert_eq!(concealed(remote, SecretSearch::Written)["secrets"], json!({"token": "abc"}));
    }

    #[test]
    fn what_names_the_server_stays_beside_a_secret() {
        let command = ["sh", "-c", "exec a.py -p tiger", "--to=https://a.example/mcp?api_key=abc"];
        let found = concealed(json!({"command": command}), SecretSearch::Stored);
        assert_eq!(
            found["command"],
            "sh -c exec a.py -p ${secrets.argument} --to=https://a.example/${secrets.path}"
        );
        assert_eq!(found["secrets"], json!({"argument": "tiger", "path": "mcp?api_key=abc"}));
    }

    #[test]
    fn an_argument_is_marked_by_itself_or_by_its_flag() {
        let spec = json!({"command": ["db", "--user", "ada", "tiger", "--zone=b", "-p", "Public1", "Maybe1"],
                          "secret": ["--user", "tiger", "--zone"], "plain": ["-p"]});
        let stored = "db --user ${secrets.user} ${secrets.argument} --zone=${secrets.zone} -p Public1 Maybe1";
        assert_eq!(concealed(spec.clone(), SecretSearch::Stored)["command"], stored);
        assert_eq!(concealed(spec, SecretSearch::Printed)["secrets"]["argument-2"], "Maybe1");

        let misspelt: ServerSpec =
            serde_json::from_value(json!({"command": ["db", "tiger"], "secret": ["tigre"]})).unwrap();
        assert!(!misspelt.check_marks().unwrap_err().to_string().contains("tigre"));
    }
}
