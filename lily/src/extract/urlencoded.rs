//! The format of query strings and forms.

use std::fmt;
use std::{iter, slice};

use http::StatusCode;
use percent_encoding::percent_decode_str;
use serde::de::value::{Error as ValueError, SeqDeserializer, StrDeserializer};
use serde::de::{DeserializeOwned, DeserializeSeed, Deserializer, MapAccess, Visitor};
use serde::forward_to_deserialize_any;

use super::parsing::{at_field, missing_field};
use crate::error::{Error, Result};

/// Refuses too many fields, and text that the parser would silently mend.
#[inline]
pub(super) fn check(
    text: &str,
    what: &str,
    most_fields: usize,
    too_many: StatusCode,
) -> Result<()> {
    if text.len() > most_fields && text.split('&').nth(most_fields).is_some() {
        return Err(Error::new(
            too_many,
            format!("The {what} has more than {most_fields} fields."),
        ));
    }
    if text.contains('%') && percent_decode_str(text).decode_utf8().is_err() {
        return Err(Error::bad_request(format!(
            "The {what} is not UTF-8 once its escapes are undone."
        )));
    }
    Ok(())
}

#[inline]
pub(super) fn parse<T: DeserializeOwned>(
    text: &str,
    status: StatusCode,
    message: &'static str,
) -> Result<T> {
    serde_html_form::from_str(text).or_else(|_| {
        parse_slowly(text).map_err(|error| {
            at_field(Error::new(status, message), error.path(), &error.inner().to_string())
        })
    })
}

/// Finds where parsing failed. A list with no entries is not in the text at all, and only serde knows which
/// fields are lists, so each field that it misses is offered to it again as an empty one.
#[cold]
fn parse_slowly<T: DeserializeOwned>(
    text: &str,
) -> Result<T, serde_path_to_error::Error<ValueError>> {
    let attempt = |absent: &[String]| {
        let inner = serde_html_form::Deserializer::from_bytes(text.as_bytes());
        serde_path_to_error::deserialize(WithAbsent { inner, absent: absent.iter() })
    };
    let mut absent = Vec::new();
    let mut result = attempt(&absent);
    while let Err(error) = &result
        && let Some(field) = missing_field(&error.inner().to_string())
            .filter(|field| !absent.iter().any(|tried| tried == field))
    {
        absent.push(field.to_owned());
        match attempt(&absent) {
            // It is no list, so it really is missing.
            Err(again) if again.path().to_string() == field => break,
            next => result = next,
        }
    }
    result
}

/// A deserializer, its visitor or its map, with the absent fields added at the end.
struct WithAbsent<'a, T> {
    inner: T,
    absent: slice::Iter<'a, String>,
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for WithAbsent<'_, D> {
    type Error = D::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.inner.deserialize_map(WithAbsent { inner: visitor, absent: self.absent })
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.inner.deserialize_seq(visitor)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl<'de, V: Visitor<'de>> Visitor<'de> for WithAbsent<'_, V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.expecting(f)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<V::Value, A::Error> {
        self.inner.visit_map(WithAbsent { inner: Some(map), absent: self.absent })
    }
}

/// The map is `None` once its own entries are used up.
impl<'de, A: MapAccess<'de>> MapAccess<'de> for WithAbsent<'_, Option<A>> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, A::Error> {
        match &mut self.inner {
            Some(map) if map.size_hint() != Some(0) => map.next_key_seed(seed),
            _ => {
                self.inner = None;
                self.absent
                    .next()
                    .map(|field| seed.deserialize(StrDeserializer::new(field)))
                    .transpose()
            }
        }
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        match &mut self.inner {
            Some(map) => map.next_value_seed(seed),
            None => seed.deserialize(SeqDeserializer::new(iter::empty::<()>())),
        }
    }
}
