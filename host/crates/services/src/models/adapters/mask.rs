//! Keeps a connection's key out of all that comes back, even when it is split between deltas.

use std::mem;

use modhost_protocol::{
    services::{Generation, ModelError},
    text::shorten,
};
use serde_json::Value;

const MASK: &str = "[key]";
/// A shorter key is a placeholder such as `ollama` or `x`. Masking it would garble answers, so it is masked only in
/// errors.
const SHORTEST_SECRET: usize = 8;
const MAX_MESSAGE_BYTES: usize = 1000;

#[derive(Clone, Copy)]
pub struct Mask<'a>(pub Option<&'a str>);

/// A text that is passed on as it grows.
#[derive(Default)]
pub struct Feed {
    passed: String,
    /// An end that may turn out to be the start of the key.
    held: String,
}

impl<'a> Mask<'a> {
    pub fn error(self, mut error: ModelError) -> ModelError {
        if let Some(key) = self.0 {
            error.message = error.message.replace(key, MASK);
        }
        self.text(&mut error.code);
        // Shorten only after masking, since a cut through the key would leave a part that no longer matches.
        error.message = shorten(&error.message, MAX_MESSAGE_BYTES);
        error
    }

    pub fn generation(self, generation: &mut Generation) {
        self.text(&mut generation.text);
        self.text(&mut generation.thoughts);
        for call in &mut generation.tool_calls {
            self.text(&mut call.id);
            self.text(&mut call.name);
            self.json(&mut call.arguments);
        }
        for artifact in &mut generation.artifacts {
            self.text(&mut artifact.media_type);
            self.text(&mut artifact.base64);
        }
        if let Some(native) = &mut generation.native {
            self.json(native);
        }
        generation.error = generation.error.take().map(|error| self.error(error));
    }

    pub fn json(self, value: &mut Value) {
        match value {
            Value::String(text) => self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.json(item)),
            Value::Object(fields) => {
                for (mut name, mut field) in mem::take(fields) {
                    self.text(&mut name);
                    self.json(&mut field);
                    fields.insert(name, field);
                }
            }
            _ => {}
        }
    }

    fn text(self, text: &mut String) {
        if let Some(key) = self.secret().filter(|key| text.contains(key)) {
            *text = text.replace(key, MASK);
        }
    }

    fn secret(self) -> Option<&'a str> {
        self.0.filter(|key| key.len() >= SHORTEST_SECRET)
    }
}

impl Feed {
    /// Adds a piece, and returns what may be passed on now.
    pub fn push(&mut self, piece: &str, mask: Mask) -> String {
        let mut ready = mem::take(&mut self.held) + piece;
        mask.text(&mut ready);
        if let Some(key) = mask.secret()
            && let Some(start) = (ready.len().saturating_sub(key.len())..ready.len())
                .find(|&start| ready.get(start..).is_some_and(|end| key.starts_with(end)))
        {
            self.held = ready.split_off(start);
        }
        self.passed.push_str(&ready);
        ready
    }

    pub fn len(&self) -> usize {
        self.passed.len() + self.held.len()
    }

    /// The whole of a text that broke off, perhaps in the middle of the key.
    pub fn cut_off(&self) -> String {
        self.passed.clone() + if self.held.len() < SHORTEST_SECRET { &self.held } else { MASK }
    }

    /// The part of `whole` that has not been passed on.
    pub fn rest_of<'a>(&self, whole: &'a str) -> &'a str {
        whole.strip_prefix(&self.passed).unwrap_or_default()
    }
}
