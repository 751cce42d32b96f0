//! Mends what goes wrong where serde buffers its input: in flattened structs, and in tagged and untagged enums.
//! There it reads numbers by itself and swallows errors, and Lily's parser sees neither.

use std::any::type_name;
use std::cell::Cell;
use std::marker::PhantomData;

use serde::de::{Deserialize, Deserializer, Error, Unexpected, Visitor};

use super::collector;
use super::spy::{Seen, Spy};

thread_local! {
    /// How many faults there were when the innermost untagged enum began.
    static BEFORE_VARIANTS: Cell<usize> = const { Cell::new(0) };
}

/// Parses an enum that has a [`Gap`] before its untagged variants.
pub fn choose_variant<T>(read: impl FnOnce() -> T) -> T {
    let outer = BEFORE_VARIANTS.replace(collector::count());
    let chosen = read();
    BEFORE_VARIANTS.set(outer);
    chosen
}

/// The content of a variant that never matches. serde tries it when it has given up the variant before, whose
/// faults then no longer count.
pub enum Gap {}

impl Gap {
    /// There is no such value.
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

/// Whether JSON is being extracted. The reader of queries and forms finds these mistakes by itself.
fn is_extracting_json<E>() -> bool {
    type_name::<E>() == type_name::<serde_json::Error>() && collector::is_open()
}

/// Parses a field of `f32`s, for which serde would turn `1e39` into infinity.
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
    /// The numbers in it.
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

/// Parses a flattened `Option`, which serde would leave at `None` whatever is wrong with it.
pub fn flattened<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    let seen = Seen::new(&[]);
    match T::deserialize(Spy::new(deserializer, &seen)) {
        Err(error) if was_sent::<T, _>(&seen, &error) => Err(error),
        parsed => Ok(parsed.ok()),
    }
}

/// Keeps the error of a `#[validated]` type that is flattened into any other, perhaps as an `Option`.
#[cold]
pub(super) fn note_if_flattened<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    seen: &Seen,
    error: &D::Error,
) {
    // The type is private to serde, so only its name tells.
    let name = type_name::<D>().split('<').next().unwrap_or_default();
    if name.ends_with("::FlatMapDeserializer") && was_sent::<T, _>(seen, error) {
        collector::add_swallowed(error.to_string());
    }
}

/// Whether a flattened `T` has failed over something that was sent for it, and not for being absent. serde shows
/// a struct only its own keys. Any other type sees them all, so that only its error tells.
fn was_sent<'de, T: Deserialize<'de>, E: Error>(seen: &Seen, error: &E) -> bool {
    if !(is_extracting_json::<E>() && seen.has_any_key()) {
        return false;
    }
    let (is_struct, message) = (Cell::new(false), error.to_string());
    let _ = T::deserialize(ShapeProbe::<E>(&is_struct, PhantomData));
    is_struct.get() || message.starts_with("invalid ") || message.starts_with("unknown variant")
}

/// Notes whether a type asks for a struct, and gives it nothing.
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
