//! Parses a `SKILL.md`, and tolerates the mistakes that are common in hand-written ones.

use modhost_protocol::text::shorten;
use serde_json::{Map, Value};

const MAX_NAME_BYTES: usize = 256;
/// Four times what the format allows, because real skills exceed its limit.
const MAX_DESCRIPTION_BYTES: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Metadata {
    pub name: Option<String>,
    pub description: String,
    pub is_user_invocable: bool,
    pub is_model_invocable: bool,
}

/// Returns the front matter and the body after it. An error says what is wrong and how to fix it.
pub fn parse(text: &str) -> Result<(Metadata, &str), String> {
    let fix = "start it with a line `---`, a line `description: …` and another line `---`";
    let is_fence = |line: &str| line.trim_end() == "---";
    let (first, rest) = text.trim_start().split_once('\n').unwrap_or_default();
    if !is_fence(first) {
        return Err(format!("it has no front matter; {fix}"));
    }
    let mut offsets = rest
        .split_inclusive('\n')
        .scan(0, |end, line| Some((std::mem::replace(end, *end + line.len()), line)));
    let (start, fence) = offsets
        .find(|(_, line)| is_fence(line))
        .ok_or_else(|| format!("its front matter does not end; {fix}"))?;
    let front = &rest[..start];
    let body = rest[start + fence.len()..].trim_start_matches('\n');
    let fields =
        serde_saphyr::from_str::<Map<String, Value>>(front).unwrap_or_else(|_| field_by_field(front));
    let text = |key: &str, max_bytes| {
        let written = || Some(as_written(&entries(front).into_iter().find(|(name, _)| *name == key)?.1));
        let text = match fields.get(key)? {
            // YAML takes the rest of `Use the #general channel` for a comment.
            Value::String(text) => written()
                .filter(|written| {
                    written.strip_prefix(&format!("{text} #")).is_some_and(|rest| !rest.starts_with(' '))
                })
                .unwrap_or_else(|| text.trim().to_owned()),
            Value::Null => return None,
            // Such as `[beta]`, which YAML takes for a list.
            _ => written()?,
        };
        Some(shorten(&text, max_bytes)).filter(|text| !text.is_empty())
    };
    let description = text("description", MAX_DESCRIPTION_BYTES)
        .ok_or("its front matter has no `description`; say there when to use the skill")?;
    // VS Code has spelled it with a `k`.
    let is_user_invocable =
        flags(&fields, &["userinvocable", "userinvokable"]).all(|flag| flag == Some(true));
    let is_model_invocable = flags(&fields, &["disablemodelinvocation"]).all(|flag| flag == Some(false));
    let name = text("name", MAX_NAME_BYTES);
    Ok((Metadata { name, description, is_user_invocable, is_model_invocable }, body))
}

/// Whether Codex's `agents/openai.yaml` lets the model choose the skill. A file that is invalid YAML but mentions the
/// setting counts as a no.
pub fn allows_implicit_invocation(yaml: &str) -> bool {
    match serde_saphyr::from_str::<Map<String, Value>>(yaml) {
        Ok(fields) => {
            let policy = fields.get("policy").and_then(Value::as_object).unwrap_or(&fields);
            flags(policy, &["allowimplicitinvocation"]).all(|flag| flag == Some(true))
        }
        Err(_) => !yaml.contains("allow_implicit_invocation"),
    }
}

/// The document with `disable-model-invocation: true` as its last field. `None` if it cannot be read that way.
pub fn disable_model_invocation(text: &str) -> Option<String> {
    let (_, body) = parse(text).ok()?;
    let (front, rest) = text.split_at(text[..text.len() - body.len()].rfind("---")?);
    let marked = format!("{front}disable-model-invocation: true\n{rest}");
    parse(&marked).is_ok_and(|(metadata, _)| !metadata.is_model_invocable).then_some(marked)
}

/// Returns each value that is given for a flag, with `None` for one that is neither true nor false. Callers treat
/// `None` as the restrictive value, so that a typo cannot lift a restriction. `names` must be in lowercase, without `-`
/// and `_`.
fn flags<'a>(fields: &'a Map<String, Value>, names: &'a [&str]) -> impl Iterator<Item = Option<bool>> + 'a {
    // The Agent Skills format has `metadata` for the fields that it does not define.
    let nested = fields.get("metadata").and_then(Value::as_object).into_iter().flatten();
    let is_named = |key: &str| names.contains(&key.to_lowercase().replace(['-', '_'], "").as_str());
    fields.iter().chain(nested).filter(move |(key, value)| is_named(key) && !value.is_null()).map(
        |(_, value)| {
            let word = value.as_str().map_or_else(|| value.to_string(), |word| word.trim().to_lowercase());
            match word.as_str() {
                "true" | "yes" | "on" | "1" => Some(true),
                "false" | "no" | "off" | "0" => Some(false),
                _ => None,
            }
        },
    )
}

