//! Generates an OpenAPI 3.1 document from the actions' signatures, doc comments and guards.
//!
//! The document needs the `openapi` feature. [`Operation`], [`Input`] and [`Output`] are available without it.

mod operation;

pub use self::operation::{Input, Operation, Output};

#[cfg(feature = "openapi")]
mod api;
#[cfg(feature = "openapi")]
mod document;
#[cfg(feature = "openapi")]
mod fields;
#[cfg(feature = "openapi")]
mod input;
#[cfg(feature = "openapi")]
mod names;
#[cfg(feature = "openapi")]
mod output;
#[cfg(feature = "openapi")]
pub(crate) mod probes;
#[cfg(feature = "openapi")]
mod rules;
#[cfg(feature = "openapi")]
mod samples;

#[cfg(feature = "openapi")]
pub use self::api::OpenApi;
#[cfg(feature = "openapi")]
pub(crate) use self::document::Document;

#[cfg(feature = "openapi-ui")]
mod page;

/// Gives the schema of an app's own error body.
pub(crate) type ErrorSchema = fn(&mut Operation<'_>) -> serde_json::Value;
