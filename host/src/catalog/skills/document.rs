//! Reads a `SKILL.md` as people write it.

use modhost_protocol::text::shorten;
use serde_json::{Map, Value};

const MAX_NAME_BYTES: usize = 256;
/// Four times what the format allows, which real skills pass.
const MAX_DESCRIPTION_BYTES: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Metadata {
    pub name: Option<String>,
    pub description: String,
    pub is_user_invocable: bool,
}

/// The front matter, and the body after it. An error is the fault and its fix.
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
    let (front, body) = (&rest[..start], rest[start + fence.len()..].trim_start_matches('\n'));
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
    let is_user_invocable = ["user-invocable", "user_invocable"]
        .iter()
        .any(|key| text(key, 8).is_some_and(|flag| ["true", "yes"].contains(&&*flag.to_lowercase())));
    Ok((Metadata { name: text("name", MAX_NAME_BYTES), description, is_user_invocable }, body))
}

/// For front matter that is not quite YAML, as with `: ` in a value: each field is YAML if it can be, and else text.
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
        match (line.split_once(':').filter(|(key, _)| is_key(key)), entries.last_mut()) {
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
    fn only_a_skill_that_says_so_is_user_invocable() {
        let flag =
            |line: &str| parse(&format!("---\ndescription: x\n{line}\n---\n")).unwrap().0.is_user_invocable;
        assert_eq!(
            ["user-invocable: true", "user-invocable: \"True\"", "user-invocable: false", ""].map(flag),
            [true, true, false, false]
        );
    }
}
