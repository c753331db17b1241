//! Reading typed fields out of JSON while collecting every problem, where `serde` would stop at the first.

use std::{cell::RefCell, fmt, ops::RangeInclusive, time::Duration};

use serde_json::{Map, Value};

use super::{Diagnostic, Severity};
use crate::{
    registrations::MAX_MILLISECONDS,
    text::{excerpt, nearest},
};

/// The most findings that are kept of each severity. More would only bury the first ones.
const MAX_FINDINGS: usize = 100;

/// The path from the top of the document to a value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Place(Vec<String>);

impl Place {
    pub fn field(&self, name: &str) -> Self {
        self.step(format!(".{}", excerpt(name)))
    }

    pub fn item(&self, index: usize) -> Self {
        self.step(format!("[{index}]"))
    }

    pub fn depth(&self) -> usize {
        self.0.len()
    }

    pub fn and_enclosing(&self) -> impl Iterator<Item = Self> {
        (0..=self.0.len()).rev().map(|length| Self(self.0[..length].to_vec()))
    }

    fn step(&self, step: String) -> Self {
        Self(self.0.iter().cloned().chain([step]).collect())
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self.0.concat();
        f.write_str(path.strip_prefix('.').unwrap_or(&path))
    }
}

#[derive(Default)]
pub(super) struct Findings {
    all: RefCell<Vec<(Severity, Place, String, String)>>,
    /// For an installed manifest, this takes what is wrong with fields that were not read when it was installed.
    unheeded: Option<Box<Self>>,
}

impl Findings {
    pub fn new(is_installed: bool) -> Self {
        Self { all: RefCell::default(), unheeded: is_installed.then(Box::default) }
    }

    pub fn add(&self, severity: Severity, place: &Place, message: String, fix: String) {
        let mut findings = self.all.borrow_mut();
        if findings.iter().filter(|finding| finding.0 == severity).count() < MAX_FINDINGS {
            findings.push((severity, place.clone(), message, fix));
        }
    }

    pub fn into_diagnostics(
        self,
        file: &str,
        position: impl Fn(&Place) -> Option<(usize, usize)>,
    ) -> Vec<Diagnostic> {
        let diagnostic = |(severity, place, message, fix): (_, Place, _, _)| Diagnostic {
            severity,
            file: file.into(),
            position: position(&place),
            field: place.to_string(),
            message,
            fix,
        };
        self.all.into_inner().into_iter().map(diagnostic).collect()
    }
}

/// A value and its place. Each reader returns `None` after recording why the value does not fit.
pub(super) struct Field<'a> {
    value: &'a Value,
    place: Place,
    findings: &'a Findings,
}

impl<'a> Field<'a> {
    pub fn top(value: &'a Value, findings: &'a Findings) -> Self {
        Self { value, place: Place::default(), findings }
    }

    /// For a field that earlier versions ignored, whose faults must not make an installed manifest invalid.
    pub fn once_ignored(&self) -> Self {
        let findings = self.findings.unheeded.as_deref().unwrap_or(self.findings);
        Self { value: self.value, place: self.place.clone(), findings }
    }

