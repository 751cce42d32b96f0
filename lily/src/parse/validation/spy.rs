//! Wraps the deserializer of one `#[validated]` value, to record its position in the input and which keys were sent.

use std::cell::{Cell, RefCell};

use serde::de::{DeserializeSeed, Deserializer, EnumAccess, Error, MapAccess, SeqAccess, Visitor};

use crate::parse::forward::{
    forward_deserialize, forward_deserialize_others, forward_visit_scalars,
};

/// What a [`Spy`] has recorded.
pub struct Seen {
    /// See [`Rules::KEYS`](super::Rules::KEYS).
    keys: &'static [(&'static str, &'static str)],
    /// One bit for each of the first 64 `keys`.
    used: Cell<u64>,
    /// The indexes of the others that were sent.
    used_later: RefCell<Vec<u32>>,
    address: Cell<usize>,
}

impl Seen {
    #[inline]
    pub(super) fn new(keys: &'static [(&'static str, &'static str)]) -> Self {
        Self { keys, used: Cell::new(0), used_later: RefCell::default(), address: Cell::new(0) }
    }

    #[inline]
    fn key(&self, key: &str) {
        match self.keys.iter().position(|(alias, _)| *alias == key).map(|index| index as u32) {
            Some(index @ ..u64::BITS) => self.used.update(|used| used | 1 << index),
            Some(index) => self.used_later.borrow_mut().push(index),
            None => {}
        }
    }

    /// Records a key that is not borrowed from the input. Its address would locate nothing, so the placeholder 1 only
    /// records that a key was seen.
    fn copied_key(&self, key: &str) {
        self.address.update(|address| address.max(1));
        self.key(key);
    }

    pub(super) fn has_any_key(&self) -> bool {
        self.address.get() != 0
    }

    /// Whether `field` was sent. Only the fields in `keys` are tracked.
    pub fn has(&self, field: &str) -> bool {
        self.key_of(field).is_some()
    }

    fn key_of(&self, field: &str) -> Option<&str> {
        let is_used = |index| match index {
            ..u64::BITS => self.used.get() & 1 << index != 0,
            _ => self.used_later.borrow().contains(&index),
        };
        let found =
            (0..).zip(self.keys).find(|&(index, (_, name))| *name == field && is_used(index));
        found.map(|(_, (key, _))| *key)
    }

    /// See [`Fault::address`](super::collector::Fault::address).
    pub(super) fn address(&self) -> usize {
        self.address.get()
    }

    /// Replaces the first field of `path` with the alias that the client sent for it, if any.
    pub(super) fn as_sent(&self, path: String) -> String {
        let (name, rest) = path.split_at(path.find(['.', '[']).unwrap_or(path.len()));
        match self.key_of(name) {
            Some(alias) => format!("{alias}{rest}"),
            None => path,
        }
    }
}

/// Wraps a deserializer, or a visitor, seed or accessor that it uses, and records keys in a `Seen`. Field values are
/// not wrapped, so that a recursive type does not instantiate `Spy<Spy<..>>` without end.
pub struct Spy<'a, T>(T, &'a Seen);

impl<'a, T> Spy<'a, T> {
    #[inline]
    pub(super) fn new(inner: T, seen: &'a Seen) -> Self {
        Self(inner, seen)
    }

    #[inline]
    fn wrap<U>(&self, inner: U) -> Spy<'a, U> {
        Spy(inner, self.1)
    }
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Spy<'_, D> {
    type Error = D::Error;

    forward_deserialize_others!();
    forward_deserialize! {
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_f32()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64()
    }
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Spy<'_, V> {
    type Value = V::Value;

    forward_visit_scalars!();

    #[inline]
    fn visit_borrowed_str<E: Error>(self, text: &'de str) -> Result<V::Value, E> {
        self.1.address.set(text.as_ptr().addr());
        self.1.key(text);
        self.0.visit_borrowed_str(text)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<V::Value, E> {
        self.1.copied_key(text);
        self.0.visit_str(text)
    }

    fn visit_string<E: Error>(self, text: String) -> Result<V::Value, E> {
        self.1.copied_key(&text);
        self.0.visit_string(text)
    }

    fn visit_some<D: Deserializer<'de>>(self, inner: D) -> Result<V::Value, D::Error> {
        self.0.visit_some(inner)
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, inner: D) -> Result<V::Value, D::Error> {
        let inner = self.wrap(inner);
        self.0.visit_newtype_struct(inner)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<V::Value, A::Error> {
        self.0.visit_seq(items)
    }

    #[inline]
    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<V::Value, A::Error> {
        let entries = self.wrap(entries);
        self.0.visit_map(entries)
    }

    fn visit_enum<A: EnumAccess<'de>>(self, variant: A) -> Result<V::Value, A::Error> {
        let variant = self.wrap(variant);
        self.0.visit_enum(variant)
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Spy<'_, A> {
    type Error = A::Error;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        key: K,
    ) -> Result<Option<K::Value>, A::Error> {
        let key = self.wrap(key);
        self.0.next_key_seed(key)
    }

    #[inline]
    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, value: V) -> Result<V::Value, A::Error> {
        self.0.next_value_seed(value)
    }

    fn size_hint(&self) -> Option<usize> {
        self.0.size_hint()
    }
}

impl<'de, A: EnumAccess<'de>> EnumAccess<'de> for Spy<'_, A> {
    type Error = A::Error;
    type Variant = A::Variant;

    fn variant_seed<S: DeserializeSeed<'de>>(
        self,
        name: S,
    ) -> Result<(S::Value, A::Variant), A::Error> {
        let name = self.wrap(name);
        self.0.variant_seed(name)
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Spy<'_, S> {
    type Value = S::Value;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<S::Value, D::Error> {
        let deserializer = self.wrap(deserializer);
        self.0.deserialize(deserializer)
    }
}
