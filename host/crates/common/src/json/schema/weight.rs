//! A bound on the work that a schema causes for each byte of a value.

use serde_json::Value;

/// A pattern within [`PATTERN_BYTES`] has about this many states.
pub(super) const OF_PATTERN: usize = 500;
pub(super) const PATTERN_BYTES: usize = 32 * 1024;
/// Translating a pattern takes time that grows with the square of its length.
const LONGEST_PATTERN: usize = 512;
const HEAVIEST: usize = 5000;
const DEEPEST: usize = 48;
/// The work of these is not bounded by the schema's size.
const UNBOUNDED: [&str; 4] = ["$dynamicRef", "$recursiveRef", "unevaluatedItems", "unevaluatedProperties"];

/// The schema's size with every reference written out. `None` if that is large, endless or in doubt.
pub(super) fn of(schema: &Value) -> Option<usize> {
    let mut weight = 0;
    add(schema, schema, 0, &mut weight).map(|()| weight)
}

/// It does not tell keywords from names or data, which can only add to the weight.
fn add(root: &Value, value: &Value, depth: usize, weight: &mut usize) -> Option<()> {
    *weight += 1 + value.as_str().map_or(0, |text| text.len() / 256);
    if *weight > HEAVIEST || depth > DEEPEST {
        return None;
    }
    for (key, member) in value.as_object().into_iter().flatten() {
        match (key.as_str(), member) {
            ("pattern", Value::String(pattern)) => *weight += of_pattern(pattern)?,
            ("patternProperties", Value::Object(patterns)) => {
                *weight += patterns.keys().map(|pattern| of_pattern(pattern)).sum::<Option<usize>>()?
            }
            // A reference below it would start from there.
            ("$id" | "id", Value::String(_)) if depth > 0 => return None,
            ("$ref", Value::String(reference)) => {
                let pointer = reference.strip_prefix('#').filter(|pointer| !pointer.contains('%'))?;
                add(root, root.pointer(pointer)?, depth + 1, weight)?;
            }
            (key, _) if UNBOUNDED.contains(&key) => return None,
            _ => {}
        }
        add(root, member, depth + 1, weight)?;
    }
    value.as_array().into_iter().flatten().try_for_each(|item| add(root, item, depth + 1, weight))
}

fn of_pattern(pattern: &str) -> Option<usize> {
    (pattern.len() <= LONGEST_PATTERN).then_some(OF_PATTERN)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn doubling(levels: usize) -> Value {
        let step =
            |n| (format!("a{n}"), json!({"allOf": vec![json!({"$ref": format!("#/$defs/a{}", n + 1)}); 2]}));
        let mut steps: serde_json::Map<_, _> = (0..levels).map(step).collect();
        steps.insert(format!("a{levels}"), json!(true));
        json!({"$defs": steps, "$ref": "#/$defs/a0"})
    }

    #[test]
    fn a_reference_counts_each_time_that_it_is_reached() {
        assert_eq!(of(&json!({"type": "string"})), Some(2));
        assert!(of(&doubling(4)).unwrap() > 1 << 4);
        assert_eq!(of(&doubling(12)), None);
        let long = r"\cA".repeat(200);
        assert_eq!(of(&json!({"pattern": long})).or(of(&json!({"patternProperties": {long: true}}))), None);
        for in_doubt in [json!({"$ref": "#"}), json!({"$ref": "#name"}), json!({"not": {"$id": "other"}})] {
            assert_eq!(of(&in_doubt), None, "{in_doubt}");
        }
    }
}
