//! Finds the keys that a successful attempt has silently ignored.

use std::collections::BTreeSet;

use serde::de::Error as _;

use super::failure::{Cause, Failure};
use super::inference::{Attempt, Inference};
use super::{Dialect, Id, Kinds, Tree};

/// The most keys that `find_ignored` tests. Each costs an attempt, and the result is only used for a warning.
const MOST_IGNORED: usize = 128;

fn is_real(cause: &Cause) -> bool {
    !matches!(cause, Cause::Probed(..))
}

impl Inference<'_, '_> {
    /// Finds an error that a flattened `Option` has swallowed. Such an `Option` becomes `None` if its struct fails for
    /// any reason, which would silently lose the keys sent for it. A key is lost in this way if, with a probe in its
    /// place, the attempt still succeeds and the swallowed error disappears.
    pub(super) fn find_dropped(
        &mut self,
        last: &Attempt,
        groups: &[Vec<Id>],
    ) -> Result<Option<Failure>, Failure> {
        for group in groups.iter().filter(|_| last.count(is_real) > 0) {
            let tree = &*self.tree;
            let is_field =
                |&id: &Id| tree.is_claimed(id) && tree[tree[id].parent].is(Kinds::STRUCT);
            let fields: Vec<_> = group.iter().copied().filter(is_field).collect();
            if let Some((id, trial)) = self.first_dropped(&fields, last)? {
                let mut pairs = last.causes.iter().zip(&trial.causes);
                let lost = pairs.find(|(_, other)| !is_real(other)).map(|(cause, _)| cause.clone());
                let table = self.tree[id].parent;
                return Ok(lost.map(|cause| self.pinpoint(Failure::new(cause).inside(table))));
            }
        }
        Ok(None)
    }

    /// Finds the first lost key by bisection, because `fields` has one node for each item of a list.
    fn first_dropped(
        &mut self,
        fields: &[Id],
        last: &Attempt,
    ) -> Result<Option<(Id, Attempt)>, Failure> {
        if fields.is_empty() {
            return Ok(None);
        }
        let tree = self.tree.clone();
        fields.iter().for_each(|&id| tree[id].note(Kinds::PROBED));
        let trial = self.run_on(&tree)?;
        drop(tree);
        if trial.result.is_err() || trial.count(is_real) >= last.count(is_real) {
            return Ok(None);
        } else if let [only] = fields {
            return Ok(Some((*only, trial)));
        }
        let (front, back) = fields.split_at(fields.len() / 2);
        match self.first_dropped(front, last)? {
            None => self.first_dropped(back, last),
            found => Ok(found),
        }
    }

    /// Marks the buffered settings that no field reads as `IGNORED`. Each candidate is presented as bytes, because a
    /// type that accepts any value also accepts a probe, but rejects bytes.
    pub(super) fn find_ignored(&mut self) -> Result<(), Failure> {
        let tree = &*self.tree;
        let unknown: Vec<_> = tree
            .ids()
            .filter(|&id| tree.dialect == Dialect::Settings && tree.is_unclaimed(id))
            .collect();
        for id in unknown.into_iter().take(MOST_IGNORED) {
            let wanted = self.tree[id].wanted.get();
            self.tree[id].note(Kinds::IGNORED);
            if self.run()?.result.is_err() {
                self.tree[id].wanted.set(wanted);
            }
        }
        Ok(())
    }
}

impl Tree<'_> {
    /// Refuses an unclaimed buffered key that differs only in letter case from a sibling that was read. Without
    /// buffering, serde already refuses the pair as a duplicate field.
    pub(super) fn refuse_case_duplicates(&self) -> Result<(), Failure> {
        if self.dialect == Dialect::Settings || !self.ids().any(|id| self.is_unclaimed(id)) {
            return Ok(());
        }
        let place = |id: Id| (self[id].parent, self.key(id).map(str::to_ascii_lowercase));
        let read = self.ids().filter(|&id| self[id].is(Kinds::VALUES | Kinds::OPTION));
        let read: BTreeSet<_> = read.map(place).collect();
        match self.ids().find(|&id| self.is_unclaimed(id) && read.contains(&place(id))) {
            Some(twin) => Err(Failure::custom("is also sent in another letter case").inside(twin)),
            None => Ok(()),
        }
    }
}
