//! A deserializer wrapper between serde_json and the application's type. It accepts `4.0` as an integer, refuses a
//! number that overflows `f32`, and marks each fault (a parse error or a broken validation rule) with its position.

use std::fmt;

use serde::de::{
    DeserializeSeed, Deserializer, EnumAccess, Error, MapAccess, SeqAccess, Unexpected,
    VariantAccess, Visitor,
};

use crate::parse::forward::{forward_deserialize_others, forward_visit, forward_visit_scalars};
use crate::parse::validation::collector::{fail_on_swallowed_error, marked};

/// From this value on, an `f64` cannot represent every integer.
const LARGEST_EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

/// Wraps a deserializer, visitor, seed or access. With `MARKS` it records the position of each fault. That costs time,
/// so it is used only for the second parse of input that has failed the first.
pub(super) struct Adapter<T, const MARKS: bool>(pub(super) T);

#[inline(always)]
fn mark<const MARKS: bool, T, E>(
    position: u32,
    parse: impl FnOnce() -> Result<T, E>,
) -> Result<T, E> {
    if MARKS { marked(position, parse) } else { parse() }
}

impl<T, const MARKS: bool> Adapter<T, MARKS> {
    #[inline(always)]
    fn wrap<U>(&self, inner: U) -> Adapter<U, MARKS> {
        Adapter(inner)
    }
}

macro_rules! numbers {
    ($is_integer:literal: $($method:ident)*) => {$(
        #[inline(always)]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
            self.0.$method(Number::<V, $is_integer>(visitor))
        }
    )*};
}

impl<'de, D: Deserializer<'de>, const MARKS: bool> Deserializer<'de> for Adapter<D, MARKS> {
    type Error = D::Error;

    forward_deserialize_others!();
    numbers!(true: deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64);
    numbers!(true: deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);
    numbers!(false: deserialize_f32);
}

/// Wraps the visitor of an integer, or of an `f32` if `IS_INTEGER` is false.
struct Number<V, const IS_INTEGER: bool>(V);

impl<'de, V: Visitor<'de>, const IS_INTEGER: bool> Visitor<'de> for Number<V, IS_INTEGER> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.expecting(f)
    }

    forward_visit! {
        visit_i8(value: i8) visit_i16(value: i16) visit_i32(value: i32) visit_i64(value: i64)
        visit_u8(value: u8) visit_u16(value: u16) visit_u32(value: u32) visit_u64(value: u64)
    }

    fn visit_f32<E: Error>(self, number: f32) -> Result<V::Value, E> {
        self.visit_f64(number.into())
    }

    /// Accepts `4.0` as an integer, as JSON Schema and many clients do. Refuses an `f32` such as `1e39`, which serde
    /// would turn into infinity.
    #[inline(never)]
    fn visit_f64<E: Error>(self, number: f64) -> Result<V::Value, E> {
        if IS_INTEGER && number.fract() == 0.0 && number.abs() < LARGEST_EXACT {
            if number < 0.0 {
                self.0.visit_i64(number as i64)
            } else {
                self.0.visit_u64(number as u64)
            }
        } else if !IS_INTEGER && (number as f32).is_infinite() {
            Err(E::invalid_value(Unexpected::Float(number), &self))
        } else {
            self.0.visit_f64(number)
        }
    }
}

impl<'de, V: Visitor<'de>, const MARKS: bool> Visitor<'de> for Adapter<V, MARKS> {
    type Value = V::Value;

    forward_visit_scalars!();
    forward_visit!(visit_str(text: &str) visit_borrowed_str(text: &'de str) visit_string(text: String));

    #[inline(always)]
    fn visit_some<D: Deserializer<'de>>(self, inner: D) -> Result<V::Value, D::Error> {
        self.0.visit_some(Adapter::<_, MARKS>(inner))
    }

    #[inline(always)]
    fn visit_newtype_struct<D: Deserializer<'de>>(self, inner: D) -> Result<V::Value, D::Error> {
        self.0.visit_newtype_struct(Adapter::<_, MARKS>(inner))
    }

    #[inline(always)]
    fn visit_seq<A: SeqAccess<'de>>(self, access: A) -> Result<V::Value, A::Error> {
        self.0.visit_seq(Entries::<_, MARKS> { access, position: 0 })
    }

    #[inline(always)]
    fn visit_map<A: MapAccess<'de>>(self, access: A) -> Result<V::Value, A::Error> {
        let entries = Entries::<_, MARKS> { access, position: 0 };
        if MARKS {
            fail_on_swallowed_error(|| self.0.visit_map(entries))
        } else {
            self.0.visit_map(entries)
        }
    }

    fn visit_enum<A: EnumAccess<'de>>(self, access: A) -> Result<V::Value, A::Error> {
        self.0.visit_enum(Adapter::<_, MARKS>(access))
    }
}

impl<'de, S: DeserializeSeed<'de>, const MARKS: bool> DeserializeSeed<'de> for Adapter<S, MARKS> {
    type Value = S::Value;

    #[inline(always)]
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<S::Value, D::Error> {
        self.0.deserialize(Adapter::<_, MARKS>(deserializer))
    }
}

/// The entries of an array or an object.
struct Entries<A, const MARKS: bool> {
    access: A,
    position: u32,
}

impl<A, const MARKS: bool> Entries<A, MARKS> {
    #[inline(always)]
    fn advance(&mut self) -> u32 {
        let position = self.position;
        self.position = position.wrapping_add(1);
        position
    }
}

impl<'de, A: SeqAccess<'de>, const MARKS: bool> SeqAccess<'de> for Entries<A, MARKS> {
    type Error = A::Error;

    #[inline(always)]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        mark::<MARKS, _, _>(self.advance(), || {
            self.access.next_element_seed(Adapter::<_, MARKS>(seed))
        })
    }
}

impl<'de, A: MapAccess<'de>, const MARKS: bool> MapAccess<'de> for Entries<A, MARKS> {
    type Error = A::Error;

    #[inline(always)]
    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        mark::<MARKS, _, _>(self.position, || self.access.next_key_seed(seed))
    }

    #[inline(always)]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        mark::<MARKS, _, _>(self.advance(), || {
            self.access.next_value_seed(Adapter::<_, MARKS>(seed))
        })
    }
}

impl<'de, A: EnumAccess<'de>, const MARKS: bool> EnumAccess<'de> for Adapter<A, MARKS> {
    type Error = A::Error;
    type Variant = Adapter<A::Variant, MARKS>;

    fn variant_seed<S: DeserializeSeed<'de>>(
        self,
        seed: S,
    ) -> Result<(S::Value, Self::Variant), A::Error> {
        self.0.variant_seed(seed).map(|(name, variant)| (name, Adapter(variant)))
    }
}

/// A variant's content is the first and only entry of an object.
impl<'de, A: VariantAccess<'de>, const MARKS: bool> VariantAccess<'de> for Adapter<A, MARKS> {
    type Error = A::Error;

    fn unit_variant(self) -> Result<(), A::Error> {
        self.0.unit_variant()
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, A::Error> {
        mark::<MARKS, _, _>(0, || self.0.newtype_variant_seed(Adapter::<_, MARKS>(seed)))
    }

    fn tuple_variant<V: Visitor<'de>>(
        self,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, A::Error> {
        mark::<MARKS, _, _>(0, || self.0.tuple_variant(length, Adapter::<_, MARKS>(visitor)))
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, A::Error> {
        mark::<MARKS, _, _>(0, || self.0.struct_variant(fields, Adapter::<_, MARKS>(visitor)))
    }
}
