//! Builds the tree of settings, in which each source overrides the sources before it.

use std::borrow::Cow;

use super::tree::Origin;
use super::{Dialect, Id, Kinds, ROOT, Tree};

/// Whether two keys name the same setting. An environment variable's name has no lower case or dashes, so letter case
/// is ignored, and `_`, `-` and a change of case all count as the same word boundary.
pub(crate) fn is_same_key(one: &str, other: &str) -> bool {
    let plain = |byte: u8| if byte == b'-' { b'_' } else { byte.to_ascii_lowercase() };
    let begins_word = |key: &[u8], at: usize| {
        let is_small = |at: usize| key.get(at).is_some_and(|byte| !byte.is_ascii_uppercase());
        at > 0 && key[at].is_ascii_uppercase() && (is_small(at - 1) || is_small(at + 1))
    };
    let (one, other, mut left, mut right) = (one.as_bytes(), other.as_bytes(), 0, 0);
    while left < one.len() && right < other.len() {
        match (plain(one[left]), plain(other[right])) {
            (this, that) if this == that => (left, right) = (left + 1, right + 1),
            (b'_', _) if begins_word(other, right) => left += 1,
            (_, b'_') if begins_word(one, left) => right += 1,
            _ => return false,
        }
    }
    left == one.len() && right == other.len()
}

