//! A set-up file's faults, each with the line that it is on.

use std::collections::BTreeMap;

use modhost_common::error::{Code, Result};
use modhost_protocol::{
    manifest::{Diagnostic, Severity},
    text::excerpt,
};

use super::values;

pub struct Faults {
    file: String,
    text: String,
    /// Where each key begins in the text.
    offsets: BTreeMap<Vec<String>, usize>,
    found: Vec<Diagnostic>,
}

impl Faults {
    pub fn of(file: &str, text: &str) -> Self {
        Self { file: file.into(), text: text.into(), offsets: BTreeMap::new(), found: Vec::new() }
    }

    pub fn record_offset(&mut self, field: &[&str], offset: usize) {
        self.offsets.insert(owned(field), offset);
    }

    /// Reports a fault at the key, or else at the nearest table around it.
    pub fn add(&mut self, field: &[&str], message: impl Into<String>, fix: &str) {
        let offset = (1..=field.len()).rev().find_map(|depth| self.offsets.get(&owned(&field[..depth])));
        self.add_at(offset.copied(), field, message.into(), fix);
    }

    pub fn add_at(&mut self, offset: Option<usize>, field: &[&str], message: String, fix: &str) {
        let position = offset.and_then(|offset| self.text.get(..offset)).map(|before| {
            (
                1 + before.matches('\n').count(),
                1 + before.rsplit('\n').next().unwrap_or_default().chars().count(),
            )
        });
        let field = field.iter().map(|key| values::key(&excerpt(key))).collect::<Vec<_>>().join(".");
        let file = self.file.clone();
        let fix = fix.into();
        let message = message.replace('\n', "\n    ");
        self.found.push(Diagnostic { severity: Severity::Error, file, position, field, message, fix });
    }

    pub fn is_empty(&self) -> bool {
        self.found.is_empty()
    }

    pub fn conclude(&mut self) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        self.found.sort_by_key(|fault| fault.position);
        let listed: String = self.found.iter().map(|fault| format!("\n{fault}")).collect();
        Err(Code::InvalidArguments
            .because(format!("the set-up cannot be applied, and nothing was changed{listed}")))
    }
}

fn owned(field: &[&str]) -> Vec<String> {
    field.iter().map(|key| (*key).into()).collect()
}
