//! A mod's handler for one of the application's extension points.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use futures_util::FutureExt;
use modhost_protocol::{
    Body, RawJson,
    points::{Extension, Kind, Mode, Point, PointReply},
};
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    Handler, Result,
    arguments::output_schema,
    handler::{Erased, Needs, without_panics},
};

pub(crate) struct PointHandler<S> {
    pub wire: Extension,
    pub handler: Erased<S, Option<PointReply>>,
    needs: Needs,
}

impl<S: Send + Sync + 'static> PointHandler<S> {
    pub fn new<K: Kind, I, O, P>(
        point: Point<K, I, O>,
        handler: impl Handler<S, P, Output: Into<Option<O>>>,
    ) -> Self
    where
        O: Serialize + DeserializeOwned + JsonSchema,
    {
        let needs = Needs::of(&handler);
        let wire = Extension {
            name: point.name().into(),
            mode: Some(K::MODE),
            input_schema: needs.inputs.first().map(|schema| schema().into()),
            output_schema: Some(output_schema::<O>().into()),
        };
        let handler = Arc::new(handler);
        let erased: Erased<S, _> = Box::new(move |mut sources| {
            let handler = Arc::clone(&handler);
            let answer = async move {
                // An input that does not fit the handler is the mod's fault, and no rejection.
                let running = handler.start(&mut sources).map_err(|unfit| unfit.to_string())?;
                let output = match running
                    .await
                    .map(|output| output.into().map(|output| RawJson::from_value(&output)))
                {
                    Ok(Some(output)) => output?,
                    Ok(None) => return Ok(None),
                    Err(error) if error.is_callers() => {
                        return Ok(Some(PointReply::Reject(error.to_string())));
                    }
                    Err(error) => return Err(error),
                };
                Ok(match &sources.body {
                    Body::Json(input) if K::MODE == Mode::Chain => replacement::<O>(input, &output)?,
                    _ => Some(output),
                }
                .map(PointReply::Output))
            };
            without_panics(answer).boxed()
        });
        Self { wire, handler: erased, needs }
    }

    pub fn mistake(&self) -> Option<String> {
        let Needs { transaction, tool_use, inputs, .. } = &self.needs;
        (*transaction || *tool_use || self.needs.http() || inputs.len() > 1).then(|| {
            format!(
                "the point `{}`: its handler can take one input, `Call`, `Host` and `State`",
                self.wire.name
            )
        })
    }
}

/// What a chain goes on with, or `None` if that is the input. The application may have fields that are newer than the
/// mod's `T`, and they must not be lost on the way through it.
fn replacement<T: Serialize + DeserializeOwned>(
    input: &RawJson,
    output: &RawJson,
) -> Result<Option<RawJson>> {
    if input.as_str() == output.as_str() {
        return Ok(None);
    }
    let Ok(known) = input.parse::<T>() else { return Ok(Some(output.clone())) };
    let known = RawJson::from_value(&known)?;
    if known.as_str() == output.as_str() {
        return Ok(None);
    }
    if known.as_str() == input.as_str() {
        return Ok(Some(output.clone()));
    }
    Ok(Some(RawJson::from_value(&merged(input.parse()?, &known.parse()?, output.parse()?)?)?))
}

/// `output`, with all that `input` has and `known` lacks.
fn merged(input: Value, known: &Value, output: Value) -> Result<Value> {
    Ok(match (input, known, output) {
        (input, known, output) if *known == output => input,
        (Value::Object(input), Value::Object(known), Value::Object(mut output)) => {
            for (name, given) in input {
                match (known.get(&name), output.get_mut(&name)) {
                    (Some(known), Some(changed)) => *changed = merged(given, known, changed.take())?,
                    (None, None) => drop(output.insert(name, given)),
                    _ => {}
                }
            }
            output.into()
        }
        (Value::Array(input), Value::Array(known), Value::Array(output)) => {
            merged_list(input, known, output)?.into()
        }
        (.., output) => output,
    })
}

/// Items have no names, so it fails where it cannot tell which item a changed one was, and that would lose a field.
fn merged_list(input: Vec<Value>, known: &[Value], mut output: Vec<Value>) -> Result<Vec<Value>> {
    let mut unmatched = HashMap::<_, VecDeque<_>>::new();
    known.iter().zip(input).for_each(|(known, given)| unmatched.entry(known).or_default().push_back(given));
    let mut changed = Vec::new();
    for item in &mut output {
        match unmatched.get_mut(item).and_then(VecDeque::pop_front) {
            Some(given) => *item = given,
            None => changed.push(item),
        }
    }
    let mut gone: Vec<_> = unmatched
        .into_iter()
        .flat_map(|(known, all)| all.into_iter().map(move |given| (given, known)))
        .collect();
    if let ([item], [(given, known)]) = (&mut changed[..], &mut gone[..]) {
        **item = merged(given.take(), known, item.take())?;
    } else if !changed.is_empty() && gone.iter().any(|(given, known)| has_more(given, known)) {
        return Err("the items of a list have fields that this mod lacks, and its changes would lose them; \
                    build it with the application's current types"
            .into());
    }
    Ok(output)
}

fn has_more(given: &Value, known: &Value) -> bool {
    match given {
        Value::Object(fields) => fields.iter().any(|(name, field)| has_more(field, &known[name])),
        Value::Array(items) => items.iter().enumerate().any(|(at, item)| has_more(item, &known[at])),
        given => known.is_null() && !given.is_null(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_the_mod_does_not_know_survives_its_changes() {
        let input = json!({"title": "a", "due": 5, "owner": {"id": 1, "team": "x"}, "tags": [{"n": 1, "c": "red"}], "note": "old"});
        let known = json!({"title": "a", "owner": {"id": 1}, "tags": [{"n": 1}], "note": "old"});
        let output = json!({"title": "b", "owner": {"id": 2}, "tags": [{"n": 0}, {"n": 1}]});
        let expected = json!({"title": "b", "due": 5, "owner": {"id": 2, "team": "x"}, "tags": [{"n": 0}, {"n": 1, "c": "red"}]});
        assert_eq!(merged(input, &known, output).unwrap(), expected);
    }

    #[test]
    fn a_changed_item_keeps_its_unknown_fields_or_the_call_fails() {
        let known = json!([{"n": 1}, {"n": 2}]);
        let merge = |input: &Value, output| merged(input.clone(), &known, output).ok();
        let input = json!([{"n": 1, "c": "red"}, {"n": 2, "c": "blue"}]);
        assert_eq!(
            merge(&input, json!([{"n": 2}, {"n": 7}])),
            Some(json!([{"n": 2, "c": "blue"}, {"n": 7, "c": "red"}]))
        );
        assert_eq!(merge(&input, json!([])), Some(json!([])));
        let both_changed = json!([{"n": 7}, {"n": 8}]);
        assert_eq!(merge(&input, both_changed.clone()), None);
        assert_eq!(merge(&json!([{"n": 1, "c": null}, {"n": 2}]), both_changed.clone()), Some(both_changed));
    }
}
