//! Assembles the OpenAPI document from the routes' operations and the schemas that they share.

use std::any::TypeId;
use std::collections::{HashMap, HashSet};

use http::Method;
use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::rules::ContentCheck;
use super::{ErrorSchema, OpenApi, Operation, names};
use crate::error::{Location, Mistakes};
use crate::support::syntax::{parameter_names, split_parameter};

const PROBLEM: &str = "ProblemDetails";
/// The temporary prefix of references to request schemas, until `names::settle` gives them their final names.
pub(super) const INPUTS: &str = "#/inputs/";
pub(super) const OUTPUTS: &str = "#/components/schemas/";
/// The schema keyword by which `#[validated]` declares that a field's rules run, where a test input cannot show that.
pub(super) const CHECKED: &str = "x-lily-checked";
/// The only methods that OpenAPI 3.1 can describe. A route with another method is left out of the document.
const METHODS: [&str; 8] = ["get", "put", "post", "delete", "options", "head", "patch", "trace"];

/// The state that all operations share. A type may deserialize and serialize in different shapes, so requests and
/// responses have separate schema generators.
pub(super) struct Components {
    pub(super) inputs: SchemaGenerator,
    pub(super) outputs: SchemaGenerator,
    /// Runs the validation rules on the content of the extractor that is being described.
    pub(super) content_check: ContentCheck,
    /// The rules in that extractor's schema that nothing enforces, each as a field and a schema keyword.
    pub(super) unchecked_rules: Vec<(String, &'static str)>,
    pub(super) mistakes: Vec<(Location, String)>,
    /// The types whose rules were already tested, each with the address of the `ContentCheck` used.
    pub(super) tried: HashSet<(TypeId, usize)>,
}

/// A document that is being written, route by route.
pub(crate) struct Document {
    components: Components,
    security: Map<String, Value>,
    paths: Map<String, Value>,
    /// Maps a path without its parameter names to the first path of that shape. Paths that differ only in parameter
    /// names are one path in the document, with the first one's names.
    templates: HashMap<String, &'static str>,
    ids: HashSet<String>,
    /// From `map_errors_to`.
    error_schema: Option<ErrorSchema>,
}

impl Document {
    pub(crate) fn new(error_schema: Option<ErrorSchema>) -> Self {
        let settings = |path: &'static str| {
            SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = path.into())
        };
        let components = Components {
            inputs: settings("/inputs").for_deserialize().into_generator(),
            outputs: settings("/components/schemas").for_serialize().into_generator(),
            content_check: |_| Vec::new(),
            unchecked_rules: Vec::new(),
            mistakes: Vec::new(),
            tried: HashSet::new(),
        };
        Self {
            components,
            security: Map::new(),
            paths: Map::new(),
            templates: HashMap::new(),
            ids: HashSet::new(),
            error_schema,
        }
    }

    /// Adds a route. `action` is the action's name, in the form `Orders::find`.
    pub(crate) fn add(
        &mut self,
        (method, path, action): (&Method, &'static str, &str),
        describe: impl FnOnce(&mut Operation<'_>),
    ) {
        let method = method.as_str().to_lowercase();
        if !METHODS.contains(&method.as_str()) {
            return;
        }
        let mut operation = Operation {
            components: &mut self.components,
            fields: Map::new(),
            parameters: Vec::new(),
            is_optional: false,
            status: None,
            error_body: (
                "application/problem+json",
                json!({ "$ref": format!("{OUTPUTS}{PROBLEM}") }),
            ),
            is_for_value: false,
            security: &mut self.security,
        };
        if let Some(schema) = self.error_schema {
            operation.error_body = ("application/json", schema(&mut operation));
        }
        describe(&mut operation);
        operation.answer("default", "Any other failure.", Some(operation.error_body.clone()));

        let shape = path.split('/').map(|segment| match split_parameter(segment) {
            Some((_, suffix)) => format!("{{}}{suffix}"),
            None => segment.to_owned(),
        });
        let template = *self.templates.entry(shape.collect::<Vec<_>>().join("/")).or_insert(path);
        let (mut in_path, mut parameters): (Vec<_>, Vec<_>) =
            operation.parameters.drain(..).partition(|parameter| parameter["in"] == "path");
        let named = parameter_names(path).zip(parameter_names(template)).map(|(own, name)| {
            let typed = in_path.iter_mut().find(|parameter| parameter["name"] == own);
            let schema = typed.map_or(json!({ "type": "string" }), |typed| typed["schema"].take());
            json!({ "in": "path", "name": name, "required": true, "schema": schema })
        });
        parameters.splice(..0, named.collect::<Vec<_>>());
        if path.contains('{') {
            operation.problem(400, "A parameter in the path is wrong.");
        }

        let (controller, name) = action.rsplit_once("::").unwrap_or(("", action));
        let numbered = (2..).map(|number| format!("{controller}_{name}_{number}"));
        let mut ids = std::iter::once(format!("{controller}_{name}")).chain(numbered);
        let mut fields = Value::Object(operation.fields);
        fields["operationId"] = ids.find(|id| self.ids.insert(id.clone())).into();
        fields["tags"] = json!([controller]);
        if !parameters.is_empty() {
            fields["parameters"] = parameters.into();
        }
        self.paths.entry(template.replace("{*", "{")).or_insert(Value::Null)[method] = fields;
    }

    /// The document as JSON.
    pub(crate) fn finish(self, api: &OpenApi, mistakes: &mut Mistakes) -> String {
        let Components { mut inputs, mut outputs, mistakes: own, .. } = self.components;
        own.into_iter().for_each(|(location, message)| mistakes.add_at(location, message));
        let (names, mut schemas) = names::settle(&mut inputs, &mut outputs);
        if self.error_schema.is_none()
            && schemas.insert(PROBLEM.to_owned(), problem_schema()).is_some()
        {
            mistakes.add(format!(
                "the schema `{PROBLEM}` is Lily's own; rename yours with `#[schemars(rename)]`"
            ));
        }
        let mut document = json!({
            "openapi": "3.1.0",
            "info": { "title": api.title, "version": api.version },
            "paths": self.paths,
            "components": { "schemas": schemas, "securitySchemes": self.security },
        });
        if let Some(description) = &api.description {
            document["info"]["description"] = description.as_str().into();
        }
        names::rename_references(&mut document, &names);
        state_limits(&mut document);
        format!("{document:#}\n")
    }
}

/// Adds the `maximum` that schemars only implies by an unsigned integer's `format`, and removes the `CHECKED` keyword.
fn state_limits(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(state_limits),
        Value::Object(fields) => {
            let most = match fields.get("format").and_then(Value::as_str) {
                Some("uint32") => Some(u32::MAX.into()),
                Some("uint64" | "uint") => Some(u64::MAX),
                _ => None,
            };
            if let Some(most) = most {
                fields.entry("maximum").or_insert(most.into());
            }
            fields.retain(|keyword, _| keyword != CHECKED);
            fields.values_mut().for_each(state_limits);
        }
        _ => {}
    }
}

fn problem_schema() -> Value {
    let text = json!({ "type": "string" });
    let fault = json!({
        "type": "object",
        "properties": { "field": text, "detail": text },
        "required": ["field", "detail"],
    });
    json!({
        "description": "A refusal or a failure, as RFC 9457 describes it.",
        "type": "object",
        "properties": {
            "title": text,
            "status": { "type": "integer" },
            "detail": text,
            "errors": { "type": "array", "items": fault },
        },
        "required": ["title", "status"],
    })
}
