//! Corrects serde where it buffers its input: in flattened structs, and in tagged and untagged enums. There serde
//! converts numbers and swallows errors by itself, so Lily's deserializer sees neither.

use std::any::type_name;
use std::cell::Cell;
use std::marker::PhantomData;

use serde::de::{Deserialize, Deserializer, Error, Unexpected, Visitor};

use super::collector;
use super::spy::{Seen, Spy};

thread_local! {
    /// The number of faults at the moment when the innermost untagged enum started to parse.
    static BEFORE_VARIANTS: Cell<usize> = const { Cell::new(0) };
}

/// Parses an enum that has a [`Gap`] between its untagged variants, and records the fault count to roll back to.
pub fn choose_variant<T>(read: impl FnOnce() -> T) -> T {
    let outer = BEFORE_VARIANTS.replace(collector::count());
    let chosen = read();
    BEFORE_VARIANTS.set(outer);
    chosen
}

/// The content of a generated variant that never matches. serde tries it after the previous variant has failed, and its
/// `Deserialize` then discards the faults that the failed variant recorded.
pub enum Gap {}

impl Gap {
    /// Converts to any type, which is possible because `Gap` has no values.
    pub fn never<T>(self) -> T {
        match self {}
    }
}

impl<'de> Deserialize<'de> for Gap {
    fn deserialize<D: Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
        collector::roll_back(BEFORE_VARIANTS.get());
        Err(D::Error::custom("matches no variant"))
    }
}

/// Whether serde_json is parsing with a collector open. The reader of queries and forms needs no such corrections,
/// because it detects these mistakes itself.
fn is_extracting_json<E>() -> bool {
    type_name::<E>() == type_name::<serde_json::Error>() && collector::is_open()
}

/// Parses a field of `f32`s, and rejects a JSON number such as `1e39`, which serde would turn into infinity.
#[inline]
pub fn finite<'de, T: Floats + Deserialize<'de>, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    let value = T::deserialize(deserializer)?;
    if value.floats().iter().any(|float| float.is_infinite()) && is_extracting_json::<D::Error>() {
        return Err(D::Error::invalid_value(Unexpected::Other("too large a number"), &"f32"));
    }
    Ok(value)
}

/// A type that [`finite`] parses.
pub trait Floats {
    /// The numbers in the value.
    fn floats(&self) -> &[f32];
}

impl Floats for f32 {
    fn floats(&self) -> &[f32] {
        std::slice::from_ref(self)
    }
}

impl Floats for Option<f32> {
    fn floats(&self) -> &[f32] {
        self.as_slice()
    }
}

impl Floats for Vec<f32> {
    fn floats(&self) -> &[f32] {
        self
    }
}

/// Parses a flattened `Option`. serde would give `None` for any error; this fails if invalid JSON was sent for it.
pub fn flattened<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    let seen = Seen::new(&[]);
    match T::deserialize(Spy::new(deserializer, &seen)) {
        Err(error) if was_sent::<T, _>(&seen, &error) => Err(error),
        parsed => Ok(parsed.ok()),
    }
}

/// Records the error of a flattened `#[validated]` type with the collector, in case an enclosing `Option` swallows it.
#[cold]
pub(super) fn note_if_flattened<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    seen: &Seen,
    error: &D::Error,
) {
    // `FlatMapDeserializer` is private to serde, so it can only be recognized by name.
    let name = type_name::<D>().split('<').next().unwrap_or_default();
    if name.ends_with("::FlatMapDeserializer") && was_sent::<T, _>(seen, error) {
        collector::add_swallowed(error.to_string());
    }
}

/// Whether a flattened `T` failed because of data sent for it, and not because it was absent. serde gives a struct only
/// its own keys, so any key proves that. Other types see all keys, so the error message must decide.
fn was_sent<'de, T: Deserialize<'de>, E: Error>(seen: &Seen, error: &E) -> bool {
    if !(is_extracting_json::<E>() && seen.has_any_key()) {
        return false;
    }
    let (is_struct, message) = (Cell::new(false), error.to_string());
    let _ = T::deserialize(ShapeProbe::<E>(&is_struct, PhantomData));
    is_struct.get() || message.starts_with("invalid ") || message.starts_with("unknown variant")
}

/// A deserializer that records whether a type asks for a struct, and always fails.
struct ShapeProbe<'a, E>(&'a Cell<bool>, PhantomData<E>);

impl<'de, E: Error> Deserializer<'de> for ShapeProbe<'_, E> {
    type Error = E;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, E> {
        Err(E::custom("there is no input"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, E> {
        self.0.set(true);
        self.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}
