//! Finds the rules that the document would state and that nothing checks.
//!
//! schemars reads `#[garde(..)]` whether or not anything runs it, and no type tells whether its fields are
//! dived into. So each rule is tried, with an input that breaks it.

use std::any::Any;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::samples::{Sampler, Trial};
use crate::lifecycle::contain;
use crate::validation::{Violation, collector};

/// Checks an extractor's content as the action's own code does.
pub(super) type ContentCheck = fn(&dyn Any) -> Vec<Violation>;

/// The faults of an input, or `None` if it is refused for its shape.
type Faults = Option<Vec<Violation>>;

pub(super) fn faults_of<T: DeserializeOwned + 'static>(
    input: &Value,
    check: ContentCheck,
) -> Faults {
    let (parsed, faults) = collector::collect(|| T::deserialize(input));
    let in_parser = faults.into_iter().map(|fault| (fault.field, fault.message));
    Some(in_parser.chain(check(&parsed.ok()?)).collect())
}

/// What was found out about the rules of one type. Each is named as its field and its keyword.
#[derive(Default)]
pub(super) struct Verdict {
    pub(super) unchecked: Vec<(String, &'static str)>,
    /// The fields whose rules could not be tried, since the type refuses the inputs that its schema suggests.
    pub(super) untried: Vec<String>,
}

pub(super) fn try_rules(
    schema: &Value,
    definitions: &Map<String, Value>,
    faults_of: &dyn Fn(&Value) -> Faults,
) -> Verdict {
    let faults_of = |input: &Value| contain(|| faults_of(input)).ok().flatten();
    let mut verdict = Verdict::default();
    let mut sampler = Sampler::new(definitions);
    let sample = sampler.sample(schema, 0, 0);
    let in_sample = faults_of(&sample);
    for Trial { field, keyword, pattern, good, bad } in sampler.trials(schema) {
        let rule = (field.trim_start_matches('.').to_owned(), keyword);
        let Some(usual) = faults_of(&good) else {
            // Otherwise it is the field's own type that refuses, as a decimal does whose schema has a pattern.
            verdict.untried.extend(
                (in_sample.is_none() && !matches!(keyword, "required" | "pattern"))
                    .then_some(rule.0),
            );
            continue;
        };
        let is_refused = |input| {
            faults_of(input).is_none_or(|faults| {
                faults.len() > usual.len() || faults.iter().any(|fault| !usual.contains(fault))
            })
        };
        let quotes_pattern = |(_, message): &Violation| {
            pattern.as_ref().is_some_and(|pattern| message.contains(pattern))
        };
        // The fault of a required field with the same pattern is in every input.
        let is_own = |fault| {
            has_same_keys(&good, &sample) || !in_sample.iter().flatten().any(|other| other == fault)
        };
        if !(usual.iter().any(|fault| quotes_pattern(fault) && is_own(fault))
            || bad.iter().any(is_refused))
        {
            verdict.unchecked.push(rule);
        }
    }
    verdict
}

fn has_same_keys(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Object(one), Value::Object(other)) => one
            .iter()
            .all(|(key, value)| other.get(key).is_some_and(|other| has_same_keys(value, other))),
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len()
                && one.iter().zip(other).all(|(one, other)| has_same_keys(one, other))
        }
        _ => true,
    }
}