    pub fn value(&self) -> &'a Value {
        self.value
    }

    pub fn quoted(&self) -> String {
        excerpt(&self.value.to_string())
    }

    pub fn error(&self, message: impl Into<String>, fix: impl Into<String>) {
        self.findings.add(Severity::Error, &self.place, message.into(), fix.into());
    }

    pub fn warn(&self, message: impl Into<String>, fix: impl Into<String>) {
        self.findings.add(Severity::Warning, &self.place, message.into(), fix.into());
    }

    pub fn expect<T>(&self, read: Option<T>, expected: &str, fix: impl Into<String>) -> Option<T> {
        if read.is_none() {
            self.error(format!("expected {expected}, found {}", self.quoted()), fix);
        }
        read
    }

    pub fn string(&self) -> Option<String> {
        self.expect(self.value.as_str().map(Into::into), "text", "put the text in double quotes")
    }

    pub fn non_blank(&self) -> Option<String> {
        let text = self.string()?;
        self.expect(Some(text).filter(|text| !text.trim().is_empty()), "text that is not blank", "fill it in")
    }

    pub fn boolean(&self) -> Option<bool> {
        self.expect(self.value.as_bool(), "true or false", "write true or false, without quotes")
    }

    pub fn integer<T: TryFrom<u64>>(&self, range: RangeInclusive<u64>) -> Option<T> {
        // `5000.0` and `5e3` are how some programs write a whole number.
        let whole = self.value.as_f64().filter(|n| n.fract() == 0.0 && *n >= 0.0).map(|n| n as u64);
        let read = whole.filter(|n| range.contains(n)).and_then(|n| n.try_into().ok());
        let fix =
            format!("write a number from {} to {}, without quotes or a unit", range.start(), range.end());
        self.expect(read, "a whole number in range", fix)
    }

    pub fn milliseconds(&self, least: u64) -> Option<Duration> {
        self.integer(least..=MAX_MILLISECONDS).map(Duration::from_millis)
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Option<T> {
        let names: Vec<_> = choices.iter().map(|(name, _)| format!("\"{name}\"")).collect();
        let chosen = choices.iter().find(|(name, _)| self.value == name).map(|(_, choice)| *choice);
        self.expect(chosen, "one of the known values", format!("write one of {}", names.join(", ")))
    }

    pub fn list<T>(&self, read: impl Fn(&Field<'a>) -> Option<T>) -> Option<Vec<T>> {
        let items = self.expect(self.value.as_array(), "a list", "put the items in square brackets")?;
        let field = |(index, value)| Field { value, place: self.place.item(index), findings: self.findings };
        // Collected twice, so that every item is read and reported.
        items.iter().enumerate().map(|item| read(&field(item))).collect::<Vec<_>>().into_iter().collect()
    }

    pub fn argument_list(&self) -> Option<Vec<String>> {
        let fix = r#"write the program and each argument apart, as in ["python3", "mod.py"]"#;
        let starts_with_program =
            self.value.as_array().and_then(|list| list.first()).filter(|first| *first != "");
        self.expect(starts_with_program, "a list that starts with a program", fix)?;
        self.list(|item| {
            item.expect(Some(item.string()?).filter(|text| !text.contains('\0')), "text without NUL", fix)
        })
    }

    pub fn object(&self) -> Option<Object<'a>> {
        let map = self.expect(self.value.as_object(), "an object", "put its fields in curly brackets")?;
        Some(Object { map, place: self.place.clone(), findings: self.findings, known: Vec::new() })
    }
}

/// An object that remembers which fields were asked for, to point out the others.
pub(super) struct Object<'a> {
    map: &'a Map<String, Value>,
    place: Place,
    findings: &'a Findings,
    known: Vec<&'static str>,
}

impl<'a> Object<'a> {
    /// `null` reads as absent.
    pub fn get(&mut self, name: &'static str) -> Option<Field<'a>> {
        self.known.push(name);
        self.map.get(name).filter(|value| !value.is_null()).map(|value| self.field(name, value))
    }

    pub fn required(&mut self, name: &'static str, fix: &str) -> Option<Field<'a>> {
        let field = self.get(name);
        if field.is_none() {
            self.findings.add(Severity::Error, &self.place.field(name), "it is missing".into(), fix.into());
        }
        field
    }

    /// Overwrites `target` if the field is there and valid.
    pub fn update<T>(
        &mut self,
        name: &'static str,
        target: &mut T,
        read: impl FnOnce(&Field<'a>) -> Option<T>,
    ) {
        if let Some(value) = self.get(name).and_then(|field| read(&field)) {
            *target = value;
        }
    }

    /// Reads an inner object, if it is there, and then reports its unknown fields.
    pub fn section(&mut self, name: &'static str, read: impl FnOnce(&mut Object<'a>)) {
        if let Some(mut section) = self.get(name).and_then(|field| field.object()) {
            read(&mut section);
            section.finish();
        }
    }

    pub fn allow(&mut self, names: &[&'static str]) {
        self.known.extend(names);
    }

    pub fn entries(&self) -> impl Iterator<Item = (&'a String, Field<'a>)> {
        self.map.iter().map(|(name, value)| (name, self.field(name, value)))
    }

    /// Without the comments, and the entries that are `null`.
    pub fn given_entries(&self) -> impl Iterator<Item = (&'a String, Field<'a>)> {
        self.entries().filter(|(name, field)| !name.starts_with("//") && !field.value().is_null())
    }

    pub fn finish(self) {
        let unknown =
            self.map.keys().filter(|name| !self.known.contains(&name.as_str()) && !name.starts_with("//"));
        for name in unknown.take(MAX_FINDINGS) {
            let fix = match nearest(name, self.known.iter().copied()) {
                Some(known) => format!("did you mean `{known}`?"),
                None => "remove it".into(),
            };
            self.findings.add(
                Severity::Warning,
                &self.place.field(name),
                "there is no such field".into(),
                fix,
            );
        }
    }

    fn field(&self, name: &str, value: &'a Value) -> Field<'a> {
        Field { value, place: self.place.field(name), findings: self.findings }
    }
}