/// Parses front matter that is not valid YAML, such as one with `: ` in a value. Each field is read as YAML if
/// possible, and otherwise as text.
fn field_by_field(front: &str) -> Map<String, Value> {
    let read = |(name, written): (&str, String)| {
        let as_yaml = serde_saphyr::from_str::<Map<String, Value>>(&format!("value:{written}")).ok();
        (
            name.to_owned(),
            as_yaml
                .and_then(|mut field| field.remove("value"))
                .unwrap_or_else(|| as_written(&written).into()),
        )
    };
    entries(front).into_iter().map(read).collect()
}

/// Each top-level key, with all that follows its colon up to the next.
fn entries(front: &str) -> Vec<(&str, String)> {
    let is_key =
        |key: &str| !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || c == '-' || c == '_');
    let mut entries: Vec<(&str, String)> = Vec::new();
    for line in front.split_inclusive('\n').filter(|line| !line.starts_with('#')) {
        let entry =
            line.split_once(':').map(|(key, value)| (key.trim_end().trim_matches(['"', '\'']), value));
        match (entry.filter(|(key, _)| is_key(key)), entries.last_mut()) {
            (Some((key, value)), _) => entries.push((key, format!(" {value}"))),
            (None, Some((_, value))) => value.push_str(line),
            (None, None) => {}
        }
    }
    entries
}

fn as_written(value: &str) -> String {
    let joined = value.split_whitespace().collect::<Vec<_>>().join(" ");
    let unquoted = ['"', '\''].into_iter().find_map(|quote| joined.strip_prefix(quote)?.strip_suffix(quote));
    unquoted.unwrap_or(&joined).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn descriptions_read_as_their_authors_meant_them() {
        let cases = [
            ("description: Use when: reviewing", "Use when: reviewing"),
            ("description: >\n  Folded\n  text\nbroken: a: b", "Folded text"),
            ("description: |\n  One\n  ---\n  two", "One\n---\ntwo"),
            (r#"description: "Say \"hi\" --- twice""#, r#"Say "hi" --- twice"#),
            (r#"description: "Say "hi" twice""#, r#"Say "hi" twice"#),
            (
                "description: [beta] Plans: a\n  and b\nmetadata:\n  description: other",
                "[beta] Plans: a and b",
            ),
            ("description: [beta]", "[beta]"),
            ("description: 2024", "2024"),
            ("description: Fixes #12 in C#", "Fixes #12 in C#"),
            ("description: Fixes # a comment", "Fixes"),
            ("description:no space", "no space"),
        ];
        for (front, description) in cases {
            let text = format!("\n--- \nname: My Skill\n{front}\n---\n\nBody\n---\nmore\n");
            let (metadata, body) = parse(&text).unwrap();
            assert_eq!(
                (metadata.name.as_deref(), &*metadata.description, body),
                (Some("My Skill"), description, "Body\n---\nmore\n")
            );
        }
    }

    #[test]
    fn a_fault_comes_with_its_fix() {
        for (text, fault) in [
            ("# Title\n", "no front matter"),
            ("---\ndescription: x\n", "does not end"),
            ("---\nname: x\n---", "no `description`"),
        ] {
            assert!(parse(text).unwrap_err().contains(fault), "{text}");
        }
    }

    #[test]
    fn who_may_invoke_a_skill_is_read_as_people_write_it() {
        let cases = [
            ("", true, true),
            ("disable-model-invocation: true", true, false),
            ("disable-model-invocation: \"True\"", true, false),
            ("disable-model-invocation: yes # it deploys", true, false),
            ("disable_model_invocation: ON", true, false),
            ("disableModelInvocation: 1", true, false),
            ("'disable-model-invocation' : true", true, false),
            ("disable-model-invocation: ture", true, false),
            ("metadata:\n  disable-model-invocation: \"true\"", true, false),
            ("disable-model-invocation: false", true, true),
            ("disable-model-invocation: 'No'", true, true),
            ("disable-model-invocation:", true, true),
            ("user-invocable: yes", true, true),
            ("user-invocable: false", false, true),
            ("user-invokable: 0", false, true),
        ];
        // The second is not YAML, so its fields are read one by one.
        for description in ["Deploys.", "Use when: asked"] {
            for (line, by_user, by_model) in cases {
                let (metadata, _) =
                    parse(&format!("---\ndescription: {description}\n{line}\n---\n")).unwrap();
                assert_eq!(
                    (metadata.is_user_invocable, metadata.is_model_invocable),
                    (by_user, by_model),
                    "{line}"
                );
            }
        }
    }

    #[test]
    fn the_policy_of_codex_is_read_and_can_be_written_into_the_document() {
        let files = [
            "interface:\n  display_name: Deploy",
            "policy:\n  allow_implicit_invocation: true",
            "policy:\n  allow_implicit_invocation: false",
            "policy: {allow_implicit_invocation: \"no\"}",
            "interface: a: b\npolicy:\n  allow_implicit_invocation: false",
        ];
        assert_eq!(files.map(allows_implicit_invocation), [true, true, false, false, false]);
        let marked = disable_model_invocation("---\ndescription: a --- b\n---\n\nBody\n---\n").unwrap();
        assert_eq!(marked, "---\ndescription: a --- b\ndisable-model-invocation: true\n---\n\nBody\n---\n");
    }
}
