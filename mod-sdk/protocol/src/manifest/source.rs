//! The manifest's text: its syntax, and where each field stands in it.

use std::collections::{HashMap, HashSet};

use jsonc_parser::{CollectOptions, ParseOptions, ast, common::Ranged};
use serde_json::Value;

use super::{
    Diagnostic, Severity,
    fields::{Findings, Place},
};
use crate::{MAX_JSON_DEPTH, text};

/// Comments and trailing commas are allowed. Looser syntax is refused, since its meaning would be a guess.
const SYNTAX: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

/// Deeper fields belong to a setting's schema, and are reported at the setting.
const LOCATED_DEPTH: usize = 3;

/// A JSON file as people save it.
pub struct Source {
    file: String,
    text: String,
    value: Value,
    offsets: HashMap<Place, usize>,
    repeated: Vec<Place>,
}

impl Source {
    pub fn parse(file: &str, bytes: &[u8]) -> Result<Self, Box<Diagnostic>> {
        let error = |position: (usize, usize), message: String, fix: &str| {
            let file = file.into();
            let field = String::new();
            let fix = fix.into();
            Box::new(Diagnostic {
                severity: Severity::Error,
                file,
                position: Some(position),
                field,
                message,
                fix,
            })
        };
        let text = text::decode(bytes)
            .map_err(|why| error((why.line, 1), why.to_string(), "save the file as UTF-8"))?;
        let parsed =
            jsonc_parser::parse_to_ast(&text, &CollectOptions::default(), &SYNTAX).map_err(|why| {
                let fix = match text.get(why.range().start..).and_then(|rest| rest.chars().next()) {
                    Some('“' | '”' | '‘' | '’' | '\'') => "use straight double quotes (\")",
                    _ => "correct the JSON here: look for a missing comma, quote or bracket just before",
                };
                error((why.line_display(), why.column_display()), text::excerpt(&why.kind().to_string()), fix)
            })?;
        let tree = parsed.value.ok_or_else(|| {
            error((1, 1), "the file is empty".into(), r#"start with {"id": "notes", "name": "Notes"}"#)
        })?;
        if let Some(offset) = nested_past(&tree, MAX_JSON_DEPTH) {
            return Err(error(
                position(&text, offset),
                format!("it is nested deeper than {MAX_JSON_DEPTH} levels"),
                "flatten it",
            ));
        }
        let mut offsets = HashMap::from([(Place::default(), tree.start())]);
        let mut repeated = Vec::new();
        index(&tree, &Place::default(), &mut offsets, &mut repeated);
        let value = tree.into();
        Ok(Self { file: file.into(), text, value, offsets, repeated })
    }

    pub fn value(&self) -> &Value {
        &self.value
    }

    /// The paths of all that is below a top-level field, such as `limits/properties/daily`, in the order of the file.
    pub fn order_below(&self, field: &str) -> Vec<String> {
        fn walk(object: &ast::Object<'_>, prefix: &str, paths: &mut Vec<String>) {
            for ast::ObjectProp { name, value, .. } in &object.properties {
                let path = format!("{prefix}{}", name.as_str());
                paths.push(path.clone());
                value.as_object().into_iter().for_each(|inner| walk(inner, &format!("{path}/"), paths));
            }
        }
        let parsed = jsonc_parser::parse_to_ast(&self.text, &CollectOptions::default(), &SYNTAX);
        let mut paths = Vec::new();
        if let Some(ast::Value::Object(top)) = parsed.ok().and_then(|parsed| parsed.value) {
            top.get_object(field).into_iter().for_each(|object| walk(object, "", &mut paths));
        }
        paths
    }

    /// Reports on the value at a JSON pointer, such as `/env_vars/0/key`.
    pub fn diagnostic(&self, severity: Severity, pointer: &str, message: String, fix: String) -> Diagnostic {
        let step =
            |place: Place, name: &str| name.parse().map_or_else(|_| place.field(name), |n| place.item(n));
        let place = pointer.split('/').skip(1).fold(Place::default(), step);
        let file = self.file.clone();
        let position = self.position_of(&place);
        let field = place.to_string();
        Diagnostic { severity, file, position, field, message, fix }
    }

    fn position_of(&self, place: &Place) -> Option<(usize, usize)> {
        let offset = place.and_enclosing().find_map(|place| self.offsets.get(&place))?;
        Some(position(&self.text, *offset))
    }

    /// Gives each finding the position of its field, or of the nearest one that encloses it.
    pub(super) fn locate(&self, findings: Findings) -> Vec<Diagnostic> {
        for place in &self.repeated {
            findings.add(Severity::Error, place, "it is given twice".into(), "keep one of them".into());
        }
        let mut diagnostics = findings.into_diagnostics(&self.file, |place| self.position_of(place));
        diagnostics.sort_by_key(|diagnostic| diagnostic.position);
        diagnostics
    }
}

fn index(
    value: &ast::Value<'_>,
    place: &Place,
    offsets: &mut HashMap<Place, usize>,
    repeated: &mut Vec<Place>,
) {
    if place.depth() == LOCATED_DEPTH {
        return;
    }
    match value {
        ast::Value::Object(object) => {
            let mut names = HashSet::new();
            for property in &object.properties {
                let inner = place.field(property.name.as_str());
                // `"//": "…"` is a common way to write comments in JSON.
                if !names.insert(property.name.as_str()) && !property.name.as_str().starts_with("//") {
                    repeated.push(inner.clone());
                }
                index(&property.value, &inner, offsets, repeated);
                offsets.insert(inner, property.start());
            }
        }
        ast::Value::Array(array) => {
            offsets.extend(
                array.elements.iter().enumerate().map(|(n, element)| (place.item(n), element.start())),
            );
        }
        _ => {}
    }
}

/// The offset of the first list or object that lies deeper than `levels`.
fn nested_past(value: &ast::Value<'_>, levels: usize) -> Option<usize> {
    match value {
        ast::Value::Object(_) | ast::Value::Array(_) if levels == 0 => Some(value.start()),
        ast::Value::Object(object) => {
            object.properties.iter().find_map(|p| nested_past(&p.value, levels - 1))
        }
        ast::Value::Array(array) => array.elements.iter().find_map(|item| nested_past(item, levels - 1)),
        _ => None,
    }
}

/// Line and column, from 1.
fn position(text: &str, offset: usize) -> (usize, usize) {
    let before = &text[..text.floor_char_boundary(offset)];
    (1 + before.matches('\n').count(), 1 + before.chars().rev().take_while(|c| *c != '\n').count())
}
