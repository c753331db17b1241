//! Compiles a schema and judges a value, with no bound on the work.

use std::sync::LazyLock;

use jsonschema::{PatternOptions, ValidationError, ValidationOptions, Validator};
use modhost_protocol::text::shorten;
use serde_json::Value;

use super::{Refusal, weight};

const REPORTED_FAULTS: usize = 5;
const MAX_FAULT_BYTES: usize = 300;
/// The validator gathers all faults before it lists any, so of a longer value only the first is found.
const SHORT_BYTES: usize = 16 * 1024;
/// Under a schema that refers to itself, finding a fault takes time and memory exponential in the value's depth.
const SHALLOW: usize = 4;

/// Formats from drafts after 07. BURROW checks them under draft-07 too, so its mods' handlers do not.
static LATER_FORMATS: LazyLock<Vec<(&str, Validator)>> = LazyLock::new(|| {
    let options = jsonschema::draft202012::options().should_validate_formats(true);
    let compile = |name| Some((name, options.build(&serde_json::json!({"format": name})).ok()?));
    ["uuid", "duration"].into_iter().filter_map(compile).collect()
});

pub(super) struct Compiled {
    validator: Validator,
    has_references: bool,
}

impl Compiled {
    pub fn new(text: &str) -> Result<Self, Refusal> {
        let schema = serde_json::from_str(text).map_err(|why| Refusal::BadSchema(why.to_string()))?;
        let validator = build(jsonschema::options(), &schema).map_err(Refusal::BadSchema)?;
        let has_references = weight::of(&schema).is_none()
            && ["$ref", "$dynamicRef", "$recursiveRef"].iter().any(|keyword| text.contains(keyword));
        Ok(Self { validator, has_references })
    }

    pub fn judge(&self, json: &str) -> Result<(), Refusal> {
        let value = parse(json)?;
        if self.validator.is_valid(&value) {
            Ok(())
        } else if self.has_references && depth(&value) > SHALLOW {
            Err(Refusal::BadValue("the value does not fit, and is nested too deep to say where".into()))
        } else if json.len() <= SHORT_BYTES {
            Err(first_faults(&self.validator, &value))
        } else {
            self.validator.validate(&value).map_err(|fault| Refusal::BadValue(describe(&fault)))
        }
    }
}

/// It refuses a pattern that is large, or needs backtracking.
pub(super) fn compile_light(schema: &Value) -> Result<Validator, String> {
    let patterns =
        PatternOptions::regex().size_limit(weight::PATTERN_BYTES).dfa_size_limit(weight::PATTERN_BYTES);
    build(jsonschema::options().with_pattern_options(patterns), schema)
}

pub(super) fn parse(json: &str) -> Result<Value, Refusal> {
    serde_json::from_str(json).map_err(|why| Refusal::BadValue(why.to_string()))
}

pub(super) fn first_faults(validator: &Validator, value: &Value) -> Refusal {
    let faults = validator.iter_errors(value).take(REPORTED_FAULTS).map(|fault| describe(&fault));
    Refusal::BadValue(Vec::from_iter(faults).join("; "))
}

fn build(options: ValidationOptions<'static>, schema: &Value) -> Result<Validator, String> {
    let options = LATER_FORMATS.iter().fold(options, |options, (name, format)| {
        options.with_format(*name, |text| format.is_valid(&text.into()))
    });
    options
        .offline()
        .build(schema)
        .map_err(|fault| format!("it is not a valid JSON Schema: {}", describe(&fault)))
}

fn depth(value: &Value) -> usize {
    let members = value.as_object().into_iter().flat_map(|object| object.values());
    1 + value.as_array().into_iter().flatten().chain(members).map(depth).max().unwrap_or(0)
}

fn describe(fault: &ValidationError<'_>) -> String {
    let mut text = fault.to_string();
    // A long value would push the rule out of the message.
    if text.len() > MAX_FAULT_BYTES {
        text = shorten(&fault.masked_with("the value").to_string(), MAX_FAULT_BYTES);
    }
    match fault.instance_path().to_string().as_str() {
        "" => text,
        place => format!("at {}: {text}", shorten(place, MAX_FAULT_BYTES)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn judge(schema: &Value, value: &Value) -> Result<(), String> {
        Compiled::new(&schema.to_string())
            .and_then(|compiled| compiled.judge(&value.to_string()))
            .map_err(|why| why.to_string())
    }

    #[test]
    fn a_fault_names_its_place_and_its_rule() {
        let schema = json!({"properties": {"a": {"type": "number"}}});
        assert_eq!(judge(&schema, &json!({"a": "2"})).unwrap_err(), r#"at /a: "2" is not of type "number""#);
        let long = judge(&schema, &json!({"a": "x".repeat(5000)})).unwrap_err();
        assert_eq!(long, r#"at /a: the value is not of type "number""#);
    }

    #[test]
    fn only_the_first_faults_are_listed() {
        let faults = |items| {
            judge(&json!({"items": {"type": "string"}}), &json!(vec![0; items]))
                .unwrap_err()
                .matches("at /")
                .count()
        };
        assert_eq!([2, 100, 100_000].map(faults), [2, REPORTED_FAULTS, 1]);
    }

    #[test]
    fn draft_07_checks_the_formats_of_later_drafts_too() {
        let draft = "http://json-schema.org/draft-07/schema#";
        for (format, valid, invalid) in [
            ("uuid", "123e4567-e89b-12d3-a456-426614174000", "../../etc"),
            ("duration", "PT90M", "90 minutes"),
        ] {
            let schema = json!({"$schema": draft, "format": format});
            assert_eq!(judge(&schema, &json!(valid)), Ok(()));
            assert!(judge(&schema, &json!(invalid)).unwrap_err().contains(format));
            // From 2019 on, a format is only an annotation.
            assert_eq!(judge(&json!({"format": format}), &json!(invalid)), Ok(()));
        }
    }

    #[test]
    fn a_deep_value_under_a_recursive_schema_is_judged() {
        let operation =
            |op| json!({"properties": {"op": {"const": op}, "arg": {"$ref": "#"}}, "required": ["op"]});
        let schema = json!({"oneOf": (["a", "b", "c", "d"].map(operation))});
        let nested = |op| (0..60).fold(json!({"op": op}), |arg, _| json!({"op": "d", "arg": arg}));
        assert!(judge(&schema, &nested("a")).is_ok() && judge(&schema, &nested("typo")).is_err());
    }

    #[test]
    fn a_reference_reaches_no_file() {
        let file = tempfile::Builder::new().suffix(".json").tempfile().unwrap();
        std::fs::write(&file, "{}").unwrap();
        assert!(judge(&json!({"$ref": format!("file://{}", file.path().display())}), &json!(1)).is_err());
    }

    #[test]
    fn a_schema_that_refers_to_itself_ends() {
        let each_other = json!({"$defs": {"a": {"allOf": [{"$ref": "#/$defs/b"}]}, "b": {"$ref": "#/$defs/a"}},
                                "$ref": "#/$defs/a", "type": "object"});
        for schema in [json!({"$ref": "#", "type": "object"}), each_other] {
            assert!(judge(&schema, &json!(1)).is_err());
        }
    }
}
