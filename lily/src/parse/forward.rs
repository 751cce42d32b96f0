//! Macros that generate the forwarding methods of a wrapper around a serde `Deserializer` or `Visitor`. The wrapper
//! must hold the wrapped value as `.0`.

/// Forwards the listed `Deserializer` methods, and wraps each visitor with `self.wrap`.
macro_rules! forward_deserialize {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, D::Error> {
            let visitor = self.wrap(visitor);
            self.0.$method($($argument,)* visitor)
        }
    )*};
}

/// Forwards every `Deserializer` method except those for `f32` and for integers of up to 64 bits.
macro_rules! forward_deserialize_others {
    () => {
        $crate::parse::forward::forward_deserialize! {
            deserialize_any() deserialize_bool() deserialize_i128() deserialize_u128() deserialize_f64()
            deserialize_char() deserialize_str() deserialize_string() deserialize_bytes()
            deserialize_byte_buf() deserialize_option() deserialize_unit() deserialize_seq()
            deserialize_map() deserialize_identifier() deserialize_ignored_any()
            deserialize_unit_struct(name: &'static str)
            deserialize_newtype_struct(name: &'static str)
            deserialize_tuple(length: usize)
            deserialize_tuple_struct(name: &'static str, length: usize)
            deserialize_struct(name: &'static str, fields: &'static [&'static str])
            deserialize_enum(name: &'static str, variants: &'static [&'static str])
        }

        fn is_human_readable(&self) -> bool {
            self.0.is_human_readable()
        }
    };
}

/// Forwards the listed `Visitor` methods, which take a plain value or no argument.
macro_rules! forward_visit {
    ($($method:ident($($value:ident: $type:ty)?))*) => {$(
        #[inline]
        fn $method<E: serde::de::Error>(self $(, $value: $type)?) -> Result<V::Value, E> {
            self.0.$method($($value)?)
        }
    )*};
}

/// Forwards `expecting`, and every `Visitor` method that takes a plain value other than a string.
macro_rules! forward_visit_scalars {
    () => {
        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            self.0.expecting(f)
        }

        $crate::parse::forward::forward_visit! {
            visit_bool(value: bool) visit_char(value: char) visit_f32(value: f32) visit_f64(value: f64)
            visit_i8(value: i8) visit_i16(value: i16) visit_i32(value: i32) visit_i64(value: i64)
            visit_u8(value: u8) visit_u16(value: u16) visit_u32(value: u32) visit_u64(value: u64)
            visit_i128(value: i128) visit_u128(value: u128) visit_none() visit_unit()
            visit_bytes(value: &[u8]) visit_borrowed_bytes(value: &'de [u8]) visit_byte_buf(value: Vec<u8>)
        }
    };
}

pub(crate) use {
    forward_deserialize, forward_deserialize_others, forward_visit, forward_visit_scalars,
};
