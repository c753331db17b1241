//! JSON Schemas from mods, compiled with no access to files or the network.

use std::{collections::HashMap, sync::LazyLock, thread};

use jsonschema::{ValidationError, Validator};
use modhost_protocol::text::shorten;
use serde_json::Value;

const REPORTED_FAULTS: usize = 5;
const MAX_FAULT_BYTES: usize = 300;

/// How deep a schema may nest, counting references. The validator recurses, and a stack overflow ends the host.
const MAX_DEPTH: usize = 256;
/// Enough stack for that depth at each of a value's 128 levels. Untouched pages cost nothing.
const DEEP_STACK_BYTES: usize = 256 * 1024 * 1024;
/// Under a schema that refers to itself, listing faults takes time and memory exponential in the value's depth.
const SHALLOW: usize = 4;

/// Formats from drafts after 07. BURROW checks them under draft-07 too, so its mods' handlers do not.
static LATER_FORMATS: LazyLock<Vec<(&str, Validator)>> = LazyLock::new(|| {
    let options = jsonschema::draft202012::options().should_validate_formats(true);
    let compile = |name| Some((name, options.build(&serde_json::json!({"format": name})).ok()?));
    ["uuid", "duration"].into_iter().filter_map(compile).collect()
});

pub struct Schema {
    validator: Validator,
    has_references: bool,
}

impl Schema {
    pub fn compile(schema: &Value) -> Result<Self, String> {
        let mut meter = DepthMeter { root: schema, depths: HashMap::new(), unfollowed: 0 };
        // A reference that cannot be followed from here may lead anywhere.
        if meter.depth(schema, 0).saturating_add(meter.unfollowed * depth(schema)) > MAX_DEPTH {
            return Err(format!(
                "through its references it nests deeper than {MAX_DEPTH} levels; flatten it"
            ));
        }
        let options = LATER_FORMATS.iter().fold(jsonschema::options(), |options, (name, format)| {
            options.with_format(*name, |text| format.is_valid(&text.into()))
        });
        let validator = options.offline().build(schema);
        let validator =
            validator.map_err(|fault| format!("it is not a valid JSON Schema: {}", describe(&fault)))?;
        Ok(Self { validator, has_references: !meter.depths.is_empty() || meter.unfollowed > 0 })
    }

    /// Whether the cost of a check may be out of proportion to the value's size.
    pub fn has_references(&self) -> bool {
        self.has_references
    }

    /// Fails with the first few faults, each with its place in the value.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        if self.has_references && depth(value) > SHALLOW {
            let is_valid = thread::scope(|scope| {
                let checking = thread::Builder::new()
                    .stack_size(DEEP_STACK_BYTES)
                    .spawn_scoped(scope, || self.validator.is_valid(value));
                checking.ok()?.join().ok()
            });
            let why = "the value does not fit, and is nested too deep to say where";
            return is_valid.ok_or("the value could not be checked")?.then_some(()).ok_or_else(|| why.into());
        }
        if self.validator.is_valid(value) {
            return Ok(());
        }
        let faults: Vec<_> =
            self.validator.iter_errors(value).take(REPORTED_FAULTS).map(|f| describe(&f)).collect();
        Err(faults.join("; "))
    }
}

/// Measures how deep a schema nests when each reference is followed once.
struct DepthMeter<'a> {
    root: &'a Value,
    /// The depth of each reference. One that is still being followed counts as 0, which ends a cycle.
    depths: HashMap<&'a str, usize>,
    unfollowed: usize,
}

impl<'a> DepthMeter<'a> {
    /// It stops descending at the limit, so its own recursion is bounded too.
    fn depth(&mut self, value: &'a Value, above: usize) -> usize {
        if above > MAX_DEPTH {
            return 1;
        }
        let reference =
            ["$ref", "$dynamicRef", "$recursiveRef"].iter().find_map(|keyword| value.get(keyword)?.as_str());
        let through = reference.map_or(0, |reference| self.follow(reference, above + 1));
        1 + children(value).map(|child| self.depth(child, above + 1)).max().unwrap_or(0).max(through)
    }

