//! Gives the text of a `MODHOST_*` variable the type that it would have in `modhost.toml`.

use serde::Deserialize;
use serde_json::Value;

/// Reads a boolean, a number, a quoted string, or a list such as `[a, "b"]`. Any other text is a string.
pub(super) fn typed(text: &str) -> Value {
    match leading_value(text) {
        Some((value, "")) => value,
        _ => text.into(),
    }
}

/// Returns the value at the start of `text`, and the text after it.
fn leading_value(text: &str) -> Option<(Value, &str)> {
    let text = text.trim_ascii_start();
    let (value, rest) = if let Some(mut rest) = text.strip_prefix('[') {
        let mut items = Vec::new();
        while !rest.starts_with(']') {
            let (item, after) = leading_value(rest)?;
            items.push(item);
            rest = if after.starts_with(']') { after } else { after.strip_prefix(',')? };
        }
        (Value::Array(items), &rest[1..])
    } else if text.starts_with('"') {
        // The string ends at the first quote that makes it a valid TOML string.
        text.match_indices('"').find_map(|(end, _)| {
            let string = String::deserialize(toml::de::ValueDeserializer::new(&text[..=end])).ok()?;
            Some((Value::String(string), &text[end + 1..]))
        })?
    } else if let Some(rest) = text.strip_prefix('\'') {
        // Single quotes are removed only around a single character.
        let (character, rest) = rest.split_at(rest.chars().next()?.len_utf8());
        (Value::from(character), rest.strip_prefix('\'')?)
    } else {
        let (word, rest) = text.split_at(text.find([',', '[', ']', '{', '}']).unwrap_or(text.len()));
        (unquoted(word.trim()), rest)
    };
    Some((value, rest.trim_ascii_start()))
}

fn unquoted(word: &str) -> Value {
    let boolean = word.parse::<bool>().ok().map(Value::from);
    boolean
        .or_else(|| word.parse::<u64>().ok().map(Value::from))
        .or_else(|| word.parse::<i64>().ok().map(Value::from))
        .or_else(|| word.parse::<f64>().ok().filter(|_| word.contains('.')).map(Value::from))
        .unwrap_or_else(|| word.into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_variable_is_typed_by_its_text() {
        for (text, value) in [
            (" true ", json!(true)),
            ("007", json!(7)),
            ("-2", json!(-2)),
            ("1.5", json!(1.5)),
            (" a b ", json!("a b")),
            (r#""5""#, json!("5")),
            (r#""a\t\"b\"""#, json!("a\t\"b\"")),
            ("'a'", json!("a")),
            ("[]", json!([])),
            (r#"[a.example, "b, c" , [1],]"#, json!(["a.example", "b, c", [1]])),
        ] {
            assert_eq!(typed(text), value, "{text}");
        }
        for text in ["True", "1e3", "nan", "10.0.0.1", "a, b", "[::1]:7420", "[a", "\"a", "\"a\"b", "'ab'"] {
            assert_eq!(typed(text), json!(text));
        }
    }
}
