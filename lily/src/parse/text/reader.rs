//! The serde `Deserializer` over a `Tree`. It records on each node which kinds of value were asked of it.

use std::str::FromStr;

use serde::de::value::{BorrowedStrDeserializer, MapAccessDeserializer, SeqDeserializer};
use serde::de::{DeserializeSeed, Deserializer, IntoDeserializer, MapAccess, SeqAccess, Visitor};

use super::failure::{self, Cause, Failure};
use super::scalar::{parse_duration, parse_float, parse_integer, parse_truth};
use super::shapes::Shown;
use super::tree::{Children, Node, Origin};
use super::{Dialect, Id, Kinds, Tree};
use crate::parse::validation::collector::marked;

#[derive(Clone, Copy)]
pub(super) struct Reader<'t> {
    tree: &'t Tree<'t>,
    id: Id,
    part: Part,
}

/// Which part of its node a `Reader` deserializes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Value,
    /// The value at which deserialization starts. It is never replaced by a probe.
    Root,
    Key,
    /// A leaf read as the only item of a list, because a list was wanted and a single value was sent.
    OnlyItem,
    /// The content of the `Some` that a key with no `=` gives.
    OptionalFlag,
}

impl<'t> Reader<'t> {
    #[inline]
    pub(super) fn read_root<T>(
        tree: &'t Tree<'t>,
        id: Id,
        read: impl FnOnce(Self) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        read(Self { tree, id, part: Part::Root }).map_err(|failure| failure.inside(id))
    }

    #[inline]
    fn read<S: DeserializeSeed<'t>>(self, seed: S) -> Result<S::Value, Failure> {
        marked(self.id, || seed.deserialize(self)).map_err(|failure| failure.inside(self.id))
    }

    #[inline]
    fn node(self) -> &'t Node<'t> {
        &self.tree[self.id]
    }

    /// The text of a key or a leaf. For a leaf, also records that `kind` was asked of it.
    #[inline]
    fn text(self, kind: Kinds) -> Result<&'t str, Failure> {
        let node = self.node();
        if self.part == Part::Key {
            self.tree[node.parent].note(Kinds::MAP);
            return Ok(node.key.as_deref().unwrap_or_default());
        }
        node.note(kind);
        match node.text() {
            Some(text) if self.part != Part::OptionalFlag => Ok(text),
            _ => self.only_text(kind),
        }
    }

    #[cold]
    fn only_text(self, kind: Kinds) -> Result<&'t str, Failure> {
        let text = self.tree.single(self.id).filter(|_| self.part != Part::OptionalFlag);
        text.ok_or_else(|| self.unfit(kind))
    }

    #[cold]
    fn unfit(self, kind: Kinds) -> Failure {
        let count = self.tree.children(self.id).filter(|&id| self.tree[id].key.is_none()).count();
        match self.node().origin {
            Origin::Absent => Failure::new(Cause::Missing("")),
            _ if count > 1 && !kind.has(Kinds::MAP | Kinds::STRUCT | Kinds::LIST) => {
                Failure::expected(format_args!("one value, found {count}"))
            }
            _ => Failure::expected(kind.describe()),
        }
    }

    #[inline]
    fn visit_list<V: Visitor<'t>>(self, visitor: V) -> Result<V::Value, Failure> {
        let items = match self.node().text() {
            None => self.tree.items(self.id).map_err(Failure::expected)?,
            Some(_) if self.part == Part::Value && self.tree.dialect != Dialect::Settings => {
                return Items::visit(Self { part: Part::OnlyItem, ..self }, &[self.id], visitor);
            }
            Some(_) => return Err(self.unfit(Kinds::LIST)),
        };
        Items::visit(Self { part: Part::Value, ..self }, &items, visitor)
    }

    #[inline]
    fn entries(self, fields: &'static [&'static str]) -> Result<Entries<'t>, Failure> {
        if self.node().text().is_some() || self.part == Part::Key {
            return Err(self.unfit(Kinds::STRUCT));
        }
        Ok(Entries { reader: self, children: self.tree.children(self.id), fields, position: 0 })
    }

    fn float<T: FromStr + Into<f64> + Copy>(self, kind: Kinds) -> Result<T, Failure> {
        let text = self.text(kind)?;
        // Settings accept TOML's `inf`, which means "no limit".
        let is_unlimited = self.tree.dialect == Dialect::Settings && text.ends_with("inf");
        let number = if is_unlimited { text.parse().ok() } else { parse_float(text) };
        number.ok_or_else(|| self.unfit(kind))
    }

    fn visit_duration<V: Visitor<'t>>(self, visitor: V) -> Result<V::Value, Failure> {
        let duration = parse_duration(self.text(Kinds::DURATION)?);
        let duration = duration.ok_or_else(|| self.unfit(Kinds::DURATION))?;
        let parts = [duration.as_secs(), duration.subsec_nanos().into()];
        visitor.visit_seq(SeqDeserializer::new(parts.into_iter()))
    }
}