impl Tree<'_> {
    /// The tree of a settings file, which environment variables can then override.
    pub(crate) fn of_file(values: &serde_json::Value) -> Self {
        let mut tree = Self::new(Dialect::Settings);
        tree.set_value(ROOT, values);
        tree.end_of_file = tree.ids().end;
        tree
    }

    /// The setting of that name in a table.
    pub(crate) fn find(&self, table: Id, key: &str) -> Option<Id> {
        let is_it = |&child: &Id| self.key(child).is_some_and(|own| is_same_key(own, key));
        self.child(table, key).or_else(|| self.children(table).find(is_it))
    }

    /// Like `find`, but adds the setting if the table does not have it.
    pub(crate) fn descend(&mut self, table: Id, key: &str) -> Id {
        self.unblank(table);
        if self[table].text.is_some() {
            self.open(table, key.parse::<usize>().is_ok());
        }
        self.find(table, key).unwrap_or_else(|| self.append(table, Some(key.to_owned().into())))
    }

    /// Turns a leaf into a node that can have keys. If its text holds a list or a table, that content is kept.
    fn open(&mut self, id: Id, is_list: bool) {
        if self.unpack_as(id, is_list) {
            for (index, item) in self.children(id).enumerate().collect::<Vec<_>>() {
                self.node_mut(item).key.get_or_insert_with(|| index.to_string().into());
            }
        } else if self[id].written_as == Kinds::NONE {
            // One variable sets the value and another a key below it. Neither takes precedence, so both are kept and
            // the type rejects the combination.
            self.nest(id);
        } else {
            self.set(id, None, Kinds::STRUCT);
        }
    }

    /// If the settings give an enum several variants, the position of the one to use. Variables take precedence over
    /// the file. `None` if the choice is ambiguous.
    pub(super) fn chosen_variant(&self, id: Id) -> Option<usize> {
        let is_from_variable = |id: Id| {
            (id >= self.end_of_file || self[id].written_as == Kinds::NONE) && !self.is_unset(id)
        };
        let set = self.children(id).enumerate().filter(|&(_, variant)| !self.is_unset(variant));
        let (variables, file): (Vec<_>, Vec<_>) =
            set.partition(|&(_, variant)| self.subtree(variant).into_iter().any(is_from_variable));
        match (self.dialect, &variables[..], &file[..]) {
            (Dialect::Settings, [(place, _)], _) | (Dialect::Settings, [], [(place, _)]) => {
                Some(*place)
            }
            _ => None,
        }
    }

    /// Whether an empty variable has given the node its value.
    pub(crate) fn is_blank(&self, id: Id) -> bool {
        self[id].is_empty()
    }

    pub(crate) fn key(&self, id: Id) -> Option<&str> {
        self[id].key.as_deref()
    }

    /// The text of a leaf.
    pub(crate) fn text(&self, id: Id) -> Option<&str> {
        self[id].text()
    }

    /// Overrides a node with an empty variable. The override takes effect only if the setting accepts empty text.
    pub(crate) fn blank(&mut self, id: Id) {
        match self[id].text.is_some() || self.last_child(id).is_some() {
            true => self.node_mut(id).origin = Origin::Blanked,
            false => self.set(id, Some("".into()), Kinds::NONE),
        }
    }

    /// Undoes `blank`.
    pub(crate) fn unblank(&mut self, id: Id) {
        self.node_mut(id).origin = Origin::Sent;
        if self[id].text.is_some() && self.is_unset(id) {
            self.set(id, None, Kinds::NONE);
        }
    }

    /// Whether the node and its descendants hold nothing but empty variables.
    pub(crate) fn is_unset(&self, id: Id) -> bool {
        let is_set = |id| {
            self[id].written_as != Kinds::NONE
                || self[id].text.as_deref().is_some_and(|text| !text.is_empty())
        };
        !self.subtree(id).into_iter().any(is_set)
    }

    /// Replaces a node's content with a value parsed from JSON or TOML.
    fn set_value(&mut self, id: Id, value: &serde_json::Value) {
        use serde_json::Value;
        let (text, written_as) = match value {
            Value::Null => (Some(String::new()), Kinds::NONE),
            Value::Bool(truth) => (Some(truth.to_string()), Kinds::BOOL),
            Value::Number(number) if number.is_f64() => (Some(number.to_string()), Kinds::F64),
            Value::Number(number) => (Some(number.to_string()), Kinds::INTEGER),
            Value::String(text) => (Some(text.clone()), Kinds::TEXT),
            Value::Array(_) => (None, Kinds::LIST),
            Value::Object(_) => (None, Kinds::STRUCT),
        };
        self.set(id, text.map(Cow::Owned), written_as);
        // A list item gets its index as its key, so that a variable can override that item alone.
        let items = value.as_array().into_iter().flatten().enumerate();
        let entries =
            value.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), value));
        for (key, value) in items.map(|(index, item)| (index.to_string(), item)).chain(entries) {
            let child = self.append(id, Some(key.into()));
            self.set_value(child, value);
        }
    }

    /// Parses a leaf's text into the list or the table that its type wants. Returns whether that succeeded.
    pub(super) fn unpack(&mut self, id: Id) -> bool {
        self.unpack_as(id, self[id].is(Kinds::LIST | Kinds::TUPLE))
    }

    fn unpack_as(&mut self, id: Id, wants_list: bool) -> bool {
        let Some(text) = self[id].text().map(|text| text.trim().to_owned()) else { return false };
        let json = serde_json::from_str::<serde_json::Value>(&text).ok();
        // Tell malformed JSON such as `["a",`, which is refused, from a list item such as `[::1]:80`.
        let is_like_json = text.starts_with(['[', '{'])
            && (text.contains(['"', '\'']) || text.ends_with([']', '}']));
        match json.filter(|json| json.is_array() || json.is_object()) {
            Some(json) => self.set_value(id, &json),
            None if is_like_json || !wants_list || text.is_empty() => return false,
            None => {
                self.set(id, None, Kinds::LIST);
                for item in text.split([',', '\n']).map(str::trim).filter(|item| !item.is_empty()) {
                    let child = self.append(id, None);
                    self.set(child, Some(item.to_owned().into()), Kinds::NONE);
                }
            }
        }
        true
    }

    /// The names of the settings below `id` that the type has no field for.
    pub(crate) fn ignored(&self, id: Id) -> Vec<String> {
        let is_ignored = |&id: &Id| id != ROOT && self[id].is(Kinds::IGNORED) && !self.is_unset(id);
        self.subtree(id).into_iter().filter(is_ignored).map(|id| self.name(id, "")).collect()
    }

    /// Every text at or below `id`.
    pub(crate) fn texts(&self, id: Id) -> Vec<&str> {
        self.subtree(id).into_iter().filter_map(|id| self[id].text.as_deref()).collect()
    }
}
