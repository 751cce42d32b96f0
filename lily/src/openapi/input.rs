use bytes::Bytes;
use schemars::JsonSchema;
use serde_json::{Value, json};

use super::Operation;
use crate::cancellation::ExecutionCancellation;
use crate::container::Local;
use crate::extract::{ClientIp, Form, Json, LastEventId, Query, Service};
use crate::request::{BodyStream, Tasks};

/// An extractor that can say what it takes from a request. One that takes nothing from the client has an
/// empty impl.
///
/// ```
/// use lily::openapi::{Input, Operation};
///
/// struct Region(String);
///
/// impl Input for Region {
///     fn describe(operation: &mut Operation<'_>) {
///         let schema = operation.input_schema::<String>();
///         operation.parameter("header", "x-region", true, schema).problem(400, "There is no region.");
///     }
/// }
/// ```
pub trait Input {
    /// Adds its parameters, its body and its refusals.
    fn describe(operation: &mut Operation<'_>) {
        let _ = operation;
    }
}

impl Input for ClientIp {}
impl Input for ExecutionCancellation {}
impl Input for Tasks {}
impl<T> Input for Local<T> {}
impl<T: ?Sized> Input for Service<T> {}
#[cfg(feature = "cookies")]
impl Input for crate::request::Cookies {}
#[cfg(feature = "cookies")]
impl Input for crate::extract::PrivateCookies {}
#[cfg(feature = "cookies")]
impl Input for crate::extract::SignedCookies {}

impl<T: Input> Input for Option<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.is_optional = true;
        T::describe(operation);
        operation.is_optional = false;
    }
}

impl<T: JsonSchema> Input for Json<T> {
    fn describe(operation: &mut Operation<'_>) {
        let schema = operation.input_schema::<T>();
        inspect::<T>(operation);
        parsed_body(operation, "application/json", schema);
    }
}

impl<T: JsonSchema> Input for Form<T> {
    fn describe(operation: &mut Operation<'_>) {
        let schema = as_fields(inspect::<T>(operation));
        parsed_body(operation, "application/x-www-form-urlencoded", schema);
    }
}

impl<T: JsonSchema> Input for Query<T> {
    fn describe(operation: &mut Operation<'_>) {
        let whole = inspect::<T>(operation);
        let schema = as_fields(whole.clone());
        match schema["properties"].as_object() {
            Some(fields) => fields.iter().for_each(|(name, field)| {
                let is_required =
                    schema["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
                operation.parameter("query", name, is_required, field.clone());
                if is_none_when_empty(&whole["properties"][name])
                    && let Some(parameter) = operation.parameters.last_mut()
                {
                    parameter["allowEmptyValue"] = true.into();
                }
            }),
            // An object in the query is spread over it, so this name is never sent.
            None => drop(operation.parameter("query", "query", false, schema)),
        }
        operation.problem(400, "The query string is wrong.");
    }
}

impl Input for Bytes {
    fn describe(operation: &mut Operation<'_>) {
        operation.body("application/octet-stream", json!({}));
    }
}

impl Input for BodyStream {
    fn describe(operation: &mut Operation<'_>) {
        <Bytes as Input>::describe(operation);
    }
}

impl Input for LastEventId {
    fn describe(operation: &mut Operation<'_>) {
        operation.parameter("header", "Last-Event-ID", false, json!({ "type": "string" }));
    }
}

#[cfg(feature = "headers")]
impl<T: headers::Header> Input for crate::extract::Header<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.parameter("header", T::name().as_str(), true, json!({ "type": "string" }));
        operation.problem(400, "A header is wrong.");
    }
}

#[cfg(feature = "multipart")]
impl Input for crate::extract::Multipart {
    fn describe(operation: &mut Operation<'_>) {
        parsed_body(operation, "multipart/form-data", json!({ "type": "object" }));
    }
}

/// Whether it is an `Option`, which an empty value leaves at `None`.
fn is_none_when_empty(field: &Value) -> bool {
    let has = |keyword, choice| field[keyword].as_array().is_some_and(|all| all.contains(&choice));
    has("type", json!("null")) || has("anyOf", json!({ "type": "null" }))
}

/// The schema of `T` itself, with no reference. A rule that it states is noted.
fn inspect<T: JsonSchema>(operation: &mut Operation<'_>) -> Value {
    let schema = T::json_schema(&mut operation.components.inputs).to_value();
    let mut fields = schema["properties"].as_object().into_iter().flatten();
    operation.field_with_rule =
        fields.find(|(_, field)| states_rule(field)).map(|(name, _)| name.clone());
    schema
}

/// Whether a schema has a limit that no standard type has by itself, as a `char`, a tuple or a `u8` does.
fn states_rule(field: &Value) -> bool {
    let bounds = [("minLength", "maxLength"), ("minItems", "maxItems")];
    let is_natural = |bound: &str, natural: &[i64]| {
        field[bound]
            .as_f64()
            .is_none_or(|bound| natural.iter().any(|natural| *natural as f64 == bound))
    };
    bounds.iter().any(|(least, most)| field[least] != field[most])
        || (field["pattern"].is_string() && field["type"] == "string" && field["format"].is_null())
        || !is_natural("minimum", &[0, 1, i8::MIN.into(), i16::MIN.into()])
        || !is_natural(
            "maximum",
            &[i8::MAX.into(), u8::MAX.into(), i16::MAX.into(), u16::MAX.into()],
        )
}

fn parsed_body(operation: &mut Operation<'_>, media_type: &str, schema: Value) {
    operation
        .body(media_type, schema)
        .problem(400, "The body is malformed.")
        .problem(415, "The body has another media type.")
        .problem(422, "The body's content is not valid.");
}

/// `schema` as it holds in a query or a form, where nothing is `null` and a list may be left out.
fn as_fields(mut schema: Value) -> Value {
    let mut lists = Vec::new();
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
        if field.get("type").is_some_and(|kind| kind == "array") && !field.contains_key("minItems")
        {
            lists.push(json!(name));
        }
    }
    if let Some(Value::Array(required)) = schema.get_mut("required") {
        required.retain(|name| !lists.contains(name));
    }
    schema
}
