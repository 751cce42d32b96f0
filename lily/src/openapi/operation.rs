use std::any::type_name;
use std::fmt;

use garde::Validate;
use schemars::JsonSchema;
use serde_json::{Map, Value, json};

use super::document::{Components, PROBLEM};
use super::rules::ContentCheck;
use super::{Input, Output};
use crate::container::Key;
use crate::error::Location;
use crate::parse::validation::violations;
use crate::support::probe::Probe;
use crate::web::extract::Wrapper;

/// The description of one route, to which its guards, its extractors and its return type add.
pub struct Operation<'a> {
    pub(super) components: &'a mut Components,
    pub(super) fields: Map<String, Value>,
    pub(super) parameters: Vec<Value>,
    /// Set while the extractor inside an `Option` describes itself.
    pub(super) is_optional: bool,
    /// Set while the `T` of `(StatusCode, T)` describes itself.
    pub(super) has_any_status: bool,
    /// What checks the content of the extractor that is being described.
    pub(super) content_check: ContentCheck,
    /// The rules in its schema that nothing checks, each as its field and its keyword.
    pub(super) unchecked_rules: Vec<(String, &'static str)>,
}

impl Operation<'_> {
    /// The schema of `T` as a request holds it.
    pub fn input_schema<T: JsonSchema + ?Sized>(&mut self) -> Value {
        self.components.inputs.subschema_for::<T>().to_value()
    }

    /// The schema of `T` as a response holds it.
    pub fn output_schema<T: JsonSchema + ?Sized>(&mut self) -> Value {
        self.components.outputs.subschema_for::<T>().to_value()
    }

    /// Adds a parameter in `place`, which is `"query"`, `"header"` or `"cookie"`.
    pub fn parameter(
        &mut self,
        place: &str,
        name: &str,
        is_required: bool,
        mut schema: Value,
    ) -> &mut Self {
        let is_required = is_required && !self.is_optional;
        let mut parameter = json!({ "in": place, "name": name, "required": is_required });
        if let Some(description) =
            schema.as_object_mut().and_then(|schema| schema.remove("description"))
        {
            parameter["description"] = description;
        }
        parameter["schema"] = schema;
        self.parameters.retain(|other| other["in"] != place || other["name"] != name);
        self.parameters.push(parameter);
        self
    }

    /// Says what the request's body is.
    pub fn body(&mut self, media_type: &str, schema: Value) -> &mut Self {
        let body = json!({ "required": !self.is_optional, "content": { media_type: { "schema": schema } } });
        self.fields.insert("requestBody".to_owned(), body);
        self.problem(413, "The body is too large.")
    }

    /// Adds a response, with the media type and the schema of its body if it has one.
    pub fn response(
        &mut self,
        status: u16,
        description: &str,
        body: Option<(&str, Value)>,
    ) -> &mut Self {
        match self.has_any_status && status < 400 {
            true => self.answer("default", "A status that the action chooses.", body),
            false => self.answer(&status.to_string(), description, body),
        }
    }

    /// Adds a refusal, which is sent as a problem.
    pub fn problem(&mut self, status: u16, description: &str) -> &mut Self {
        self.response(status, description, Some(problem()))
    }

    /// Requires the security scheme `name`, which is defined as `scheme`.
    pub fn security(&mut self, name: &str, scheme: Value) -> &mut Self {
        self.components.security.insert(name.to_owned(), scheme);
        let choices = self.fields.entry("security").or_insert_with(|| json!([{}]));
        let without = choices.as_array().cloned().unwrap_or_default();
        let with = without.iter().cloned().map(|mut choice| {
            choice[name] = json!([]);
            choice
        });
        let without =
            without.iter().filter(|choice| self.is_optional && choice.get(name).is_none());
        *choices = with.chain(without.cloned()).collect();
        self
    }

    /// Responses of one status add up.
    pub(super) fn answer(
        &mut self,
        status: &str,
        description: &str,
        body: Option<(&str, Value)>,
    ) -> &mut Self {
        let response = &mut self.fields.entry("responses").or_insert(Value::Null)[status];
        response["description"] = match response["description"].as_str() {
            Some(known) if known.contains(description) => known.into(),
            Some(known) => format!("{known} {description}").into(),
            None => description.into(),
        };
        if let Some((media_type, schema)) = body {
            response["content"][media_type]["schema"] = schema;
        }
        self
    }

    /// Takes the lines of the action's doc comment. Its first paragraph is the summary.
    #[doc(hidden)]
    pub fn document(&mut self, lines: &[&str]) {
        let lines = lines.iter().map(|line| line.strip_prefix(' ').unwrap_or(line).trim_end());
        let text = lines.collect::<Vec<_>>().join("\n");
        let (summary, description) = text.trim().split_once("\n\n").unwrap_or((text.trim(), ""));
        for (field, text) in
            [("summary", &*summary.replace('\n', " ")), ("description", description)]
        {
            if !text.is_empty() {
                self.fields.insert(field.to_owned(), text.into());
            }
        }
    }

    fn undescribed<T>(&mut self, location: Location, role: &str) {
        let name = Key::shortened(type_name::<T>());
        let message = format!(
            "`{name}` cannot be described in OpenAPI\n\
             derive `schemars::JsonSchema` for the data in it, or implement `lily::openapi::{role}` for a type of your own"
        );
        self.components.mistakes.push((location, message));
    }
}

