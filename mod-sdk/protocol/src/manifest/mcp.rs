//! The `mcp` field: a server that speaks the Model Context Protocol, and the values that its texts refer to.

use std::{collections::BTreeMap, ops::Range, path::PathBuf};

use super::{
    declarations::check_variable_name,
    fields::{Field, Object},
    policy::read_absolute_path,
};
use crate::messages::ValueKind;

/// Stands for the release's folder.
pub const PACKAGE: &str = "${package}";

/// In its texts, `${settings.KEY}` and `${secrets.KEY}` stand for the mod's values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum McpServer {
    /// It speaks on standard input and output. `words` is never empty.
    Command { words: Vec<String>, env: BTreeMap<String, String>, cwd: Option<PathBuf> },
    /// It speaks Streamable HTTP.
    Remote { url: String, headers: BTreeMap<String, String> },
}

impl McpServer {
    /// The settings and secrets that it refers to.
    pub fn references(&self) -> impl Iterator<Item = (ValueKind, &str)> {
        let (list, map) = match self {
            Self::Command { words, env, .. } => (words.as_slice(), env),
            Self::Remote { url, headers } => (std::slice::from_ref(url), headers),
        };
        list.iter().chain(map.values()).flat_map(|text| references(text)).map(|(_, kind, key)| (kind, key))
    }

    /// The variable that holds this value and nothing else.
    pub fn variable_of(&self, kind: ValueKind, key: &str) -> Option<&str> {
        let Self::Command { env, .. } = self else { return None };
        env.iter().find(|(_, text)| sole_reference(text) == Some((kind, key))).map(|(name, _)| name.as_str())
    }

    /// With the values in place. Each is a list: of one text, of a setting's items, or empty if it is unset.
    ///
    /// An argument, variable or header that refers to an unset one is left out. `None` if that leaves no program or URL.
    pub fn filled<'v>(
        &self,
        package: &str,
        value_of: impl Fn(ValueKind, &str) -> &'v [String],
    ) -> Option<Self> {
        let fill = |text: &String| {
            let (mut filled, mut copied) = (String::new(), 0);
            for (place, kind, key) in references(text) {
                let value = Some(value_of(kind, key)).filter(|items| !items.is_empty())?;
                filled.extend([text[copied..place.start].replace(PACKAGE, package), value.join(",")]);
                copied = place.end;
            }
            Some(filled + &text[copied..].replace(PACKAGE, package))
        };
        let fill_word = |(index, word): (usize, &String), words: &[String]| {
            let lost_value = words.get(index + 1).and_then(|next| sole_reference(next));
            match sole_reference(word) {
                Some((kind, key)) => value_of(kind, key).to_vec(),
                None if lost_value
                    .is_some_and(|(kind, key)| value_of(kind, key).is_empty() && takes_a_value(word)) =>
                {
                    Vec::new()
                }
                None => Vec::from_iter(fill(word)),
            }
        };
        let fill_each = |map: &BTreeMap<String, String>| {
            map.iter().filter_map(|(name, text)| Some((name.clone(), fill(text)?))).collect()
        };
        Some(match self {
            Self::Command { words, env, cwd } => {
                fill(words.first()?)?;
                Self::Command {
                    words: words.iter().enumerate().flat_map(|word| fill_word(word, words)).collect(),
                    env: fill_each(env),
                    cwd: cwd.clone(),
                }
            }
            Self::Remote { url, headers } => Self::Remote { url: fill(url)?, headers: fill_each(headers) },
        })
    }

    pub(super) fn read(field: &Field<'_>) -> Option<Self> {
        let mut object = field.object()?;
        let server = match (object.get("command"), object.get("url")) {
            (Some(command), None) => {
                let env = read_texts(&mut object, "env", check_variable_name);
                let cwd = object.get("cwd").and_then(|cwd| read_absolute_path(&cwd));
                command.argument_list().map(|words| Self::Command { words, env, cwd })
            }
            (None, Some(url)) => {
                let headers = read_texts(&mut object, "headers", check_header_name);
                let is_url =
                    |text: &String| ["http://", "https://", "${"].iter().any(|start| text.starts_with(start));
                let fix = r#"write it like "https://example.com/mcp""#;
                url.expect(url.string().filter(is_url), "an HTTP URL", fix)
                    .map(|url| Self::Remote { url, headers })
            }
            _ => {
                field.error(
                    "it takes either `command` or `url`",
                    r#"write it like {"command": ["npx", "-y", "a-server"]}"#,
                );
                return None;
            }
        };
        object.finish();
        server
    }
}

