//! Runs the validation rules of an extracted value, if its parser has not run them.
//!
//! `Probe` can detect a trait only on a concrete type, so the action's generated code does the detection.

use std::future::poll_fn;
use std::pin::pin;

use garde::Validate;

use super::{FromRequest, json};
use crate::error::{Error, Result};
use crate::parse::text::urlencoded;
use crate::parse::validation::{self, CheckedByParser, collector};
use crate::support::probe::Probe;
use crate::web::request::Request;

/// An extractor that holds the application's own type, as [`Json<T>`](super::Json) does. If that type has validation
/// rules, they are checked before the action runs.
pub trait Wrapper {
    /// The type inside.
    type Content;

    /// Whether this is a built-in extractor, whose parser runs the rules of `#[validated]` types.
    #[doc(hidden)]
    const IS_PARSED: bool = false;

    /// The value inside, if there is one.
    fn content(&self) -> Option<&Self::Content>;
}

impl<W: Wrapper> Wrapper for Option<W> {
    type Content = W::Content;

    const IS_PARSED: bool = W::IS_PARSED;

    fn content(&self) -> Option<&W::Content> {
        self.as_ref()?.content()
    }
}

/// Renames the fields in an argument's validation error to the spelling that the request's query or body uses.
#[cold]
pub fn named_as_sent(mut refusal: Error, request: &Request) -> Error {
    validation::respell(refusal.fields_mut(), |each| list_keys(request, each));
    refusal
}

fn list_keys(request: &Request, each: &mut dyn FnMut(&str)) {
    urlencoded::keys(request.uri().query().unwrap_or_default(), each);
    let body = request.whole_body().and_then(|body| str::from_utf8(body).ok()).unwrap_or_default();
    match body.trim_start_matches('\u{feff}').trim_start() {
        body if body.starts_with(['{', '[']) => json::keys(body, each),
        body => urlencoded::keys(body, each),
    }
}

/// Runs an application's own body extractor, and checks the rules of the `#[validated]` types that it deserializes.
pub(super) async fn extract_validated<T: FromRequest>(request: &mut Request) -> Result<T> {
    let (mut extracting, mut violations) = (pin!(T::from_request(request)), Vec::new());
    let extracted = poll_fn(|cx| {
        let (polled, faults) = collector::collect(|| extracting.as_mut().poll(cx));
        violations.extend(faults.into_iter().map(|fault| (fault.field, fault.message)));
        polled
    })
    .await;
    validation::refuse_any(violations).and(extracted)
}

impl<W: Wrapper<Content: Validate>> Probe<W> {
    /// The wrapper's content, for a content type that has validation rules.
    pub fn content_with_rules(wrapper: &W) -> Option<&W::Content> {
        wrapper.content()
    }
}

impl<W: Wrapper<Content: CheckedByParser>> Probe<W> {
    /// Whether the extractor has already run its content's rules.
    pub const IS_CONTENT_CHECKED: bool = W::IS_PARSED;
}

/// The fallback items of [`Probe`] for a type that does not wrap a value with validation rules.
pub trait NotAWrapper<T> {
    /// No parser has run its rules.
    const IS_CONTENT_CHECKED: bool = false;

    /// Nothing to check.
    fn content_with_rules(_: &T) -> Option<&()> {
        None
    }
}

impl<T> NotAWrapper<T> for Probe<T> {}
