//! Compares the schema of what one side gives with the schema of what the other takes.
//!
//! It reports only what is certain to differ: types, required properties, closed objects and lists of values. All else
//! is left to the check of each value.

use std::collections::HashSet;

use modhost_protocol::text::excerpt;
use serde_json::Value;

const MAX_STEPS: usize = 100_000;
const MAX_DEPTH: usize = 32;
const MAX_ALTERNATIVES: usize = 256;
const MAX_DIFFERENCES: usize = 10;

/// A schema, and how to name whose it is.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub name: &'a str,
    pub schema: &'a Value,
}

struct Comparison<'a> {
    giver: Side<'a>,
    taker: Side<'a>,
    /// The giver passes on the properties that it does not know.
    is_partial: bool,
    /// The pairs that are being compared, so that a recursive type ends.
    open: HashSet<(*const Value, *const Value)>,
    steps: usize,
}

/// One of the forms that a schema allows, with its type if it names one.
type Form<'a> = (Option<&'a str>, &'a Value);

/// Each difference starts with its place below `place`, such as `input.labels[]`.
pub fn differences(place: &str, giver: Side<'_>, taker: Side<'_>, is_partial: bool) -> Vec<String> {
    let mut comparison = Comparison { giver, taker, is_partial, open: HashSet::new(), steps: 0 };
    let mut found = comparison.compare(place, giver.schema, taker.schema);
    found.truncate(MAX_DIFFERENCES);
    found
}

impl<'a> Comparison<'a> {
    fn compare(&mut self, place: &str, given: &'a Value, taken: &'a Value) -> Vec<String> {
        let pair = (std::ptr::from_ref(given), std::ptr::from_ref(taken));
        if self.open.len() >= MAX_DEPTH || !self.open.insert(pair) {
            return Vec::new();
        }
        let forms = forms_of(given, self.giver.schema).zip(forms_of(taken, self.taker.schema));
        let (given, taken) = forms.unwrap_or_default();
        let found = given.into_iter().flat_map(|form| self.closest(place, form, &taken)).collect();
        self.open.remove(&pair);
        found
    }

    /// The differences from the taker's form that has the fewest.
    fn closest(&mut self, place: &str, (kind, given): Form<'a>, taken: &[Form<'a>]) -> Vec<String> {
        self.steps += taken.len();
        let Some(kind) = kind.filter(|_| self.steps < MAX_STEPS) else { return Vec::new() };
        let (giver, taker) = (self.giver.name, self.taker.name);
        let admits = |other: &str| other == kind || (other, kind) == ("number", "integer");
        let alike: Vec<_> =
            taken.iter().filter(|(other, _)| other.is_none_or(admits)).map(|(_, form)| *form).collect();
        if alike.is_empty() {
            let mut kinds: Vec<_> = taken.iter().filter_map(|(kind, _)| kind.map(excerpt)).collect();
            kinds.dedup();
            return vec![format!(
                "{place}: {giver} gives {}, and {taker} takes {}",
                excerpt(kind),
                kinds.join(" or ")
            )];
        }
        if let Some(allowed) = alike.iter().map(|form| values_of(form)).collect::<Option<Vec<_>>>() {
            let allowed: HashSet<_> = allowed.into_iter().flatten().collect();
            let is_listed = |value: &&Value| allowed.contains(*value);
            let stray = match values_of(given) {
                Some(values) => {
                    values.iter().find(|value| !is_listed(value)).map(|value| excerpt(&value.to_string()))
                }
                None => ["string", "integer", "number"].contains(&kind).then(|| format!("any {kind}")),
            };
            return Vec::from_iter(
                stray.map(|value| format!("{place}: {giver} may give {value}, which {taker} does not take")),
            );
        }
        let each = alike.into_iter().map(|taken| match kind {
            "object" => self.compare_objects(place, given, taken),
            "array" => self.compare(&format!("{place}[]"), &given["items"], &taken["items"]),
            _ => Vec::new(),
        });
        each.min_by_key(Vec::len).unwrap_or_default()
    }

    fn compare_objects(&mut self, place: &str, given: &'a Value, taken: &'a Value) -> Vec<String> {
        let (giver, taker) = (self.giver.name, self.taker.name);
        let Some(properties) = given["properties"].as_object() else {
            return self.compare(
                &format!("{place}.*"),
                &given["additionalProperties"],
                &taken["additionalProperties"],
            );
        };
        let required =
            |schema: &'a Value| schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let always: HashSet<_> = required(given).collect();
        let mut found = Vec::new();
        for name in required(taken).filter(|name| !always.contains(name)) {
            let how = match properties.contains_key(name) {
                _ if self.is_partial => continue,
                true => "may leave it out",
                false => "does not have it",
            };
            found.push(format!("{place}.{}: {taker} needs it, and {giver} {how}", excerpt(name)));
        }
        for (name, property) in properties {
            self.steps += 1;
            let place = format!("{place}.{}", excerpt(name));
            match taken["properties"].get(name) {
                _ if self.steps >= MAX_STEPS => break,
                Some(taken) => found.extend(self.compare(&place, property, taken)),
                None if taken["additionalProperties"] == false && taken["patternProperties"].is_null() => {
                    found.push(format!("{place}: {giver} gives it, and {taker} refuses it"));
                }
                None => {}
            }
        }
        found
    }
}

