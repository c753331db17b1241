//! JSON Schemas from mods, with no access to files or the network.
//!
//! A check can take any amount of time and memory, and cannot be interrupted. So only one that is known to be cheap
//! runs in the host. All others run in a [`checker`] process, which has a budget.

pub mod checker;
pub mod fit;
mod judge;
mod verified;
mod weight;

use std::sync::{Arc, LazyLock};

use jsonschema::Validator;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::oneshot;

use crate::util::KeyedMutex;

/// Bounds on a schema's weight times a value's length: for a verdict, and for listing the faults.
const CHEAP_TO_CHECK: usize = 1 << 20;
const CHEAP_TO_EXPLAIN: usize = 1 << 15;
/// Parsing a value is work too.
const LEAST_WEIGHT: usize = 16;

pub struct Schema {
    text: Arc<str>,
    /// Set if it is light enough to compile in the host.
    light: Option<Result<(Validator, usize), String>>,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    BadSchema(String),
    /// The first few faults, each with its place in the value.
    #[error("{0}")]
    BadValue(String),
    #[error("checking it takes more than {} s or {} MiB; send less, or simplify the schema", .0, checker::MEMORY_BYTES >> 20)]
    OverBudget(u64),
    #[error("it could not be checked: {0}")]
    NotChecked(String),
}

impl Schema {
    /// It is quick. A schema that is not valid refuses every value.
    pub fn new(schema: &Value) -> Self {
        let light = weight::of(schema).and_then(|weight| match judge::compile_light(schema) {
            Ok(validator) => Some(Ok((validator, weight.max(LEAST_WEIGHT)))),
            // A pattern may be valid, and only too costly.
            Err(_) if weight >= weight::OF_PATTERN => None,
            Err(why) => Some(Err(why)),
        });
        Self { text: schema.to_string().into(), light }
    }

    /// Fails unless it is a valid schema. It blocks.
    pub fn verify(&self) -> Result<(), Refusal> {
        self.verify_while(&|| true)
    }

    fn verify_while(&self, is_wanted: &dyn Fn() -> bool) -> Result<(), Refusal> {
        match &self.light {
            Some(compiled) => compiled.as_ref().map(drop).map_err(|why| Refusal::BadSchema(why.clone())),
            None => checker::ask(&self.text, "", is_wanted),
        }
    }

    /// The costly checks of one `sender` run one at a time, so that they leave room for others'. Dropping the future
    /// ends the check.
    pub async fn check(&self, json: &str, sender: impl FnOnce() -> String) -> Result<(), Refusal> {
        match self.check_if_cheap(json) {
            Some(verdict) => verdict,
            None => Box::pin(self.check_apart(json, &sender())).await,
        }
    }

    /// [`Schema::check`], for a value that is not cheap to check.
    pub async fn check_apart(&self, json: &str, sender: &str) -> Result<(), Refusal> {
        static BY_SENDER: LazyLock<KeyedMutex> = LazyLock::new(KeyedMutex::default);

        let turn = BY_SENDER.take(sender).await;
        let (schema, json) = (Arc::clone(&self.text), json.to_owned());
        let (answer, answered) = oneshot::channel();
        tokio::task::spawn_blocking(move || {
            let verdict = checker::ask(&schema, &json, &|| !answer.is_closed());
            drop(turn);
            answer.send(verdict)
        });
        answered.await.unwrap_or_else(|why| Err(Refusal::NotChecked(why.to_string())))
    }

    pub fn check_blocking(&self, value: &Value) -> Result<(), Refusal> {
        let json = value.to_string();
        self.check_if_cheap(&json).unwrap_or_else(|| checker::ask(&self.text, &json, &|| true))
    }

    /// `None` if the check may be costly.
    pub fn check_if_cheap(&self, json: &str) -> Option<Result<(), Refusal>> {
        let (validator, weight) = match self.light.as_ref()? {
            Ok(compiled) => compiled,
            Err(why) => return Some(Err(Refusal::BadSchema(why.clone()))),
        };
        let cost = Some(weight.saturating_mul(json.len())).filter(|cost| *cost <= CHEAP_TO_CHECK)?;
        match judge::parse(json) {
            Ok(value) if validator.is_valid(&value) => Some(Ok(())),
            Ok(value) => (cost <= CHEAP_TO_EXPLAIN).then(|| Err(judge::first_faults(validator, &value))),
            Err(refusal) => Some(Err(refusal)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_is_known_to_be_cheap_is_checked_in_the_host() {
        let in_host = |schema: Value, value: Value| Schema::new(&schema).check_if_cheap(&value.to_string());
        let name = json!({"pattern": "^[a-z]+$"});
        assert_eq!(in_host(name.clone(), json!("abc")), Some(Ok(())));
        assert_eq!(in_host(name, json!("a".repeat(5000))), None);
        assert_eq!(in_host(json!({"pattern": "(?=a)a"}), json!("a")), None);
        assert_eq!(in_host(json!({"pattern": "(a{100}){100}"}), json!("a")), None);
        assert_eq!(in_host(json!({"items": {"$ref": "#"}}), json!([])), None);
        let strings = json!({"items": {"type": "string"}});
        assert!(matches!(in_host(strings.clone(), json!([0])), Some(Err(Refusal::BadValue(_)))));
        assert_eq!(in_host(strings, json!(vec![0; 5000])), None);
        assert!(matches!(in_host(json!({"type": 1}), json!(1)), Some(Err(Refusal::BadSchema(_)))));
    }
}