/// The entry of `names` that `text` matches, ignoring differences that the dialect allows, such as letter case. Returns
/// `text` if none matches.
#[inline]
fn declared<'t>(text: &'t str, names: &[&'static str], dialect: Dialect) -> &'t str {
    if names.contains(&text) {
        return text;
    }
    names.iter().copied().find(|name| dialect.is_same_key(text, name)).unwrap_or(text)
}

macro_rules! integers {
    ($($method:ident => $visit:ident($type:ty),)*) => {$(
        #[inline]
        fn $method<V: Visitor<'t>>(self, visitor: V) -> Result<V::Value, Failure> {
            let text = self.text(Kinds::INTEGER)?;
            visitor.$visit(parse_integer(text).ok_or_else(|| no_integer(text, &<$type>::MIN, &<$type>::MAX))?)
        }
    )*};
}

#[cold]
fn no_integer(text: &str, least: &dyn std::fmt::Display, most: &dyn std::fmt::Display) -> Failure {
    match parse_float::<f64>(text).is_some_and(|number| number.fract() == 0.0) {
        true => Failure::expected(format_args!("a whole number from {least} to {most}")),
        false => Failure::expected(Kinds::INTEGER.describe()),
    }
}

macro_rules! as_text {
    ($($method:ident)*) => {$(
        #[inline]
        fn $method<V: Visitor<'t>>(self, visitor: V) -> Result<V::Value, Failure> {
            visitor.visit_borrowed_str(self.text(Kinds::TEXT)?)
        }
    )*};
}

