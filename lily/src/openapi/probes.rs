//! What generated code calls to describe an action. An inherent item of `Probe<T>` applies if `T` implements the needed
//! trait, and the `Undescribed` fallback applies otherwise.

use std::any::type_name;

use garde::Validate;
use schemars::JsonSchema;
use serde_json::Value;

use super::rules::ContentCheck;
use super::{Input, Operation, Output};
use crate::container::Key;
use crate::error::Location;
use crate::parse::validation::violations;
use crate::support::probe::Probe;
use crate::web::extract::Wrapper;

impl Operation<'_> {
    /// The schema of `T` as it is deserialized from a request. Needs the `openapi` feature.
    pub fn input_schema<T: JsonSchema + ?Sized>(&mut self) -> Value {
        self.components.inputs.subschema_for::<T>().to_value()
    }

    /// The schema of `T` as it is serialized into a response. Needs the `openapi` feature.
    pub fn output_schema<T: JsonSchema + ?Sized>(&mut self) -> Value {
        self.components.outputs.subschema_for::<T>().to_value()
    }

    /// Sets the summary and the description from the action's doc comment. The first paragraph is the summary.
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
        operation.components.content_check = check;
        T::describe(operation);
        for (field, keyword) in std::mem::take(&mut operation.components.unchecked_rules) {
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
    /// Runs the validation rules of the wrapper's content.
    pub const CONTENT_CHECK: ContentCheck =
        |content| content.downcast_ref::<W::Content>().map(violations).unwrap_or_default();
}

impl<T: Output> Probe<T> {
    /// Describes a return type.
    pub fn describe_output(operation: &mut Operation<'_>, _: Location) {
        T::describe(operation);
    }
}

/// The fallbacks of [`Probe`] for a type that does not describe itself. They report a mistake when the document is
/// built, not at compile time, so that enabling the feature never stops a program from compiling.
pub trait Undescribed<T> {
    /// Checks nothing, because the type has no content with rules.
    const CONTENT_CHECK: ContentCheck = |_| Vec::new();

    /// Adds nothing, so the path parameter is described as a string.
    fn describe_parameter(_: &mut Operation<'_>, _: &str) {}

    /// Reports that the extractor cannot be described.
    fn describe_input(operation: &mut Operation<'_>, location: Location, _: ContentCheck) {
        operation.undescribed::<T>(location, "Input");
    }

    /// Reports that the return type cannot be described.
    fn describe_output(operation: &mut Operation<'_>, location: Location) {
        operation.undescribed::<T>(location, "Output");
    }
}

impl<T> Undescribed<T> for Probe<T> {}
