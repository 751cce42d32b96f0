//! Adapts a type's JSON schema to how the type is sent in a query or a form.

use serde_json::{Map, Value, json};

use super::document::INPUTS;
use super::samples::list;

type Definitions = Map<String, Value>;

/// How deep references are followed. Without a limit, a recursive type would never end.
const DEEPEST: usize = 8;

fn target<'a>(schema: &Value, definitions: &'a Definitions) -> Option<&'a Value> {
    definitions.get(schema["$ref"].as_str()?.strip_prefix(INPUTS)?)
}

/// Merges the fields of `schema`'s variants into its own properties, because a query's parameters are one flat list.
pub(super) fn with_variants(schema: &Value, definitions: &Definitions, depth: usize) -> Value {
    if depth == DEEPEST || !schema.is_object() {
        return schema.clone();
    }
    let (mut whole, mut required): (_, Vec<_>) =
        (schema.clone(), list(&schema["required"]).cloned().collect());
    let parts = list(&schema["allOf"]).chain(target(schema, definitions)).map(|part| vec![part]);
    for choices in parts.chain(["oneOf", "anyOf"].map(|keyword| list(&schema[keyword]).collect())) {
        let choices: Vec<_> = choices
            .into_iter()
            .map(|choice| with_variants(choice, definitions, depth + 1))
            .collect();
        let is_in_all = |name: &&Value| {
            choices.iter().all(|choice| list(&choice["required"]).any(|own| own == *name))
        };
        required.extend(
            choices
                .iter()
                .take(1)
                .flat_map(|first| list(&first["required"]))
                .filter(is_in_all)
                .cloned(),
        );
        for (name, field) in
            choices.iter().filter_map(|choice| choice["properties"].as_object()).flatten()
        {
            let known = &mut whole["properties"][name];
            if known.is_null() || known == field {
                *known = field.clone();
            } else if let Some(all) = known.get_mut("anyOf").and_then(Value::as_array_mut) {
                all.extend((!all.contains(field)).then(|| field.clone()));
            } else {
                *known = json!({ "anyOf": [known.take(), field] });
            }
        }
    }
    if !required.is_empty() {
        whole["required"] = required.into();
    }
    whole
}

/// Whether the field has a value when no key is sent for it: a `bool`, a list, or an object of only such fields.
fn may_be_left_out(field: &Value, definitions: &Definitions, depth: usize) -> bool {
    let inner = |field| depth < DEEPEST && may_be_left_out(field, definitions, depth + 1);
    match field["type"].as_str() {
        Some("boolean") => true,
        Some("array") => field["minItems"].as_u64().unwrap_or(0) == 0,
        Some("object") if field["oneOf"].is_null() && field["anyOf"].is_null() => {
            list(&field["required"])
                .filter_map(Value::as_str)
                .all(|name| inner(&field["properties"][name]))
        }
        _ => target(field, definitions).is_some_and(inner),
    }
}

/// Removes `null` from the fields of `schema`, and makes the fields that a client may omit optional.
pub(super) fn as_fields(mut schema: Value, definitions: &Definitions) -> Value {
    let mut optional = Vec::new();
    let fields = schema.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten();
    for (name, field) in fields.filter_map(|(name, field)| Some((name, field.as_object_mut()?))) {
        field.retain(|keyword, value| keyword != "default" || !value.is_null());
        for keyword in ["type", "anyOf", "enum"] {
            if let Some(Value::Array(choices)) = field.get_mut(keyword) {
                choices.retain(|choice| {
                    !(choice == "null" && keyword == "type"
                        || choice["type"] == "null"
                        || choice.is_null())
                });
            }
        }
        if let Some([only]) = field.get("type").and_then(Value::as_array).map(Vec::as_slice) {
            field.insert("type".to_owned(), only.clone());
        }
        if may_be_left_out(&field.clone().into(), definitions, 0) {
            optional.push(json!(name));
        }
    }
    if let Some(Value::Array(required)) = schema.get_mut("required") {
        required.retain(|name| !optional.contains(name));
    }
    schema
}
