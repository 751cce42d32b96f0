//! Passes what was learned about one node on to all others of the same type, so that a list of a thousand
//! items takes no more attempts than one item does.

use std::collections::{BTreeMap, BTreeSet};

use super::tree::Origin;
use super::{Dialect, Id, Kinds, ROOT, Tree};

/// What one pass has found.
#[derive(Default)]
pub(super) struct Shared {
    pub(super) has_changed: bool,
    /// The nodes that were read, in groups that have one type.
    pub(super) groups: Vec<Vec<Id>>,
}

impl Tree<'_> {
    pub(super) fn share(&mut self) -> Shared {
        let (mut shared, mut waiting) = (Shared::default(), vec![vec![ROOT]]);
        while let Some(group) = waiting.pop() {
            let wanted = group.iter().fold(Kinds::NONE, |all, &id| all | self[id].wanted.get());
            for &id in &group {
                shared.has_changed |= self[id].wanted.replace(wanted) != wanted;
                shared.has_changed |= self.reshape(id);
            }
            // Reading settings begins at a table, of whose parents nothing is asked.
            if wanted.has(Kinds::VALUES) || self.dialect == Dialect::Settings {
                for variant in self.by_variant(&group) {
                    shared.has_changed |= self.share_absent(&variant);
                    waiting.extend(self.children_by_type(&variant, wanted));
                }
                shared.groups.push(group);
            }
        }
        shared
    }

    /// Gives a leaf the children that its type wants. Tells whether it did.
    fn reshape(&mut self, id: Id) -> bool {
        let node = &self[id];
        let is_list = node.is(Kinds::LIST | Kinds::TUPLE);
        let is_shown_as_leaf = node.is(Kinds::BUFFERED) && self.fitted(id).is_some();
        // An item is not made a list in turn, or a recursive type would never stop asking for that.
        if node.text().is_none_or(str::is_empty) || node.key.is_none() || is_shown_as_leaf {
            return false;
        }
        match self.dialect {
            Dialect::Settings => {
                (is_list || node.is(Kinds::MAP | Kinds::STRUCT)) && self.unpack(id)
            }
            Dialect::Form { .. } if is_list => {
                self.nest(id);
                true
            }
            Dialect::Form { .. } => false,
        }
    }

    /// The variants of a tagged enum are types of their own.
    fn by_variant(&self, group: &[Id]) -> Vec<Vec<Id>> {
        let mut children = group.iter().flat_map(|&id| self.children(id));
        let tag = children.find(|&child| self[child].is(Kinds::TAG)).and_then(|tag| self.key(tag));
        let is_table = !self[group[0]].is(Kinds::LIST | Kinds::MAP);
        let mut variants = BTreeMap::<_, Vec<_>>::new();
        for &id in group {
            let name = tag.filter(|_| is_table).and_then(|tag| self.single(self.child(id, tag)?));
            variants.entry(name).or_default().push(id);
        }
        variants.into_values().collect()
    }

    fn share_absent(&mut self, group: &[Id]) -> bool {
        let children = group.iter().flat_map(|&id| self.children(id));
        let absent = children.filter(|&child| self[child].origin == Origin::Absent);
        let keys: BTreeSet<_> =
            absent.filter_map(|child| self.key(child).map(str::to_owned)).collect();
        let mut has_changed = false;
        for (&id, key) in group.iter().flat_map(|id| keys.iter().map(move |key| (id, key))) {
            has_changed |= self.add_absent(id, key);
        }
        has_changed
    }

    /// Offers the table a field that it was not sent. Tells whether that is new.
    pub(super) fn add_absent(&mut self, table: Id, key: &str) -> bool {
        if self[table].text.is_some() {
            return false;
        }
        // serde matches the keys of what it buffers only letter for letter.
        if let Some(id) = self.spelled_otherwise(table, key) {
            self.rename(id, key.to_owned().into());
            return true;
        }
        if self.dialect == Dialect::Settings {
            return false;
        }
        let is_it = |&child: &Id| self.key(child).is_some_and(|own| own.eq_ignore_ascii_case(key));
        let found = self.children(table).find(is_it);
        let id = match found {
            None => self.append(table, Some(key.to_owned().into())),
            Some(id) if self[id].origin != Origin::Absent && self.is_hidden(id) => id,
            Some(_) => return false,
        };
        let node = self.node_mut(id);
        (node.text, node.origin) = (None, Origin::Absent);
        true
    }

    fn spelled_otherwise(&self, table: Id, key: &str) -> Option<Id> {
        let is_it = |own: &str| own != key && self.dialect.is_same_key(own, key);
        let found = self.children(table).find(|&child| self.key(child).is_some_and(is_it));
        found.filter(|&id| !self[id].is(Kinds::VALUES) && self.child(table, key).is_none())
    }

    fn children_by_type(&self, group: &[Id], wanted: Kinds) -> Vec<Vec<Id>> {
        let mut types = BTreeMap::<_, Vec<_>>::new();
        for &id in group {
            for (position, child) in self.children(id).enumerate() {
                let is_collection = wanted.has(Kinds::LIST | Kinds::MAP);
                let field = (!is_collection).then(|| self.key(child).ok_or(position));
                types.entry(field).or_default().push(child);
            }
        }
        types.into_values().collect()
    }
}
