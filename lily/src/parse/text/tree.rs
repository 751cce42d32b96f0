//! The tree that holds the input: nested keys, with text at the leaves.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;
use std::iter;
use std::ops::{Index, Range};

use super::Kinds;
use crate::support::syntax::shorten;

/// A node's index in its tree. A parent's id is lower than its children's.
pub(crate) type Id = u32;

pub(crate) const ROOT: Id = 0;
/// Marks a missing child or sibling link. The root is never a child or a sibling, so its id is free for this.
const NONE: Id = ROOT;
/// The most children that are searched linearly. A node with more looks them up in `Tree::index`.
const MOST_SCANNED: u32 = 16;

/// Where the text comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dialect {
    /// A query or a form. Clients omit an empty list and an unticked checkbox from these.
    Form { largest_index: usize },
    /// A settings file and environment variables. Here a single text can hold a list, or JSON.
    Settings,
}

impl Dialect {
    /// Whether a key stands for the field `name`.
    pub(super) fn is_same_key(self, key: &str, name: &str) -> bool {
        match self {
            Self::Form { .. } => key.eq_ignore_ascii_case(name),
            Self::Settings => super::is_same_key(key, name),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Tree<'a> {
    nodes: Vec<Node<'a>>,
    index: Option<BTreeMap<(Id, Cow<'a, str>), Id>>,
    /// A Bloom filter of all keys, which spares the search for most keys that are not in the tree.
    filter: u64,
    pub(super) dialect: Dialect,
    /// Whether `name` writes paths as `a.b` instead of `a[b]`.
    pub(super) uses_dots: bool,
    /// Whether a buffered node of unknown kind is presented as a probe (see `failure::probe`).
    pub(super) is_probing: bool,
    /// Nodes with a lower id than this come from the settings file.
    pub(super) end_of_file: Id,
    /// Whether the current attempt has buffered a value.
    pub(super) has_buffered: Cell<bool>,
    /// Whether the current attempt has presented a probe.
    pub(super) has_probed: Cell<bool>,
}

#[derive(Clone)]
pub(crate) struct Node<'a> {
    /// `None` for an item that was appended, by `a[]=` or by a repeated key.
    pub(super) key: Option<Cow<'a, str>>,
    /// `None` for a node with children.
    pub(super) text: Option<Cow<'a, str>>,
    pub(super) origin: Origin,
    /// The kind that the input's own syntax gives the value, as in TOML and JSON. `NONE` for untyped text.
    pub(super) written_as: Kinds,
    /// The kinds that the target type has asked of this node, and what else inference has learned about it.
    pub(super) wanted: Cell<Kinds>,
    pub(super) parent: Id,
    first: Id,
    last: Id,
    next: Id,
    children: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Sent,
    /// A key with no `=`, which is true for a `bool`.
    Flag,
    /// A field that was not sent. It is added in case its type is a `bool` or a collection, which a form may omit.
    Absent,
    /// Overridden by an empty environment variable. The node's own value is used only if its type rejects empty text.
    Blanked,
}

impl Node<'_> {
    #[inline]
    pub(super) fn note(&self, kinds: Kinds) {
        self.wanted.set(self.wanted.get() | kinds);
    }

    #[inline]
    pub(super) fn is(&self, kinds: Kinds) -> bool {
        self.wanted.get().has(kinds)
    }

    /// A leaf's text as the target type sees it, which is empty while an empty variable overrides it.
    #[inline]
    pub(super) fn text(&self) -> Option<&str> {
        match self.origin {
            Origin::Blanked if !self.is(Kinds::NOT_EMPTY) => Some(""),
            _ => self.text.as_deref(),
        }
    }

    /// Whether this is a form input or a variable that was left empty. A quoted `""` in TOML or JSON does not count.
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.text().is_some_and(str::is_empty)
            && (self.written_as != Kinds::TEXT
                || (self.origin == Origin::Blanked && !self.is(Kinds::NOT_EMPTY)))
    }

    pub(super) fn index(&self) -> Option<usize> {
        let digits =
            self.key.as_deref().filter(|key| key.bytes().all(|byte| byte.is_ascii_digit()));
        digits.filter(|key| !key.is_empty()).map(|key| key.parse().unwrap_or(usize::MAX))
    }
}

impl<'a> Index<Id> for Tree<'a> {
    type Output = Node<'a>;

