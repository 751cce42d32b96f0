//! Supplies the fields that a struct reports as missing, because a form omits an empty list and an unticked checkbox.
//!
//! Inside a buffered value, serde names the missing field but not its struct. Another struct may have a field of that
//! name with a default, and supplying the field there would replace the default. So trials find the struct that needs
//! it.

use std::collections::BTreeSet;

use super::failure::{Cause, Failure};
use super::inference::{Attempt, Inference};
use super::sharing::Shared;
use super::tree::Origin;
use super::{Dialect, Id, Kinds, Tree};

impl Inference<'_, '_> {
    /// Supplies a field that is missing at or below `at`. Returns whether the tree changed.
    pub(super) fn supply(&mut self, at: Id, field: &str, shared: &Shared) -> Result<bool, Failure> {
        let mut tables = self.tree.tables(at);
        if self.respell(&tables, field) {
            return Ok(true);
        }
        tables.retain(|&table| self.tree.lacks(table, field));
        let is_ambiguous = tables.iter().any(|&table| table != at);
        let needy =
            if is_ambiguous { self.find_table_requiring(tables, field, shared)? } else { None };
        Ok(self.tree.add_absent(needy.unwrap_or(at), field))
    }

    /// Like `supply`, for a field that one variant of an untagged enum reports as missing.
    pub(super) fn supply_variant(
        &mut self,
        at: Id,
        field: &str,
        shared: &Shared,
    ) -> Result<bool, Failure> {
        let mut tables = self.tree.tables(at);
        if self.respell(&tables, field) {
            return Ok(true);
        }
        // Skip tables that are themselves absent, or a recursive enum would get nested absent fields without end.
        let tree = &*self.tree;
        tables.retain(|&table| tree[table].origin != Origin::Absent && tree.lacks(table, field));
        let Some(table) = self.find_table_requiring(tables, field, shared)? else {
            return Ok(false);
        };
        if self.would_drop_a_key(table, field)? {
            return Ok(false);
        }
        self.tree[table].note(Kinds::UNTAGGED);
        Ok(self.tree.add_absent(table, field))
    }

    fn respell(&mut self, tables: &BTreeSet<Id>, field: &str) -> bool {
        tables.iter().filter(|&&table| self.tree.respell_as(table, field)).count() > 0
    }

    /// Finds the table that requires `field`. Adds the field as a probe to all `tables`, then removes it from each type
    /// that reads it in turn, until a removal makes serde report the field as missing.
    fn find_table_requiring(
        &mut self,
        mut tables: BTreeSet<Id>,
        field: &str,
        shared: &Shared,
    ) -> Result<Option<Id>, Failure> {
        if tables.is_empty() {
            return Ok(None);
        }
        let misses = |attempt: &Attempt| {
            attempt.count(|cause| matches!(cause, Cause::Missing(name) if *name == field))
        };
        let (mut with, mut reader) = self.offer(&tables, field, None)?;
        while let Some(table) = reader {
            let alike = shared.variants.iter().find(|variant| variant.contains(&table));
            for other in alike.into_iter().flatten().chain([&table]) {
                tables.remove(other);
            }
            let without;
            (without, reader) = self.offer(&tables, field, None)?;
            if misses(&without) > misses(&with) {
                return Ok(Some(table));
            }
            with = without;
        }
        Ok(None)
    }

    /// Whether supplying `field` would select a variant that ignores a sent key which another variant reads.
    fn would_drop_a_key(&mut self, table: Id, field: &str) -> Result<bool, Failure> {
        let read: Vec<_> =
            self.tree.children(table).filter(|&id| self.tree.is_claimed(id)).collect();
        for key in read {
            // The added field comes last, so a variant that reads `key` fails on that probe before it reaches the
            // field.
            if self.offer(&BTreeSet::from([table]), field, Some(key))?.1.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Runs a trial with `field` added to each table as a probe, and with the node `also` as a probe. Returns the
    /// trial, and the first table that read the field.
    fn offer(
        &mut self,
        tables: &BTreeSet<Id>,
        field: &str,
        also: Option<Id>,
    ) -> Result<(Attempt, Option<Id>), Failure> {
        let mut tree = self.tree.clone();
        tree.is_probing = true;
        let mut offers = BTreeSet::new();
        for &table in tables {
            tree.add_absent(table, field);
            offers.extend(tree.child_like(table, field));
        }
        offers.iter().chain(&also).for_each(|&id| tree[id].wanted.set(Kinds::PROBED));
        let trial = self.run_on(&tree)?;
        let failed_at = trial.result.as_ref().err().and_then(Failure::at);
        let read = trial.probed().map(|(id, _)| id).chain(failed_at).find(|id| offers.contains(id));
        Ok((trial, read.map(|id| tree[id].parent)))
    }
}

impl Tree<'_> {
    /// The tables in which an error attributed to `at` may have arisen. An error inside a buffered value is attributed
    /// to the outermost buffered node, so every buffered struct below `at` is a candidate.
    fn tables(&self, at: Id) -> BTreeSet<Id> {
        let is_table = |&id: &Id| {
            self[id].is(Kinds::BUFFERED) && self[id].is(Kinds::STRUCT) && !self[id].is(Kinds::MAP)
        };
        self.subtree(at).into_iter().filter(is_table).chain([at]).collect()
    }

    fn child_like(&self, table: Id, key: &str) -> Option<Id> {
        let is_it = |&id: &Id| self.key(id).is_some_and(|own| self.dialect.is_same_key(own, key));
        self.child(table, key).or_else(|| self.children(table).find(is_it))
    }

    /// Whether `table` is a table of a form or a query in which `key` is missing or hidden.
    fn lacks(&self, table: Id, key: &str) -> bool {
        self.dialect != Dialect::Settings
            && self[table].text.is_none()
            && self.child_like(table, key).is_none_or(|id| self.is_hidden(id))
    }

    /// Adds a field that was not sent to the table, as `Origin::Absent`. Returns whether the tree changed.
    pub(super) fn add_absent(&mut self, table: Id, key: &str) -> bool {
        if !self.lacks(table, key) {
            return false;
        }
        let id = self.child_like(table, key);
        let id = id.unwrap_or_else(|| self.append(table, Some(key.to_owned().into())));
        let node = self.node_mut(id);
        node.text = None;
        std::mem::replace(&mut node.origin, Origin::Absent) != Origin::Absent
    }

    /// Renames an unread key that matches `key` loosely to exactly `key`, because serde matches buffered keys exactly.
    /// Returns whether there was such a key.
    pub(super) fn respell_as(&mut self, table: Id, key: &str) -> bool {
        let is_unread = |&id: &Id| self.key(id) != Some(key) && !self[id].is(Kinds::VALUES);
        let found = self.child_like(table, key).filter(is_unread);
        found.map(|id| self.rename(id, key.to_owned().into())).is_some()
    }
}
