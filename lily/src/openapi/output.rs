//! The `Output` impls that describe the return types that Lily supports.

use bytes::Bytes;
use http::StatusCode;
use schemars::JsonSchema;
use serde_json::json;

use super::{Operation, Output};
use crate::error::ProblemType;
use crate::web::extract::Json;
use crate::web::response::{
    Created, Html, Redirect, Response, Sse, Status, Streaming, WithHeaders,
};

macro_rules! outputs {
    ($($output:ty => $media_type:literal, $schema:tt;)*) => {$(
        impl Output for $output {
            fn describe(operation: &mut Operation<'_>) {
                operation.response(200, "Success.", Some(($media_type, json!($schema))));
            }
        }
    )*};
}

outputs! {
    String => "text/plain", { "type": "string" };
    &'static str => "text/plain", { "type": "string" };
    Bytes => "application/octet-stream", {};
    Vec<u8> => "application/octet-stream", {};
    Sse => "text/event-stream", {};
    Streaming => "*/*", {};
}

impl Output for () {
    fn describe(operation: &mut Operation<'_>) {
        operation.response(204, "Success.", None);
    }
}

impl Output for StatusCode {
    fn describe(operation: &mut Operation<'_>) {
        <(Self, ())>::describe(operation);
    }
}

impl Output for Response {
    fn describe(operation: &mut Operation<'_>) {
        <(StatusCode, Streaming)>::describe(operation);
    }
}

impl Output for Redirect {
    fn describe(operation: &mut Operation<'_>) {
        let key = operation.status.clone().unwrap_or("3XX".to_owned());
        operation.answer(&key, "A redirect to `Location`.", None);
    }
}

impl<T: JsonSchema> Output for Json<T> {
    fn describe(operation: &mut Operation<'_>) {
        let schema = operation.output_schema::<T>();
        operation.response(200, "Success.", Some(("application/json", schema)));
    }
}

impl<T: JsonSchema> Output for Created<T> {
    fn describe(operation: &mut Operation<'_>) {
        let schema = operation.output_schema::<T>();
        operation.response(201, "Created, at `Location`.", Some(("application/json", schema)));
    }
}

impl<T: Output> Output for (StatusCode, T) {
    fn describe(operation: &mut Operation<'_>) {
        with_status::<T>(operation, "default".to_owned());
    }
}

impl<const CODE: u16, T: Output> Output for Status<CODE, T> {
    fn describe(operation: &mut Operation<'_>) {
        with_status::<T>(operation, CODE.to_string());
    }
}

/// Describes `T` under another status. The outermost status is the one that is sent.
fn with_status<T: Output>(operation: &mut Operation<'_>, key: String) {
    let outer = operation.status.clone();
    operation.status.get_or_insert(key);
    T::describe(operation);
    operation.status = outer;
}

impl<T: Output> Output for WithHeaders<T> {
    fn describe(operation: &mut Operation<'_>) {
        T::describe(operation);
    }
}

impl<T> Output for Html<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.response(200, "A page.", Some(("text/html", json!({ "type": "string" }))));
    }
}

impl<T: Output> Output for Option<T> {
    fn describe(operation: &mut Operation<'_>) {
        T::describe(operation);
        operation.problem(404, "There is no such thing.");
    }
}

impl<T: Output, E: 'static> Output for Result<T, E> {
    fn describe(operation: &mut Operation<'_>) {
        T::describe(operation);
        for (status, description) in ProblemType::statuses_of::<E>() {
            operation.problem(status, description);
        }
    }
}