    #[inline]
    fn index(&self, id: Id) -> &Node<'a> {
        &self.nodes[id as usize]
    }
}

impl<'a> Tree<'a> {
    #[inline]
    pub(crate) fn new(dialect: Dialect) -> Self {
        let mut tree = Self {
            nodes: Vec::with_capacity(12),
            index: None,
            filter: 0,
            dialect,
            uses_dots: dialect == Dialect::Settings,
            is_probing: true,
            end_of_file: ROOT,
            has_buffered: Cell::new(false),
            has_probed: Cell::new(false),
        };
        tree.push(ROOT, None, None, Origin::Sent);
        tree
    }

    #[inline(always)]
    fn push(
        &mut self,
        parent: Id,
        key: Option<Cow<'a, str>>,
        text: Option<Cow<'a, str>>,
        origin: Origin,
    ) -> Id {
        let id = self.nodes.len() as Id;
        self.filter |= key.as_deref().map_or(0, filter_bit);
        self.nodes.push(Node {
            key,
            text,
            origin,
            written_as: Kinds::NONE,
            wanted: Cell::default(),
            parent,
            first: NONE,
            last: NONE,
            next: NONE,
            children: 0,
        });
        id
    }

    #[inline]
    pub(super) fn node_mut(&mut self, id: Id) -> &mut Node<'a> {
        &mut self.nodes[id as usize]
    }

    pub(super) fn ids(&self) -> Range<Id> {
        0..self.nodes.len() as Id
    }

    #[inline]
    pub(crate) fn children(&self, parent: Id) -> Children<'_> {
        Children { nodes: &self.nodes, next: self[parent].first }
    }

    pub(super) fn last_child(&self, parent: Id) -> Option<Id> {
        Some(self[parent].last).filter(|&id| id != NONE)
    }

    /// The node and everything below it.
    pub(super) fn subtree(&self, id: Id) -> Vec<Id> {
        let (mut found, mut done) = (vec![id], 0);
        while let Some(&parent) = found.get(done) {
            found.extend(self.children(parent));
            done += 1;
        }
        found
    }

    #[inline(always)]
    pub(super) fn child(&self, parent: Id, key: &str) -> Option<Id> {
        if self.filter & filter_bit(key) == 0 { None } else { self.search(parent, key) }
    }

    fn search(&self, parent: Id, key: &str) -> Option<Id> {
        if self[parent].children > MOST_SCANNED {
            return self.indexed_child(parent, key);
        }
        self.children(parent).find(|&child| self[child].key.as_deref() == Some(key))
    }

    fn indexed_child(&self, parent: Id, key: &str) -> Option<Id> {
        let index: &BTreeMap<(Id, Cow<'_, str>), Id> = self.index.as_ref()?;
        index.get(&(parent, key.into())).copied()
    }

    /// Adds a child. If the parent is a leaf, it first becomes a list whose first item is its old value.
    pub(super) fn append(&mut self, parent: Id, key: Option<Cow<'a, str>>) -> Id {
        self.append_node(parent, key, None, Origin::Sent)
    }

    #[inline(always)]
    pub(super) fn append_node(
        &mut self,
        parent: Id,
        key: Option<Cow<'a, str>>,
        text: Option<Cow<'a, str>>,
        origin: Origin,
    ) -> Id {
        if self[parent].text.is_some() {
            self.nest(parent);
        }
        let id = self.push(parent, key, text, origin);
        let node = self.node_mut(parent);
        node.children += 1;
        let (before, children) = (std::mem::replace(&mut node.last, id), node.children);
        match before {
            NONE => node.first = id,
            before => self.node_mut(before).next = id,
        }
        if children > MOST_SCANNED {
            self.add_to_index(parent, id);
        }
        id
    }

    #[inline(never)]
    fn add_to_index(&mut self, parent: Id, newest: Id) {
        let is_first = self[parent].children == MOST_SCANNED + 1;
        let added = Children {
            nodes: &self.nodes,
            next: if is_first { self[parent].first } else { newest },
        };
        let keyed =
            added.filter_map(|id| Some(((parent, self.nodes[id as usize].key.clone()?), id)));
        self.index.get_or_insert_default().extend(keyed);
    }

    /// Turns a leaf into a list whose only item is the leaf's value.
    #[inline(never)]
    pub(super) fn nest(&mut self, id: Id) {
        let node = self.node_mut(id);
        let (text, origin) = (node.text.take(), std::mem::replace(&mut node.origin, Origin::Sent));
        let written_as = std::mem::replace(&mut node.written_as, Kinds::LIST);
        let item = self.append(id, None);
        let item = self.node_mut(item);
        (item.text, item.origin, item.written_as) = (text, origin, written_as);
    }

    /// Gives a node a value. If the node already has a value or children, the new value is appended as a list item.
    #[inline]
    pub(super) fn add_value(&mut self, mut id: Id, text: Cow<'a, str>, origin: Origin) {
        if self[id].text.is_some() || self[id].children > 0 {
            id = self.append(id, None);
        }
        let node = self.node_mut(id);
        (node.text, node.origin) = (Some(text), origin);
    }

    /// Changes a node's key, and returns the old key.
    pub(super) fn rename(&mut self, id: Id, key: Cow<'a, str>) -> Cow<'a, str> {
        self.filter |= filter_bit(&key);
        let (parent, old) =
            (self[id].parent, self.node_mut(id).key.replace(key.clone()).unwrap_or_default());
        if let Some(index) = &mut self.index
            && index.remove(&(parent, old.clone())).is_some()
        {
            index.insert((parent, key), id);
        }
        old
    }

    /// Replaces a node's value, and detaches its children.
    pub(crate) fn set(&mut self, id: Id, text: Option<Cow<'a, str>>, written_as: Kinds) {
        self.index.get_or_insert_default().retain(|(parent, _), _| *parent != id);
        let node = self.node_mut(id);
        (node.text, node.written_as, node.origin) = (text, written_as, Origin::Sent);
        (node.first, node.last, node.children) = (NONE, NONE, 0);
    }

    /// The path of a node followed by the relative path `below`, in the input's notation (`a.b` or `a[b]`).
    pub(crate) fn name(&self, id: Id, below: &str) -> String {
        let upwards = iter::successors(Some(id), |&id| Some(self[id].parent));
        let path: Vec<_> = upwards.take_while(|&id| id != ROOT).collect();
        let mut name = String::new();
        let mut add = |key: &str, is_index: bool| {
            // Shortened, because one long key may be repeated in the paths of a thousand faults.
            let key = shorten(key);
            let _ = match key {
                _ if name.is_empty() && !is_index => write!(name, "{key}"),
                _ if self.uses_dots && !is_index => write!(name, ".{key}"),
                _ => write!(name, "[{key}]"),
            };
        };
        for &id in path.iter().rev() {
            let (node, parent) = (&self[id], self[id].parent);
            match &node.key {
                Some(key) => add(key, parent != ROOT && node.index().is_some()),
                None if self[parent].children == 1 && node.text.is_some() => {}
                None => add(
                    &self.children(parent).take_while(|&other| other != id).count().to_string(),
                    true,
                ),
            }
        }
        for part in below.split(['.', '[']).filter(|part| !part.is_empty()) {
            add(part.trim_end_matches(']'), part.ends_with(']'));
        }
        name
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().filter_map(|node| node.key.as_deref())
    }

    /// Maps the memory address of each key to the key's table, and that of each text to its leaf. This locates the node
    /// for a `Fault::address`.
    pub(super) fn addresses(&self) -> HashMap<usize, Id> {
        let held = |id: Id| {
            let node = &self[id];
            let texts = [(node.key.as_deref(), node.parent), (node.text.as_deref(), id)];
            let texts = texts.into_iter().filter_map(|(text, id)| Some((text?, id)));
            texts.filter(|(text, _)| !text.is_empty()).map(|(text, id)| (text.as_ptr().addr(), id))
        };
        self.ids().flat_map(held).collect()
    }
}

#[inline(always)]
fn filter_bit(key: &str) -> u64 {
    let ends = key.bytes().next().zip(key.bytes().next_back()).unwrap_or_default();
    1 << ((usize::from(ends.0) * 7 + usize::from(ends.1) + key.len() * 13) % 64)
}

#[derive(Clone)]
pub(crate) struct Children<'t> {
    nodes: &'t [Node<'t>],
    next: Id,
}

impl Iterator for Children<'_> {
    type Item = Id;

    #[inline]
    fn next(&mut self) -> Option<Id> {
        let id = Some(self.next).filter(|&id| id != NONE)?;
        self.next = self.nodes[id as usize].next;
        Some(id)
    }
}
