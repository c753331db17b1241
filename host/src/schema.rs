//! JSON Schemas from mods, compiled with no access to files or the network.

use jsonschema::{ValidationError, Validator};
use modhost_protocol::text::shorten;
use serde_json::Value;

const REPORTED_FAULTS: usize = 5;
const MAX_FAULT_BYTES: usize = 300;

pub struct Schema(Validator);

impl Schema {
    pub fn compile(schema: &Value) -> Result<Self, String> {
        let compiled = jsonschema::options().offline().build(schema);
        compiled.map(Self).map_err(|fault| format!("it is not a valid JSON Schema: {}", describe(&fault)))
    }

    /// Fails with the first few faults, each with its place in the value.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        if self.0.is_valid(value) {
            return Ok(());
        }
        let faults: Vec<_> = self.0.iter_errors(value).take(REPORTED_FAULTS).map(|f| describe(&f)).collect();
        Err(faults.join("; "))
    }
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
