//! Shows decoded fields to serde.

use std::borrow::Cow;
use std::slice;

use serde::de::value::{Error, MapDeserializer, SeqDeserializer};
use serde::de::{Deserializer, Error as _, IntoDeserializer, Visitor};
use serde::forward_to_deserialize_any;

/// A key and its value.
pub(super) type Field<'a> = (Cow<'a, str>, Cow<'a, str>);

/// A whole query or form: a map, or a list of pairs.
pub(super) struct Fields<'a, 'text> {
    pub(super) fields: &'a mut [Field<'text>],
    /// Keys to offer with no values.
    pub(super) absent: &'a [String],
}

impl<'de> Deserializer<'de> for Fields<'_, '_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        // Stable, so that a key's values stay in order. Most keys differ in length, which is quick to see.
        self.fields.sort_by(|(a, _), (b, _)| a.len().cmp(&b.len()).then_with(|| a.cmp(b)));
        let present = self
            .fields
            .chunk_by(|(a, _), (b, _)| a == b)
            .map(|same| (Values::Key(&same[0].0), Values::Of(same)));
        let absent = self.absent.iter().map(|key| (Values::Key(key), Values::Of(&[])));
        visitor.visit_map(MapDeserializer::new(present.chain(absent)))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let pairs = self
            .fields
            .iter()
            .map(|field| (Values::Key(&field.0), Values::Of(slice::from_ref(field))));
        visitor.visit_seq(MapDeserializer::new(pairs))
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        tuple tuple_struct map struct enum identifier ignored_any
    }
}

/// Text that becomes whatever type serde asks for.
#[derive(Clone, Copy)]
enum Values<'a, 'text> {
    Key(&'a str),
    /// Those of the fields that have one key.
    Of(&'a [Field<'text>]),
}

impl<'a> Values<'a, '_> {
    fn only(self) -> Result<&'a str, Error> {
        match self {
            Self::Key(key) => Ok(key),
            Self::Of([(_, value)]) => Ok(value),
            Self::Of(values) => {
                Err(Error::custom(format_args!("expected one value, found {}", values.len())))
            }
        }
    }
}

impl IntoDeserializer<'_> for Values<'_, '_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! parsed {
    ($($method:ident => $visit:ident,)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.$visit(self.only()?.parse().map_err(Error::custom)?)
        }
    )*};
}

impl<'de> Deserializer<'de> for Values<'_, '_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self {
            Self::Of([] | [_, _, ..]) => self.deserialize_seq(visitor),
            _ => visitor.visit_str(self.only()?),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let Self::Of(fields) = self else { return self.deserialize_any(visitor) };
        SeqDeserializer::new(fields.chunks(1).map(Values::Of)).deserialize_any(visitor)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_seq(visitor)
    }

    /// A browser sends every input of a form, also those that were left empty.
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self {
            Self::Of([(_, value)]) if value.is_empty() => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let value = self.only()?;
        // A checkbox sends "on".
        let is_true = ["true", "on"].iter().any(|word| value.eq_ignore_ascii_case(word));
        match is_true || value.eq_ignore_ascii_case("false") {
            true => visitor.visit_bool(is_true),
            false => Err(Error::custom("expected `true`, `on` or `false`")),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_enum(self.only()?.into_deserializer())
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_f64(visitor)
    }

    /// `NaN` would pass every check of a range.
    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let number = self.only()?.parse().ok().filter(|number: &f64| number.is_finite());
        visitor.visit_f64(number.ok_or_else(|| Error::custom("expected a number"))?)
    }

    parsed! {
        deserialize_i8 => visit_i8,
        deserialize_i16 => visit_i16,
        deserialize_i32 => visit_i32,
        deserialize_i64 => visit_i64,
        deserialize_i128 => visit_i128,
        deserialize_u8 => visit_u8,
        deserialize_u16 => visit_u16,
        deserialize_u32 => visit_u32,
        deserialize_u64 => visit_u64,
        deserialize_u128 => visit_u128,
    }

    forward_to_deserialize_any! {
        char str string bytes byte_buf unit unit_struct tuple_struct map struct identifier ignored_any
    }
}
