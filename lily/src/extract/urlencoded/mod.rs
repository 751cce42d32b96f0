//! The format of query strings and forms.
//!
//! It is read here, because the library that knows repeated keys took a third of such a request's time.

mod deserialize;

use std::borrow::Cow;

use http::StatusCode;
use percent_encoding::percent_decode;
use serde::de::DeserializeOwned;
use smallvec::SmallVec;

use self::deserialize::{Field, Fields};
use super::parsing::{at_field, missing_field};
use crate::error::{Error, Result};

/// Where the text comes from, which decides how it is refused.
pub(super) struct Source {
    pub(super) name: &'static str,
    pub(super) too_many: StatusCode,
    pub(super) wrong: StatusCode,
}

impl Source {
    pub(super) fn parse<T: DeserializeOwned>(&self, text: &str, most_fields: usize) -> Result<T> {
        let mut fields = SmallVec::new();
        self.split(text, most_fields, &mut fields)?;
        T::deserialize(Fields { fields: &mut fields, absent: &[] })
            .or_else(|_| self.parse_slowly(&mut fields))
    }

    fn split<'a>(
        &self,
        text: &'a str,
        most: usize,
        fields: &mut SmallVec<[Field<'a>; 8]>,
    ) -> Result<()> {
        let (name, mut rest) = (self.name, text);
        let not_text =
            || Error::bad_request(format!("The {name} is not UTF-8 once its escapes are undone."));
        while !rest.is_empty() {
            if let Some(after) = rest.strip_prefix('&') {
                rest = after;
            } else if fields.len() < most {
                let key =
                    take(&mut rest, |byte| byte == b'&' || byte == b'=').ok_or_else(not_text)?;
                rest = rest.strip_prefix('=').unwrap_or(rest);
                fields.push((key, take(&mut rest, |byte| byte == b'&').ok_or_else(not_text)?));
            } else {
                return Err(Error::new(
                    self.too_many,
                    format!("The {name} has more than {most} fields."),
                ));
            }
        }
        Ok(())
    }

    /// Finds where parsing failed. A list with no entries is not in the text at all, and only serde knows which
    /// fields are lists, so each field that it misses is offered to it again with no values.
    #[cold]
    fn parse_slowly<T: DeserializeOwned>(&self, fields: &mut [Field<'_>]) -> Result<T> {
        let mut attempt =
            |absent: &[String]| serde_path_to_error::deserialize(Fields { fields, absent });
        let mut absent = Vec::new();
        let mut result = attempt(&absent);
        while let Err(error) = &result
            && let Some(field) = missing_field(&error.inner().to_string())
                .filter(|field| !absent.iter().any(|tried| tried == field))
        {
            absent.push(field.to_owned());
            match attempt(&absent) {
                // It is no list, so it really is missing. Under `#[serde(flatten)]` an error has no path.
                Err(again) if again.path().to_string() == field => break,
                Err(again) if again.inner().to_string().starts_with("invalid type: sequence") => {
                    break;
                }
                next => result = next,
            }
        }
        result.map_err(|error| {
            let refusal = Error::new(self.wrong, format!("The {} is wrong.", self.name));
            at_field(refusal, error.path(), &error.inner().to_string())
        })
    }
}

/// Takes text off `rest` up to a byte that `ends` it, and decodes it.
#[inline]
fn take<'a>(rest: &mut &'a str, ends: impl Fn(u8) -> bool) -> Option<Cow<'a, str>> {
    let mut is_encoded = false;
    let length = rest.bytes().position(|byte| {
        is_encoded |= byte == b'%' || byte == b'+';
        ends(byte)
    });
    let taken;
    (taken, *rest) = rest.split_at(length.unwrap_or(rest.len()));
    if !is_encoded {
        return Some(Cow::Borrowed(taken));
    }
    let spaced: Vec<_> = taken.bytes().map(|byte| if byte == b'+' { b' ' } else { byte }).collect();
    let mut decoded = Vec::with_capacity(spaced.len());
    decoded.extend(percent_decode(&spaced));
    String::from_utf8(decoded).ok().map(Cow::Owned)
}
