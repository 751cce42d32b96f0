//! The `Input` impls that describe Lily's own extractors.

use std::any::{TypeId, type_name};

use bytes::Bytes;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::document::INPUTS;
use super::fields::{as_fields, with_variants};
use super::{Input, Operation, rules};
use crate::container::Local;
use crate::runtime::cancellation::ExecutionCancellation;
use crate::web::extract::{ClientIp, Form, Json, LastEventId, Query, Service};
use crate::web::request::{BodyStream, Tasks};

const FORM: &str = "application/x-www-form-urlencoded";

impl Input for ClientIp {}
impl Input for ExecutionCancellation {}
impl Input for Tasks {}
impl<T> Input for Local<T> {}
impl<T: ?Sized> Input for Service<T> {}
#[cfg(feature = "cookies")]
impl Input for crate::web::request::Cookies {}
#[cfg(feature = "cookies")]
impl Input for crate::web::extract::PrivateCookies {}
#[cfg(feature = "cookies")]
impl Input for crate::web::extract::SignedCookies {}

impl<T: Input> Input for Option<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.optionally(T::describe);
    }
}

impl<T: JsonSchema + DeserializeOwned + 'static> Input for Json<T> {
    fn describe(operation: &mut Operation<'_>) {
        let schema = operation.input_schema::<T>();
        inspect::<T>(operation);
        parsed_body(operation, "application/json", schema);
    }
}

impl<T: JsonSchema + DeserializeOwned + 'static> Input for Form<T> {
    fn describe(operation: &mut Operation<'_>) {
        let schema = as_fields(inspect::<T>(operation), operation.components.inputs.definitions());
        let fields = schema["properties"].as_object().into_iter().flatten();
        let nested = fields.filter(|(_, field)| is_nested(field, operation));
        let encoding: Value = nested.map(|(name, _)| (name, deep_object())).collect();
        parsed_body(operation, FORM, schema);
        if encoding != json!({}) {
            operation.fields["requestBody"]["content"][FORM]["encoding"] = encoding;
        }
    }
}

impl<T: JsonSchema + DeserializeOwned + 'static> Input for Query<T> {
    fn describe(operation: &mut Operation<'_>) {
        let whole = inspect::<T>(operation);
        let definitions = operation.components.inputs.definitions();
        let whole = with_variants(&whole, definitions, 0);
        let schema = as_fields(whole.clone(), definitions);
        match schema["properties"].as_object() {
            Some(fields) => fields.iter().for_each(|(name, field)| {
                let is_required =
                    schema["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
                operation.parameter("query", name, is_required, field.clone());
                let extra = match is_nested(field, operation) {
                    true => deep_object(),
                    false if is_none_when_empty(&whole["properties"][name]) => {
                        json!({ "allowEmptyValue": true })
                    }
                    false => return,
                };
                if let (Some(Value::Object(parameter)), Value::Object(extra)) =
                    (operation.parameters.last_mut(), extra)
                {
                    parameter.extend(extra);
                }
            }),
            // An object parameter is sent as its individual keys, so the name `query` never appears in a URL.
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
impl<T: headers::Header> Input for crate::web::extract::Header<T> {
    fn describe(operation: &mut Operation<'_>) {
        // OpenAPI ignores a header parameter named `Authorization`, so describe it as a security scheme.
        if T::name() == http::header::AUTHORIZATION {
            let schemes = [("::Bearer>", "bearer"), ("::Basic>", "basic")];
            match schemes
                .into_iter()
                .find(|(credentials, _)| type_name::<T>().ends_with(credentials))
            {
                Some((_, scheme)) => {
                    operation.security(scheme, json!({ "type": "http", "scheme": scheme }))
                }
                None => operation.security(
                    "authorization",
                    json!({ "type": "apiKey", "in": "header", "name": "Authorization" }),
                ),
            };
        } else {
            operation.parameter("header", T::name().as_str(), true, json!({ "type": "string" }));
        }
        operation.problem(400, "A header is wrong.");
    }
}

#[cfg(feature = "multipart")]
impl Input for crate::web::extract::Multipart {
    fn describe(operation: &mut Operation<'_>) {
        parsed_body(operation, "multipart/form-data", json!({ "type": "object" }));
    }
}

/// Whether the field is an `Option`, for which an empty value gives `None`.
fn is_none_when_empty(field: &Value) -> bool {
    let has = |keyword, choice| field[keyword].as_array().is_some_and(|all| all.contains(&choice));
    has("type", json!("null")) || has("anyOf", json!({ "type": "null" }))
}

/// Returns the schema of `T` inline, not as a reference. Also tests, once for each type and check, that the rules in
/// the schema are enforced.
fn inspect<T: JsonSchema + DeserializeOwned + 'static>(operation: &mut Operation<'_>) -> Value {
    let (check, components) = (operation.components.content_check, &mut *operation.components);
    let schema = T::json_schema(&mut components.inputs).to_value();
    if components.tried.insert((TypeId::of::<T>(), check as usize)) {
        let faults_of = |input: &Value| rules::faults_of::<T>(input, check);
        let verdict = rules::try_rules(&schema, components.inputs.definitions(), &faults_of);
        if let Some(field) = verdict.untried.first() {
            tracing::warn!(
                "cannot tell whether the rule for `{field}` in `{}` runs; give the field types that take only \
                 certain text a `#[schemars(example = ..)]`",
                type_name::<T>()
            );
        }
        operation.components.unchecked_rules = verdict.unchecked;
    }
    schema
}

/// Whether the field is a struct or a map, or a list of them, which is sent as `name[key]=value`.
fn is_nested(field: &Value, operation: &Operation<'_>) -> bool {
    let definitions = operation.components.inputs.definitions();
    let (mut waiting, mut references) = (vec![field], Vec::new());
    while let Some(schema) = waiting.pop() {
        if schema["type"] == "object" || schema["type"][0] == "object" {
            return true;
        }
        if let Some(name) = schema["$ref"].as_str().and_then(|target| target.strip_prefix(INPUTS))
            && !references.contains(&name)
        {
            references.push(name);
            waiting.extend(definitions.get(name));
        }
        waiting.extend(
            ["anyOf", "oneOf"].iter().filter_map(|choices| schema[choices].as_array()).flatten(),
        );
        waiting.extend(schema.get("items"));
    }
    false
}

fn deep_object() -> Value {
    json!({ "style": "deepObject", "explode": true })
}

fn parsed_body(operation: &mut Operation<'_>, media_type: &str, schema: Value) {
    operation
        .body(media_type, schema)
        .problem(400, "The body is malformed.")
        .problem(415, "The body has another media type.")
        .problem(422, "The body's content is not valid.");
}
