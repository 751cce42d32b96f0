//! Finds the validation rules that the document would state but that nothing enforces.
//!
//! schemars reads `#[garde(..)]` whether or not anything runs the rules, and no trait reveals whether validation
//! descends into a type's fields. So each rule is tested with an input that breaks it.

use std::any::Any;
use std::collections::HashMap;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::samples::{Sampler, Style, Trial};
use crate::parse::validation::{MOST_FAULTS, Violation, collector};
use crate::runtime::supervision::catch_panic;

/// Validates an extractor's content, as the code generated for an action does.
pub(super) type ContentCheck = fn(&dyn Any) -> Vec<Violation>;

/// The rules that an input breaks, or `None` if the input does not deserialize.
type Faults = Option<Vec<Violation>>;

pub(super) fn faults_of<T: DeserializeOwned + 'static>(
    input: &Value,
    check: ContentCheck,
) -> Faults {
    let (parsed, faults) = collector::collect_with::<true, _>(|| T::deserialize(input));
    if faults.iter().any(|fault| fault.may_be_swallowed) {
        return None;
    }
    let in_parser = faults.into_iter().map(|fault| (fault.field, fault.message));
    Some(in_parser.chain(check(&parsed.ok()?)).collect())
}

/// The result of testing one type's rules.
#[derive(Default)]
pub(super) struct Verdict {
    /// The rules that nothing enforces, each as a field and a schema keyword.
    pub(super) unchecked: Vec<(String, &'static str)>,
    /// The fields whose rules could not be tested, because no input was found that deserializes, or that breaks the
    /// rule.
    pub(super) untried: Vec<String>,
}

/// The result of testing one rule. If a rule is tested several times, the greatest outcome wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Untried,
    /// The keyword comes from the field's type, which rejects the input itself, such as a decimal's `pattern`.
    NoRule,
    Unchecked,
    Checked,
}

pub(super) fn try_rules(
    schema: &Value,
    definitions: &Map<String, Value>,
    faults_of: &dyn Fn(&Value) -> Faults,
) -> Verdict {
    let faults_of = |input: &Value| catch_panic(|| faults_of(input)).ok().flatten();
    let (mut outcomes, mut indexes) = (Vec::new(), HashMap::new());
    for style in Style::all() {
        let (mut sampler, mut repeats) = (Sampler::new(definitions, style), HashMap::new());
        let sample = sampler.sample(schema, 0, 0);
        let in_sample = faults_of(&sample);
        for trial in sampler.trials(schema) {
            let rule = (trial.field.trim_start_matches('.').to_owned(), trial.keyword);
            // The variants of an enum may have the same rule for fields of the same name.
            let repeat = *repeats.entry(rule.clone()).and_modify(|count| *count += 1).or_insert(0);
            let index = *indexes.entry((rule.clone(), repeat)).or_insert_with(|| {
                outcomes.push((rule, Outcome::Untried));
                outcomes.len() - 1
            });
            let best = &mut outcomes[index].1;
            if *best != Outcome::Checked {
                *best = outcome(&trial, (&sample, &in_sample), &faults_of).max(*best);
            }
        }
        if outcomes.iter().all(|(_, outcome)| *outcome == Outcome::Checked) {
            break;
        }
    }
    let mut verdict = Verdict::default();
    for (rule, outcome) in outcomes {
        match outcome {
            Outcome::Unchecked => verdict.unchecked.push(rule),
            Outcome::Untried if rule.1 != "required" => verdict.untried.push(rule.0),
            _ => {}
        }
    }
    verdict
}

fn outcome(
    Trial { pattern, good, bad, is_breakable, enclosing, .. }: &Trial,
    (sample, in_sample): (&Value, &Faults),
    faults_of: &dyn Fn(&Value) -> Faults,
) -> Outcome {
    let Some(usual) = faults_of(good) else {
        let is_rest_taken = faults_of(enclosing.as_ref().unwrap_or(sample)).is_some();
        return if is_rest_taken { Outcome::NoRule } else { Outcome::Untried };
    };
    let is_refused = |input| {
        faults_of(input).is_none_or(|faults| {
            faults.len() > usual.len() || faults.iter().any(|fault| !usual.contains(fault))
        })
    };
    let quotes_pattern = |(_, message): &Violation| {
        pattern.as_ref().is_some_and(|pattern| message.contains(pattern))
    };
    // A required field with the same pattern fails in every input, so its fault proves nothing about this rule.
    let is_own = |fault| {
        has_same_keys(good, sample) || !in_sample.iter().flatten().any(|other| other == fault)
    };
    if usual.iter().any(|fault| quotes_pattern(fault) && is_own(fault))
        || bad.iter().any(is_refused)
    {
        Outcome::Checked
    } else if *is_breakable && usual.len() < MOST_FAULTS {
        Outcome::Unchecked
    } else {
        Outcome::Untried
    }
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