/// Where each `${settings.KEY}` and `${secrets.KEY}` stands in a text.
pub fn references(text: &str) -> impl Iterator<Item = (Range<usize>, ValueKind, &str)> {
    text.match_indices("${").filter_map(|(start, _)| {
        let inside = text[start + 2..].split_once('}')?.0;
        let (kind, key) = match inside.split_once('.').filter(|_| !inside.contains("${"))? {
            ("settings", key) => (ValueKind::Setting, key),
            ("secrets", key) => (ValueKind::Secret, key),
            _ => return None,
        };
        Some((start..start + inside.len() + 3, kind, key))
    })
}

fn sole_reference(word: &str) -> Option<(ValueKind, &str)> {
    references(word).find(|(place, ..)| place.len() == word.len()).map(|(_, kind, key)| (kind, key))
}

/// Left without its value, a flag would take the next word for it. So each is taken for one, but for the usual switches.
fn takes_a_value(word: &str) -> bool {
    const SWITCHES: [&str; 17] = [
        "", "allow", "debug", "disable", "dry", "enable", "no", "only", "q", "quiet", "readonly", "safe",
        "stdio", "strict", "v", "verbose", "y",
    ];
    let name = word.trim_start_matches('-').to_lowercase();
    word.starts_with('-')
        && !name.contains('=')
        && !name.split(['-', '_']).any(|part| SWITCHES.contains(&part))
}

fn read_texts(
    object: &mut Object<'_>,
    name: &'static str,
    check_name: fn(&str) -> Result<(), &'static str>,
) -> BTreeMap<String, String> {
    let Some(texts) = object.get(name).and_then(|field| field.object()) else { return BTreeMap::new() };
    let entry = |(name, field): (&String, Field<'_>)| {
        check_name(name)
            .map_err(|problem| field.error(format!("this {problem}"), "rename or remove it"))
            .ok()?;
        Some((name.clone(), field.string()?))
    };
    texts.entries().filter_map(entry).collect()
}

fn check_header_name(name: &str) -> Result<(), &'static str> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    if !name.is_empty() && name.bytes().all(is_legal) { Ok(()) } else { Err("is not a header's name") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_references_are_filled_and_what_is_unset_is_left_out() {
        let command = |words: &[&str]| McpServer::Command {
            words: words.iter().map(|word| word.to_string()).collect(),
            env: BTreeMap::new(),
            cwd: None,
        };
        let written =
            command(&["sh", "${HOME}${${secrets.a}:${secrets.a}", "--b=${settings.b}", "${secrets.a"]);
        let (a, list) = (["${settings.b}".to_owned()], ["x".to_owned(), "y z".to_owned()]);
        let fill = |server: McpServer| {
            server.filled("/p", |_, key| match key {
                "a" => &a,
                "list" => &list,
                _ => &[],
            })
        };
        assert_eq!(
            fill(written),
            Some(command(&["sh", "${HOME}${${settings.b}:${settings.b}", "${secrets.a"]))
        );
        assert_eq!(fill(command(&["${settings.b}", "x"])), None);
        let written = [
            "${package}/s",
            "--db",
            "${settings.path}",
            "--safe",
            "${settings.b}",
            "${settings.list}",
            "-l=${settings.list}",
        ];
        assert_eq!(fill(command(&written)), Some(command(&["/p/s", "--safe", "x", "y z", "-l=x,y z"])));
    }
}
