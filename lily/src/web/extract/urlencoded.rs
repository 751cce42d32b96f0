//! Parses a query string or a form, and turns the parser's errors into responses.

use http::StatusCode;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};
use crate::parse::text::urlencoded::{self, DEEPEST, Rejection};
use crate::parse::text::{Mismatch, Refusal};
use crate::parse::validation;
use crate::support::syntax::shorten;

/// Where the text comes from, query string or form, which decides the wording and the status of its errors.
pub(super) struct Source {
    pub(super) name: &'static str,
    pub(super) too_many: StatusCode,
    pub(super) wrong: StatusCode,
}

impl Source {
    #[inline]
    pub(super) fn parse<T: DeserializeOwned>(&self, text: &str, most_fields: usize) -> Result<T> {
        urlencoded::parse(text, most_fields)
            .map_err(|rejection| self.refusal(rejection, most_fields))
    }

    #[cold]
    fn refusal(&self, rejection: Rejection, most_fields: usize) -> Error {
        let name = self.name;
        match rejection {
            Rejection::NotUtf8 => {
                Error::bad_request(format!("The {name} is not UTF-8 once its escapes are undone."))
            }
            Rejection::TooManyFields => {
                Error::new(self.too_many, format!("The {name} has more than {most_fields} fields."))
            }
            Rejection::TooDeep => Error::bad_request(format!(
                "The {name} has a key that is nested more than {DEEPEST} deep."
            )),
            Rejection::Refused(Refusal::Violations(violations)) => validation::refusal(violations),
            Rejection::Refused(Refusal::Mismatch(Mismatch { field, detail, .. })) => {
                Error::new(self.wrong, format!("The {name} is wrong."))
                    .with_field(shorten(&field), shorten(detail.as_deref().unwrap_or("is missing")))
            }
        }
    }
}
