//! Gives each schema a name that depends on its type alone.
//!
//! schemars numbers types of the same name in the order in which it meets them. Adding a route could then swap
//! `Envelope` and `Envelope2`, and break a generated client.

use std::collections::{BTreeMap, BTreeSet};

use schemars::SchemaGenerator;
use serde_json::{Map, Value};

use super::document::{INPUTS, OUTPUTS};

/// Returns the final name for each reference that the generators have produced, and the schemas under those names.
pub(super) fn settle(
    inputs: &mut SchemaGenerator,
    outputs: &mut SchemaGenerator,
) -> (BTreeMap<String, String>, Map<String, Value>) {
    let (input_schemas, output_schemas) =
        (inputs.take_definitions(true), outputs.take_definitions(true));
    let (input_ids, output_ids) = (ids(inputs), ids(outputs));
    let stable = stable_names(input_ids.iter().chain(&output_ids));
    let mut names = BTreeMap::new();
    let mut named = |schemas: Map<String, Value>, ids: &BTreeMap<String, String>, prefix: &str| {
        let renamed = schemas.into_iter().map(|(given, schema)| {
            let name = ids.get(&given).map_or(&given, |id| &stable[id.as_str()]).clone();
            names.insert(format!("{prefix}{given}"), name.clone());
            (name, schema)
        });
        renamed.collect::<Map<_, _>>()
    };
    let (inputs, mut schemas) =
        (named(input_schemas, &input_ids, INPUTS), named(output_schemas, &output_ids, OUTPUTS));

    // A type whose request and response schemas differ gets a second name, ending in `Input`. So does every type that
    // contains it.
    let mut apart = BTreeMap::new();
    loop {
        let is_apart = |(name, input): &(&String, &Value)| {
            let differs = |output| with_names(input, &names) != with_names(output, &names);
            !apart.contains_key(*name) && schemas.get(*name).is_some_and(differs)
        };
        let Some((name, _)) = inputs.iter().find(is_apart) else { break };
        let mut free = format!("{name}Input");
        while schemas.contains_key(&free) || inputs.contains_key(&free) {
            free.push_str("Input");
        }
        let references = names.iter_mut().filter(|(reference, _)| reference.starts_with(INPUTS));
        references
            .filter(|(_, target)| *target == name)
            .for_each(|(_, target)| target.clone_from(&free));
        apart.insert(name.clone(), free);
    }
    for (name, schema) in inputs {
        schemas.entry(apart.remove(&name).unwrap_or(name)).or_insert(schema);
    }
    (names, schemas)
}

fn with_names(schema: &Value, names: &BTreeMap<String, String>) -> Value {
    let mut schema = schema.clone();
    rename_references(&mut schema, names);
    schema
}

pub(super) fn rename_references(value: &mut Value, names: &BTreeMap<String, String>) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| rename_references(item, names)),
        Value::Object(fields) => {
            if let Some(Value::String(reference)) = fields.get_mut("$ref")
                && let Some(name) =
                    names.get(&*percent_encoding::percent_decode_str(reference).decode_utf8_lossy())
            {
                *reference = format!("{OUTPUTS}{name}");
            }
            fields.values_mut().for_each(|field| rename_references(field, names));
        }
        _ => {}
    }
}

/// Maps each schema name to its type's id, such as `shop::Envelope<shop::User>`. The generator exposes the ids only in
/// its `Debug` output.
fn ids(generator: &SchemaGenerator) -> BTreeMap<String, String> {
    let text = format!("{generator:?}");
    let entries = text.split("SchemaUid(\"").skip(1).filter_map(|entry| {
        let (id, rest) = entry.split_once("\", ")?;
        Some((rest.split_once("): \"")?.1.split_once('"')?.0.to_owned(), id.to_owned()))
    });
    entries.collect()
}

/// Names each type id by its type and its type arguments, with as many module names as are needed to make it unique.
fn stable_names<'a>(
    given: impl Iterator<Item = (&'a String, &'a String)>,
) -> BTreeMap<&'a str, String> {
    let given: BTreeMap<&str, &str> =
        given.map(|(name, id)| (id.as_str(), name.as_str())).collect();
    let mut modules: BTreeMap<&str, usize> = given.keys().map(|id| (*id, 0)).collect();
    loop {
        let names: BTreeMap<_, _> =
            modules.iter().map(|(id, count)| (*id, spell(id, given[id], *count))).collect();
        let mut seen = BTreeSet::new();
        let clashes: BTreeSet<_> = names.values().filter(|name| !seen.insert(*name)).collect();
        let clashing = modules.iter_mut().filter(|(id, _)| clashes.contains(&names[*id]));
        if clashing.map(|(_, count)| *count += 1).count() == 0 {
            return names;
        }
    }
}

fn spell(id: &str, given: &str, modules: usize) -> String {
    let text = id.replace('[', "Array ");
    let paths = text
        .split(|c: char| !c.is_alphanumeric() && !"_:".contains(c))
        .filter(|path| !path.is_empty());
    let shortened = paths.map(|path| {
        let segments: Vec<_> = path.split("::").collect();
        segments[segments.len().saturating_sub(modules + 1)..].join("_")
    });
    let own = id.split('<').next().and_then(|path| path.rsplit("::").next()).unwrap_or_default();
    let is_numbered =
        given.strip_prefix(own).is_some_and(|rest| rest.bytes().all(|byte| byte.is_ascii_digit()));
    match modules {
        // Keep a name that comes from `#[schemars(rename)]` or from a manual impl.
        0 if !is_numbered => given.to_owned(),
        _ if modules > id.len() => {
            format!("{given}_{}", id.bytes().map(|byte| format!("{byte:x}")).collect::<String>())
        }
        _ => shortened.collect::<Vec<_>>().join("_"),
    }
}
