//! Passes what was learned about one node on to all others of the same type, so that a list of a thousand
//! items takes no more attempts than one item does.

use std::collections::{BTreeMap, BTreeSet};

use super::tree::Origin;
use super::{Dialect, Id, Kinds, ROOT, Tree};

/// The result of one pass of `Tree::share`.
#[derive(Default)]
pub(super) struct Shared {
    pub(super) has_changed: bool,
    /// The nodes that were read, grouped by type.
    pub(super) groups: Vec<Vec<Id>>,
    /// The same groups, each split by enum variant.
    pub(super) variants: Vec<Vec<Id>>,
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
            // Settings can be read from a nested table, whose ancestors have no kinds, so always descend.
            if wanted.has(Kinds::VALUES) || self.dialect == Dialect::Settings {
                for variant in self.by_variant(&group) {
                    shared.has_changed |= self.share_absent(&variant);
                    waiting.extend(self.children_by_type(&variant, wanted));
                    shared.variants.push(variant);
                }
                shared.groups.push(group);
            }
        }
        shared
    }

    /// Expands a leaf into the list or the table that its type wants. Returns whether it did.
    fn reshape(&mut self, id: Id) -> bool {
        let node = &self[id];
        let is_list = node.is(Kinds::LIST | Kinds::TUPLE);
        let is_shown_as_leaf = node.is(Kinds::BUFFERED) && self.fitted(id).is_some();
        // An item with no key is never expanded, or a recursive type would nest lists without end.
        if node.text().is_none_or(str::is_empty) || node.key.is_none() || is_shown_as_leaf {
            return false;
        }
        match self.dialect {
            Dialect::Settings => {
                let is_variant = node.is(Kinds::ENUM)
                    && node.text().is_some_and(|text| text.trim_start().starts_with('{'));
                (is_list || is_variant || node.is(Kinds::MAP | Kinds::STRUCT)) && self.unpack(id)
            }
            Dialect::Form { .. } if is_list => {
                self.nest(id);
                true
            }
            Dialect::Form { .. } => false,
        }
    }

    /// Splits a group by enum variant, because each variant has its own field types.
    fn by_variant(&self, group: &[Id]) -> Vec<Vec<Id>> {
        let first = &self[group[0]];
        if group.len() == 1 || first.is(Kinds::LIST | Kinds::MAP) {
            return vec![group.to_vec()];
        }
        let tags = self.tags(group);
        let mut variants = BTreeMap::<_, Vec<_>>::new();
        for &id in group {
            let names: Vec<_> = tags.iter().map(|tag| self.single(self.child(id, tag)?)).collect();
            let is_telling =
                |&child: &Id| first.is(Kinds::UNTAGGED) && self[child].origin != Origin::Absent;
            let keys: BTreeSet<_> =
                self.children(id).filter(is_telling).map(|child| self.key(child)).collect();
            variants.entry((names, keys)).or_default().push(id);
        }
        variants.into_values().collect()
    }

    /// The keys whose values name the variants of the group's tables. serde reads an adjacent tag like a plain enum, so
    /// if there is no definite tag, the first enum field is used.
    fn tags(&self, group: &[Id]) -> BTreeSet<&str> {
        let children = group.iter().flat_map(|&id| self.children(id));
        let mut all = children.filter(|&child| self[child].is(Kinds::TAG));
        let sure = all.clone().filter(|&tag| !self[tag].is(Kinds::ENUM));
        let mut tags: BTreeSet<_> = sure.filter_map(|tag| self.key(tag)).collect();
        if tags.is_empty() {
            tags.extend(all.next().and_then(|tag| self.key(tag)));
        }
        tags
    }

    fn share_absent(&mut self, group: &[Id]) -> bool {
        let children = group.iter().flat_map(|&id| self.children(id));
        let absent = children.filter(|&child| self[child].origin == Origin::Absent);
        let keys: BTreeSet<_> =
            absent.filter_map(|child| self.key(child).map(str::to_owned)).collect();
        let mut has_changed = false;
        for (&id, key) in group.iter().flat_map(|id| keys.iter().map(move |key| (id, key))) {
            has_changed |= self.respell_as(id, key) || self.add_absent(id, key);
        }
        has_changed
    }

    fn children_by_type(&self, group: &[Id], wanted: Kinds) -> Vec<Vec<Id>> {
        let mut types = BTreeMap::<_, Vec<_>>::new();
        for &id in group {
            for (position, child) in self.children(id).enumerate() {
                let is_item = wanted.has(Kinds::LIST | Kinds::MAP) || self[child].is(Kinds::ENTRY);
                let field = (!is_item).then(|| self.key(child).ok_or(position));
                types.entry(field).or_default().push(child);
            }
        }
        types.into_values().collect()
    }
}