pub(super) fn problem() -> (&'static str, Value) {
    ("application/problem+json", json!({ "$ref": format!("#/components/schemas/{PROBLEM}") }))
}

impl<T: JsonSchema> Probe<T> {
    /// Describes a path parameter by its type.
    pub fn describe_parameter(operation: &mut Operation<'_>, name: &str) {
        let schema = operation.input_schema::<T>();
        operation.parameter("path", name, true, schema);
    }
}

impl<T: Input> Probe<T> {
    /// Describes an extractor.
    pub fn describe_input(operation: &mut Operation<'_>, location: Location, check: ContentCheck) {
        operation.content_check = check;
        T::describe(operation);
        for (field, keyword) in std::mem::take(&mut operation.unchecked_rules) {
            let name = Key::shortened(type_name::<T>());
            let message = format!(
                "`{name}` has a rule for `{field}`, which nothing checks: the document would state its `{keyword}`\n\
                 put `#[validated]` on the type that has the rule, in place of any `Validate` derive"
            );
            operation.components.mistakes.push((location, message));
        }
    }
}

impl<W: Wrapper<Content: Validate<Context: Default> + 'static>> Probe<W> {
    /// Runs the rules of its content.
    pub const CONTENT_CHECK: ContentCheck =
        |content| content.downcast_ref::<W::Content>().map(violations).unwrap_or_default();
}

impl<T: Output> Probe<T> {
    /// Describes a return type.
    pub fn describe_output(operation: &mut Operation<'_>, _: Location) {
        T::describe(operation);
    }
}

/// The answers of a [`Probe`] for a type that does not describe itself. They fail the document and not the
/// compiler, so that turning the feature on breaks no program.
pub trait Undescribed<T> {
    /// Its content has no rules.
    const CONTENT_CHECK: ContentCheck = |_| Vec::new();

    /// It stays a string.
    fn describe_parameter(_: &mut Operation<'_>, _: &str) {}

    /// Reports it.
    fn describe_input(operation: &mut Operation<'_>, location: Location, _: ContentCheck) {
        operation.undescribed::<T>(location, "Input");
    }

    /// Reports it.
    fn describe_output(operation: &mut Operation<'_>, location: Location) {
        operation.undescribed::<T>(location, "Output");
    }
}

impl<T> Undescribed<T> for Probe<T> {}

impl fmt::Debug for Operation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Operation").field("fields", &self.fields).finish_non_exhaustive()
    }
}
