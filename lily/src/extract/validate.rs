//! Checks what was extracted, if its type derives garde's `Validate`.
//!
//! Only a concrete type can be asked whether it has a trait, so the action's generated code asks.

use garde::Validate;

use super::parsing::shorten;
use crate::error::{Error, Result};
use crate::probe::Probe;

/// A long list of small mistakes would otherwise get an answer many times its own size.
const MOST_LISTED: usize = 1000;

/// Checks a value as an action's arguments are checked: the error is a 422 that lists each field at fault.
///
/// Call it for what an extractor of your own parses and does not hand over as it is.
pub fn validate<T: Validate<Context: Default>>(value: &T) -> Result<()> {
    value.validate().map_err(|report| {
        let faults = report.into_inner();
        let refusal = Error::unprocessable(match faults.len() {
            count if count > MOST_LISTED => {
                format!("The request has {count} faults, of which these are the first.")
            }
            _ => "The request is not valid.".to_owned(),
        });
        let faults = faults.iter().take(MOST_LISTED);
        faults.fold(refusal, |refusal, (path, fault)| {
            refusal.with_field(shorten(&path.to_string()), shorten(fault.message()))
        })
    })
}

/// An extractor that holds the application's own type, as [`Json<T>`](super::Json) does. If that type derives
/// garde's `Validate`, it is checked before the action runs.
pub trait Wrapper {
    /// The type inside.
    type Content;

    /// The value inside, if there is one.
    fn content(&self) -> Option<&Self::Content>;
}

impl<W: Wrapper> Wrapper for Option<W> {
    type Content = W::Content;

    fn content(&self) -> Option<&W::Content> {
        self.as_ref()?.content()
    }
}

// These only find the value. `validate` asks for the context, so that a type which lacks one fails to
// compile, and is not skipped.
impl<T: Validate> Probe<T> {
    /// The value, which has rules of its own.
    pub fn with_rules(value: &T) -> Option<&T> {
        Some(value)
    }
}

impl<W: Wrapper<Content: Validate>> Probe<W> {
    /// What it holds is validated.
    pub const HAS_RULES: bool = true;

    /// What the wrapper holds, which has rules.
    pub fn content_with_rules(wrapper: &W) -> Option<&W::Content> {
        wrapper.content()
    }
}

/// The answers of a [`Probe`] for a type with no rules.
pub trait NotValidated<T> {
    /// Nothing is validated.
    const HAS_RULES: bool = false;

    /// Nothing to check.
    fn with_rules(_: &T) -> Option<&()> {
        None
    }

    /// Nothing to check.
    fn content_with_rules(_: &T) -> Option<&()> {
        None
    }
}

impl<T> NotValidated<T> for Probe<T> {}