impl<'t> Deserializer<'t> for Reader<'t> {
    type Error = Failure;

    fn deserialize_any<V: Visitor<'t>>(self, visitor: V) -> Result<V::Value, Failure> {
        let (tree, node) = (self.tree, self.node());
        match self.part {
            Part::Key => {
                return visitor.visit_borrowed_str(node.key.as_deref().unwrap_or_default());
            }
            // A buffered item needs a node of its own. `Tree::reshape` creates it before the next attempt.
            Part::OnlyItem => return Err(self.unfit(Kinds::LIST)),
            Part::Root => node.note(Kinds::ANY),
            Part::Value | Part::OptionalFlag => {}
        }
        node.note(Kinds::BUFFERED);
        if !tree.has_buffered.replace(true) {
            failure::start_log();
        }
        let text = || tree.single(self.id).unwrap_or_default();
        match tree.shown(self.id) {
            Shown::Probe(probe) => {
                tree.has_probed.set(true);
                visitor.visit_char(probe)
            }
            Shown::None => visitor.visit_none(),
            Shown::Bytes => visitor.visit_bytes(b"\xff"),
            Shown::Bool(truth) => visitor.visit_bool(truth),
            Shown::Unsigned(number) => visitor.visit_u64(number),
            Shown::Signed(number) => visitor.visit_i64(number),
            Shown::Float(number) => visitor.visit_f64(number),
            Shown::Text => visitor.visit_borrowed_str(text()),
            Shown::Duration => self.visit_duration(visitor),
            Shown::List => self.visit_list(visitor),
            Shown::Table => visitor.visit_map(self.entries(&[])?),
            Shown::Unfit => Err(self.unfit(node.wanted.get())),
        }
    }

    /// An empty value gives `None`, because a browser also sends the form inputs that were left empty.
    #[inline]
    fn deserialize_option<V: Visitor<'t>>(self, visitor: V) -> Result<V::Value, Failure> {
        let node = self.node();
        match node.origin {
            _ if self.part == Part::Key => visitor.visit_some(self),
            Origin::Flag => visitor.visit_some(Self { part: Part::OptionalFlag, ..self }),
            Origin::Sent if self.tree.is_unset_table(self.id) => visitor.visit_none(),
            Origin::Sent if !node.is_empty() => visitor.visit_some(self),
            Origin::Blanked => visitor.visit_some(self),
            // Fail, so that the next attempt omits the setting. It then gets its default, which need not be `None`.
            Origin::Sent if self.tree.is_unset_variable(self.id) => Err(self.unfit(Kinds::NONE)),
            Origin::Sent | Origin::Absent => {
                node.note(Kinds::OPTION);
                visitor.visit_none()
            }
        }
    }

    #[inline]
    fn deserialize_bool<V: Visitor<'t>>(self, visitor: V) -> Result<V::Value, Failure> {
        let truth = match self.part {
            Part::Key => parse_truth(self.text(Kinds::BOOL)?),
            _ => {
                self.node().note(Kinds::BOOL);
                self.tree.truth(self.id)
            }
        };
        visitor.visit_bool(truth.ok_or_else(|| Failure::expected(Kinds::BOOL.describe()))?)
    }

    integers! {
        deserialize_i8 => visit_i8(i8), deserialize_i16 => visit_i16(i16), deserialize_i32 => visit_i32(i32),
        deserialize_i64 => visit_i64(i64), deserialize_i128 => visit_i128(i128),
        deserialize_u8 => visit_u8(u8), deserialize_u16 => visit_u16(u16), deserialize_u32 => visit_u32(u32),
        deserialize_u64 => visit_u64(u64), deserialize_u128 => visit_u128(u128),
    }

    fn deserialize_f32<V: Visitor<'t>>(self, visitor: V) -> Result<V::Value, Failure> {
        visitor.visit_f32(self.float(Kinds::F32)?)
    }

    fn deserialize_f64<V: Visitor<'t>>(self, visitor: V) -> Result<V::Value, Failure> {
        visitor.visit_f64(self.float(Kinds::F64)?)
    }

    as_text!(deserialize_char deserialize_str deserialize_string deserialize_bytes deserialize_byte_buf);

    #[inline]
    fn deserialize_identifier<V: Visitor<'t>>(self, visitor: V) -> Result<V::Value, Failure> {
        match self.part {
            Part::Key => visitor.visit_borrowed_str(self.node().key.as_deref().unwrap_or_default()),
            _ => visitor.visit_borrowed_str(self.text(Kinds::TAG)?),
        }
    }

    fn deserialize_unit<V: Visitor<'t>>(self, visitor: V) -> Result<V::Value, Failure> {
        self.node().note(Kinds::ANY);
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'t>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Failure> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'t>>(self, visitor: V) -> Result<V::Value, Failure> {
        self.node().note(Kinds::IGNORED);
        visitor.visit_unit()
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'t>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Failure> {
        visitor.visit_newtype_struct(self)
    }

    #[inline]
    fn deserialize_seq<V: Visitor<'t>>(self, visitor: V) -> Result<V::Value, Failure> {
        self.node().note(Kinds::LIST);
        self.visit_list(visitor)
    }

    fn deserialize_tuple<V: Visitor<'t>>(self, _: usize, visitor: V) -> Result<V::Value, Failure> {
        self.node().note(Kinds::TUPLE);
        self.visit_list(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'t>>(
        self,
        _: &str,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, Failure> {
        self.deserialize_tuple(length, visitor)
    }

    /// serde also calls this for a struct with a flattened field. A real map is recognized later, in `Reader::text`,
    /// because it reads its keys as values and not as identifiers.
    fn deserialize_map<V: Visitor<'t>>(self, visitor: V) -> Result<V::Value, Failure> {
        self.deserialize_struct("", &[], visitor)
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'t>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Failure> {
        if name == "Duration"
            && fields == ["secs", "nanos"]
            && self.tree.last_child(self.id).is_none()
        {
            return self.visit_duration(visitor);
        }
        self.node().note(Kinds::STRUCT);
        visitor.visit_map(self.entries(fields)?)
    }

    fn deserialize_enum<V: Visitor<'t>>(
        self,
        _: &str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Failure> {
        let mut children = self.tree.children(self.id);
        let has_content = children.next().is_some_and(|first| self.tree[first].key.is_some());
        if !has_content || self.part == Part::Key || self.node().text().is_some() {
            // The text names a unit variant, or is the tag of an adjacently tagged enum.
            let name = declared(self.text(Kinds::TAG | Kinds::ENUM)?, variants, self.tree.dialect);
            return visitor.visit_enum(name.into_deserializer());
        }
        self.node().note(Kinds::STRUCT);
        let mut entries = self.entries(variants)?;
        if children.next().is_some() {
            let chosen = self.tree.chosen_variant(self.id);
            let skipped = chosen.ok_or_else(|| Failure::expected("only one of its variants"))?;
            entries.children.by_ref().take(skipped).for_each(drop);
        }
        visitor.visit_enum(MapAccessDeserializer::new(entries))
    }
}