/// `None` if they cannot be listed.
fn forms_of<'a>(schema: &'a Value, root: &'a Value) -> Option<Vec<Form<'a>>> {
    let (mut forms, mut unread) = (Vec::new(), vec![schema]);
    for _ in 0..MAX_ALTERNATIVES {
        let Some(schema) = unread.pop() else { return Some(forms) };
        let alternatives = schema["anyOf"].as_array().or(schema["oneOf"].as_array());
        match (&schema["type"], schema["$ref"].as_str(), alternatives) {
            (_, Some(reference), _) => unread.push(root.pointer(reference.strip_prefix('#')?)?),
            (Value::String(kind), ..) => forms.push((Some(kind.as_str()), schema)),
            (Value::Array(kinds), ..) => {
                forms.extend(kinds.iter().take(8).map(|kind| (kind.as_str(), schema)))
            }
            (.., Some(alternatives)) => unread.extend(alternatives.iter().take(MAX_ALTERNATIVES).rev()),
            _ => forms.push((None, schema)),
        }
    }
    None
}

fn values_of(form: &Value) -> Option<&[Value]> {
    form.get("const").map(std::slice::from_ref).or(form["enum"].as_array().map(Vec::as_slice))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn compared(given: &Value, taken: &Value) -> Vec<String> {
        differences("input", Side { name: "A", schema: given }, Side { name: "B", schema: taken }, false)
    }

    fn object(properties: Value, required: &[&str]) -> Value {
        json!({"type": "object", "properties": properties, "required": required})
    }

    #[test]
    fn each_difference_is_named_with_its_place() {
        let given = object(
            json!({"id": {"type": "integer"}, "note": {"type": ["string", "null"]}, "due": {"type": "string"},
                   "labels": {"type": "array", "items": {"type": "string", "enum": ["bug", "idea"]}}}),
            &["id", "note", "labels"],
        );
        let taken = object(
            json!({"id": {"type": "string"}, "note": {"type": "string"},
                   "labels": {"type": "array", "items": {"oneOf": [{"type": "string", "const": "bug"}]}}}),
            &["due", "owner"],
        );
        let mut found = compared(&given, &taken);
        found.sort();
        let expected = [
            "input.due: B needs it, and A may leave it out",
            "input.id: A gives integer, and B takes string",
            r#"input.labels[]: A may give "idea", which B does not take"#,
            "input.note: A gives null, and B takes string",
            "input.owner: B needs it, and A does not have it",
        ];
        assert_eq!(found, expected);
    }

    #[test]
    fn a_taker_may_know_less_and_allow_more() {
        let given = object(json!({"id": {"type": "integer"}, "title": {"type": "string"}}), &["id", "title"]);
        let mut taken =
            object(json!({"id": {"anyOf": [{"type": "null"}, {"type": "number"}]}, "due": {}}), &["id"]);
        for anything in [json!(true), json!({}), given.clone(), taken.clone()] {
            assert_eq!(compared(&given, &anything), [""; 0]);
        }
        assert_eq!(compared(&json!({}), &taken), [""; 0]);
        taken["additionalProperties"] = false.into();
        assert_eq!(compared(&given, &taken), ["input.title: A gives it, and B refuses it"]);
    }

    #[test]
    fn recursive_schemas_end() {
        let tree = |leaf: &str| {
            let branches = (0..20).map(|n| (n.to_string(), json!({"$ref": "#"})));
            let properties = branches.chain([("-".into(), json!({"type": leaf}))]).collect();
            object(properties, &[])
        };
        assert_eq!(compared(&tree("string"), &tree("string")), [""; 0]);
        assert!(
            compared(&tree("string"), &tree("null"))
                .contains(&"input.-: A gives string, and B takes null".into())
        );
        assert_eq!(compared(&json!({"$ref": "#"}), &tree("null")), [""; 0]);
    }
}