    fn follow(&mut self, reference: &'a str, above: usize) -> usize {
        if let Some(known) = self.depths.get(reference) {
            return *known;
        }
        self.depths.insert(reference, 0);
        let target = reference.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer));
        self.unfollowed += usize::from(target.is_none());
        let depth = target.map_or(0, |target| self.depth(target, above));
        self.depths.insert(reference, depth);
        depth
    }
}

fn children(value: &Value) -> impl Iterator<Item = &Value> {
    value
        .as_array()
        .into_iter()
        .flatten()
        .chain(value.as_object().into_iter().flat_map(|object| object.values()))
}

fn depth(value: &Value) -> usize {
    1 + children(value).map(depth).max().unwrap_or(0)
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

    #[test]
    fn a_fault_names_its_place_and_its_rule() {
        let schema = Schema::compile(&json!({"properties": {"a": {"type": "number"}}})).unwrap();
        assert_eq!(schema.check(&json!({"a": "2"})).unwrap_err(), r#"at /a: "2" is not of type "number""#);
        let long = schema.check(&json!({"a": "x".repeat(5000)})).unwrap_err();
        assert_eq!(long, r#"at /a: the value is not of type "number""#);
    }

    #[test]
    fn draft_07_checks_the_formats_of_later_drafts_too() {
        let draft = "http://json-schema.org/draft-07/schema#";
        for (format, valid, invalid) in [
            ("uuid", "123e4567-e89b-12d3-a456-426614174000", "../../etc"),
            ("duration", "PT90M", "90 minutes"),
        ] {
            let schema = Schema::compile(&json!({"$schema": draft, "format": format})).unwrap();
            assert_eq!(schema.check(&json!(valid)), Ok(()));
            assert!(schema.check(&json!(invalid)).unwrap_err().contains(format));
            // From 2019 on, a format is only an annotation.
            assert_eq!(Schema::compile(&json!({"format": format})).unwrap().check(&json!(invalid)), Ok(()));
        }
    }

    #[test]
    fn a_long_chain_of_references_is_refused_and_many_short_ones_are_not() {
        let with_definitions = |next: fn(usize) -> usize| {
            let definition =
                |n| (format!("a{n}"), json!({"allOf": [{"$ref": format!("#/$defs/a{}", next(n))}]}));
            let mut definitions: serde_json::Map<_, _> = (0..15_000).map(definition).collect();
            definitions.insert("a15000".into(), json!({}));
            Schema::compile(&json!({"$defs": definitions, "$ref": "#/$defs/a0"}))
        };
        assert!(with_definitions(|n| n + 1).err().unwrap().contains("flatten"));
        assert!(with_definitions(|_| 15_000).is_ok());
    }

    #[test]
    fn a_deep_value_under_a_recursive_schema_is_judged() {
        let operation =
            |op| json!({"properties": {"op": {"const": op}, "arg": {"$ref": "#"}}, "required": ["op"]});
        let schema = Schema::compile(&json!({"oneOf": (["a", "b", "c", "d"].map(operation))})).unwrap();
        let nested = |op| (0..120).fold(json!({"op": op}), |arg, _| json!({"op": "d", "arg": arg}));
        assert!(schema.check(&nested("a")).is_ok() && schema.check(&nested("typo")).is_err());
    }

    #[test]
    fn a_reference_reaches_no_file() {
        let file = tempfile::Builder::new().suffix(".json").tempfile().unwrap();
        std::fs::write(&file, "{}").unwrap();
        assert!(Schema::compile(&json!({"$ref": format!("file://{}", file.path().display())})).is_err());
    }

    #[test]
    fn a_schema_that_refers_to_itself_ends() {
        let each_other = json!({"$defs": {"a": {"allOf": [{"$ref": "#/$defs/b"}]}, "b": {"$ref": "#/$defs/a"}},
                                "$ref": "#/$defs/a", "type": "object"});
        for schema in [json!({"$ref": "#", "type": "object"}), each_other] {
            assert!(Schema::compile(&schema).and_then(|schema| schema.check(&json!(1))).is_err());
        }
    }
}