struct Items<'t, 'a> {
    reader: Reader<'t>,
    rest: &'a [Id],
}

impl<'t> Items<'t, '_> {
    fn visit<V: Visitor<'t>>(
        reader: Reader<'t>,
        all: &[Id],
        visitor: V,
    ) -> Result<V::Value, Failure> {
        let mut items = Items { reader, rest: all };
        let value = visitor.visit_seq(&mut items)?;
        match items.rest.len() {
            0 => Ok(value),
            left => Err(Failure::expected(format_args!("{} items", all.len() - left))),
        }
    }
}

impl<'t> SeqAccess<'t> for Items<'t, '_> {
    type Error = Failure;

    fn next_element_seed<S: DeserializeSeed<'t>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Failure> {
        self.rest.split_off_first().map(|&id| Reader { id, ..self.reader }.read(seed)).transpose()
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.rest.len())
    }
}

struct Entries<'t> {
    /// Points at the entry whose key was read last.
    reader: Reader<'t>,
    children: Children<'t>,
    fields: &'static [&'static str],
    position: usize,
}

impl<'t> MapAccess<'t> for Entries<'t> {
    type Error = Failure;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'t>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Failure> {
        let tree = self.reader.tree;
        let Some(id) = self.children.find(|&id| !tree.is_hidden(id)) else { return Ok(None) };
        let Some(key) = tree[id].key.as_deref() else {
            return Err(Failure::expected(Kinds::STRUCT.describe()));
        };
        self.reader = Reader { tree, id, part: Part::Value };
        if self.fields.is_empty() {
            return Reader { part: Part::Key, ..self.reader }.read(seed).map(Some);
        }
        // Clients mostly send fields in declaration order, so checking the next field first avoids a search.
        let is_next = self.fields.get(self.position) == Some(&key);
        self.position += 1;
        let key = if is_next { key } else { declared(key, self.fields, tree.dialect) };
        let key = BorrowedStrDeserializer::<Failure>::new(key);
        seed.deserialize(key).map(Some).map_err(|failure| failure.inside(id))
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'t>>(&mut self, seed: S) -> Result<S::Value, Failure> {
        self.reader.read(seed)
    }
}
