//! The API by which a guard, an extractor or a response describes itself. It is compiled without the `openapi` feature
//! too, so that a library can describe its types and let the application decide on the feature.

use std::fmt;

use serde_json::{Map, Value, json};

/// The OpenAPI description of one route. The route's guards, extractors and return type each add to it.
pub struct Operation<'a> {
    /// The document's schemas.
    #[cfg(feature = "openapi")]
    pub(super) components: &'a mut super::document::Components,
    /// The document's security schemes.
    pub(super) security: &'a mut Map<String, Value>,
    pub(super) fields: Map<String, Value>,
    pub(super) parameters: Vec<Value>,
    /// Set while the extractor inside an `Option` describes itself.
    pub(super) is_optional: bool,
    /// Set while the `T` of `(StatusCode, T)` or of `Status<CODE, T>` describes itself: the key that its success gets.
    pub(super) status: Option<String>,
    /// The media type and the schema of every error's body.
    pub(super) error_body: (&'static str, Value),
    pub(crate) is_for_value: bool,
}

impl Operation<'_> {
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

    /// Sets the media type and the schema of the request's body, and adds a 413 response.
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
        match self.status.clone().filter(|_| status < 400) {
            Some(key) if key == "default" => {
                self.answer(&key, "A status that the action chooses.", body)
            }
            Some(key) if !key.starts_with('2') => {
                self.answer(&key, "The action's own answer.", body)
            }
            key => self.answer(&key.unwrap_or(status.to_string()), description, body),
        }
    }

    /// Adds an error response with the body that the app gives its errors.
    pub fn problem(&mut self, status: u16, description: &str) -> &mut Self {
        self.response(status, description, Some(self.error_body.clone()))
    }

    /// Whether the guard that is describing itself was given as a value, so that its `describe_value` follows.
    pub fn is_for_value(&self) -> bool {
        self.is_for_value
    }

    /// Runs `describe`, and makes the parameters, the body and the security schemes that it adds optional.
    pub fn optionally(&mut self, describe: impl FnOnce(&mut Self)) -> &mut Self {
        let was_optional = std::mem::replace(&mut self.is_optional, true);
        describe(self);
        self.is_optional = was_optional;
        self
    }

    /// Requires at least one of the optional security schemes that were added so far.
    pub fn require_some_security(&mut self) -> &mut Self {
        if let Some(Value::Array(choices)) = self.fields.get_mut("security") {
            choices.retain(|choice| *choice != json!({}));
        }
        self
    }

    /// Requires the security scheme `name`, which is defined as `scheme`.
    pub fn security(&mut self, name: &str, scheme: Value) -> &mut Self {
        self.security.insert(name.to_owned(), scheme);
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

    /// Adds a response. If the status already has one, the descriptions are joined and the media types are merged.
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
        // The server drops the body of these.
        if let Some((media_type, schema)) = body.filter(|_| !matches!(status, "204" | "304")) {
            // An action's own 404 and an error's may have one media type, and a client must expect both bodies.
            let known = &mut response["content"][media_type]["schema"];
            let is_known = *known == schema
                || known["anyOf"].as_array().is_some_and(|all| all.contains(&schema));
            match known.take() {
                Value::Null => *known = schema,
                earlier if is_known => *known = earlier,
                earlier => *known = json!({ "anyOf": [earlier, schema] }),
            }
        }
        self
    }
}

/// An extractor that can describe what it reads from a request. If it reads nothing that the client sends, leave the
/// impl empty.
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
    /// Adds the extractor's parameters, request body and error responses to `operation`.
    fn describe(operation: &mut Operation<'_>) {
        let _ = operation;
    }
}

/// A return type that can describe the responses that it produces.
///
/// ```
/// use lily::openapi::{Operation, Output};
///
/// struct Csv(String);
///
/// impl Output for Csv {
///     fn describe(operation: &mut Operation<'_>) {
///         let schema = operation.output_schema::<String>();
///         operation.response(200, "A table.", Some(("text/csv", schema)));
///     }
/// }
/// ```
pub trait Output {
    /// Adds the type's responses to `operation`.
    fn describe(operation: &mut Operation<'_>);
}

impl fmt::Debug for Operation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Operation").field("fields", &self.fields).finish_non_exhaustive()
    }
}
