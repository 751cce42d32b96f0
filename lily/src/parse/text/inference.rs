//! Repeats deserialization, and learns from each failed attempt what serde does not say in advance:
//!
//! - Whether a field accepts empty text. If its type rejects an empty value, the next attempt omits the field.
//! - Whether a missing field is a `bool` or a list. The next attempt supplies the field with no value.
//! - The types inside a flattened struct, or a tagged or untagged enum, whose values serde buffers before it converts
//!   them. Each such value is first replaced by a probe, and the resulting error names the expected type. So no type is
//!   guessed from how a text looks.
//!
//! What is learned about one item of a list applies to all its items, so the number of attempts depends mostly on the
//! number of fields in the type. An input that needs too many attempts is refused. The parent module defines the terms.

use std::collections::BTreeSet;

use serde::de::Error as _;

use super::failure::{self, Cause, Failure};
use super::sharing::Shared;
use super::spellings::Spellings;
use super::tree::Origin;
use super::{Dialect, Id, Kinds, Tree};

const MOST_ATTEMPTS: usize = 400;
/// All attempts together may visit `LEAST_BUDGET` nodes, plus `PASSES` times the size of the input. This budget also
/// bounds how many absent fields are added.
const LEAST_BUDGET: usize = 500_000;
const PASSES: usize = 32;
/// Copying this much text costs about as much as visiting a node.
const BYTES_IN_A_NODE: usize = 256;
/// `find_flattened_map` runs its trial only when a table has at least this many unread keys, and the number of keys
/// read is a multiple of this.
const MANY_KEYS: usize = 8;

/// How one attempt ended.
pub(super) struct Attempt {
    pub(super) result: Result<(), Failure>,
    /// Every error that was created after the attempt first buffered a value, including those that serde swallowed.
    pub(super) causes: Vec<Cause>,
    has_probed: bool,
}

impl Attempt {
    /// Records the outcome, and resets the tree's per-attempt flags. An attempt that stopped at the limit on faults
    /// (`is_full`) counts as a success, because its error only served to stop the parse.
    pub(super) fn end(tree: &Tree<'_>, result: Result<(), Failure>, is_full: bool) -> Self {
        let causes = if tree.has_buffered.take() { failure::take_log() } else { Vec::new() };
        Self {
            result: if is_full { Ok(()) } else { result },
            causes,
            has_probed: tree.has_probed.take(),
        }
    }

    /// The nodes whose probes were rejected, each with the kind that the type expected.
    pub(super) fn probed(&self) -> impl Iterator<Item = (Id, Kinds)> {
        self.causes.iter().filter_map(|cause| match cause {
            Cause::Probed(id, kinds) if self.has_probed => Some((*id, *kinds)),
            _ => None,
        })
    }

    pub(super) fn count(&self, is_it: impl Fn(&Cause) -> bool) -> usize {
        self.causes.iter().filter(|cause| is_it(cause)).count()
    }
}

/// Repeats `attempt` until nothing more is learned. On `Ok`, the last call of `attempt` produced the value to use.
pub(super) fn settle(
    tree: &mut Tree<'_>,
    mut last: Attempt,
    attempt: &mut dyn FnMut(&Tree<'_>) -> Attempt,
) -> Result<(), Failure> {
    let length = |id| tree.key(id).map_or(0, str::len) + tree.text(id).map_or(0, str::len);
    let text_cost = tree.ids().map(length).sum::<usize>() / BYTES_IN_A_NODE;
    let mut inference = Inference {
        budget: LEAST_BUDGET + PASSES * (tree.ids().len() + text_cost),
        text_cost,
        tree,
        attempt,
        attempts: 1,
        last_probed: None,
        spellings: Spellings::default(),
    };
    loop {
        let has_learned = inference.learn_from_probes(&last)?;
        let shared = inference.tree.share();
        let is_repaired = match &last.result {
            _ if has_learned => true,
            Err(failure) => inference.repair(failure, &last.causes, &shared)? || shared.has_changed,
            Ok(()) => false,
        };
        if is_repaired {
            inference.tree.is_probing = true;
            inference.tree.share();
        } else if last.has_probed {
            inference.tree.is_probing = inference.spellings.try_next(inference.tree);
        } else if let Err(failure) = last.result {
            return Err(inference.pinpoint(failure));
        } else if last.causes.is_empty() && inference.tree.dialect != Dialect::Settings {
            return inference.tree.refuse_case_duplicates();
        } else {
            match inference.find_dropped(&last, &shared.groups)? {
                None => {
                    inference.tree.refuse_case_duplicates()?;
                    inference.find_ignored()?;
                    return inference.run()?.result;
                }
                Some(failure) if !inference.repair(&failure, &[], &shared)? => return Err(failure),
                Some(_) => {
                    inference.tree.is_probing = true;
                    inference.tree.share();
                }
            }
        }
        last = inference.run()?;
    }
}

pub(super) struct Inference<'a, 'text> {
    pub(super) tree: &'a mut Tree<'text>,
    attempt: &'a mut dyn FnMut(&Tree<'_>) -> Attempt,
    attempts: usize,
    budget: usize,
    /// The cost of the input's text in each attempt, in the budget's unit of nodes.
    text_cost: usize,
    last_probed: Option<Id>,
    spellings: Spellings,
}

impl Inference<'_, '_> {
    pub(super) fn run(&mut self) -> Result<Attempt, Failure> {
        self.spend(self.tree.ids().len())?;
        Ok((self.attempt)(self.tree))
    }

    /// Runs a trial: an attempt on a modified copy of the tree.
    pub(super) fn run_on(&mut self, copy: &Tree<'_>) -> Result<Attempt, Failure> {
        self.spend(copy.ids().len())?;
        Ok((self.attempt)(copy))
    }

    fn spend(&mut self, nodes: usize) -> Result<(), Failure> {
        self.attempts += 1;
        self.budget = self.budget.saturating_sub(nodes + self.text_cost);
        if self.attempts > MOST_ATTEMPTS || self.budget == 0 {
            return Err(Failure::custom("has too many different kinds of value"));
        }
        Ok(())
    }

    fn learn_from_probes(&mut self, last: &Attempt) -> Result<bool, Failure> {
        let (ids, mut learned, mut empty) = (self.tree.ids(), None, None);
        for (id, kinds) in last.probed().filter(|(id, _)| ids.contains(id)) {
            let node = &self.tree[id];
            if !node.is(kinds) {
                learned = Some(id);
                node.note(kinds);
            }
            if node.is_empty() && !node.is(Kinds::OPTION | Kinds::NO_OPTION) {
                empty = Some(id);
            }
        }
        if let Some(id) = empty {
            self.classify_empty(id, last)?;
        }
        if let Some(id) = learned {
            self.last_probed = learned;
            self.find_flattened_map(id)?;
        }
        Ok(learned.or(empty).is_some())
    }

    /// Detects whether `id` is an entry of a flattened map, by renaming its key: only a map still reads the value. If
    /// so, its unread siblings are marked as entries too, so that they share one type.
    fn find_flattened_map(&mut self, id: Id) -> Result<(), Failure> {
        let tree = &*self.tree;
        let buffered = tree.children(tree[id].parent).filter(|&id| tree[id].is(Kinds::BUFFERED));
        let (unread, read): (Vec<_>, Vec<_>) = buffered.partition(|&id| tree.is_unclaimed(id));
        // Each trial costs an attempt, so a struct with many fields gets one only every `MANY_KEYS` keys.
        if unread.len() < MANY_KEYS || !read.len().is_multiple_of(MANY_KEYS) {
            return Ok(());
        }
        let mut copy = tree.clone();
        copy.rename(id, "\0".into());
        copy[id].note(Kinds::PROBED);
        let probed: BTreeSet<_> = self.run_on(&copy)?.probed().map(|(id, _)| id).collect();
        if probed.contains(&id) && !unread.iter().any(|other| probed.contains(other)) {
            unread.iter().for_each(|&entry| self.tree[entry].note(Kinds::ENTRY));
        }
        Ok(())
    }

    /// Finds out whether an empty value's type is an `Option`, by presenting `None` and seeing whether that is
    /// rejected.
    fn classify_empty(&mut self, id: Id, last: &Attempt) -> Result<(), Failure> {
        let (wanted, is_refusal) =
            (self.tree[id].wanted.get(), |cause: &Cause| matches!(cause, Cause::NoOption));
        self.tree[id].note(Kinds::OPTION);
        // Skip the test where an empty variable overrides the file's value, because `None` would erase that value.
        if self.tree[id].origin == Origin::Blanked
            || self.run()?.count(is_refusal) > last.count(is_refusal)
        {
            let takes_empty = wanted.has(Kinds::TEXT);
            self.tree[id].wanted.set(wanted | Kinds::NO_OPTION);
            self.tree[id].note(if takes_empty { Kinds::NONE } else { Kinds::NOT_EMPTY });
        } else if self.tree.is_unset_variable(id) {
            // Omit the setting, so that it gets its default, which need not be `None`.
            self.tree[id].note(Kinds::NOT_EMPTY);
        }
        Ok(())
    }

    /// Changes how the node at which `failure` arose is presented. Returns `false` if nothing is left to try.
    fn repair(
        &mut self,
        failure: &Failure,
        swallowed: &[Cause],
        shared: &Shared,
    ) -> Result<bool, Failure> {
        let Some(at) = failure.at() else { return Ok(false) };
        let (tree, node) = (&*self.tree, &self.tree[at]);
        let is_own_probe = node.is(Kinds::BUFFERED) && !node.is(Kinds::VALUES) && tree.is_probing;
        if is_own_probe || (node.is_empty() && !node.is(Kinds::NOT_EMPTY)) {
            // A type that accepts any kind of value may reject a probe with a custom error, which names no kind.
            node.note(if is_own_probe { Kinds::ANY } else { Kinds::NOT_EMPTY });
            return Ok(true);
        }
        match failure.cause() {
            Cause::Missing(field) if !field.is_empty() => self.supply(at, field, shared),
            Cause::Other(_) => self.repair_untagged(at, swallowed, shared),
            _ => Ok(false),
        }
    }

    /// Repairs from the `swallowed` errors, because an untagged enum's own error says only that no variant matched.
    fn repair_untagged(
        &mut self,
        at: Id,
        swallowed: &[Cause],
        shared: &Shared,
    ) -> Result<bool, Failure> {
        if self.retry_as_text(at, swallowed)? {
            return Ok(true);
        }
        let mut tried = BTreeSet::new();
        for cause in swallowed {
            if let Cause::Missing(field) = cause
                && tried.insert(field)
                && self.supply_variant(at, field, shared)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A value that could be a number or text is presented as a number first. If a type that wants text rejected such a
    /// value, this marks it as text for later attempts. Returns whether a value was marked.
    fn retry_as_text(&mut self, at: Id, swallowed: &[Cause]) -> Result<bool, Failure> {
        let Some(last) = swallowed.iter().rposition(|cause| cause.in_place_of_text().is_some())
        else {
            return Ok(false);
        };
        let text = swallowed[last].in_place_of_text();
        for id in self.tree.subtree(at) {
            let node = &self.tree[id];
            if node.text() != text || !node.is(Kinds::TEXT) || node.written_as == Kinds::TEXT {
                continue;
            }
            // Another node may have the same text and be correct as a number. A probe shows which node was rejected.
            let is_refused = id == at || {
                let copy = self.tree.clone();
                copy[id].note(Kinds::PROBED);
                let trial = self.run_on(&copy)?;
                let is_it =
                    |cause: &Cause| matches!(cause, Cause::Probed(probed, _) if *probed == id);
                trial.causes.get(last).is_some_and(is_it)
            };
            if is_refused {
                self.tree.node_mut(id).written_as = Kinds::TEXT;
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// An error inside a buffered value is attributed to the outermost buffered node. This moves it to the node that
    /// caused it, if that can be found.
    pub(super) fn pinpoint(&self, failure: Failure) -> Failure {
        let (tree, Some(at)) = (&*self.tree, failure.at()) else { return failure };
        let is_read = |&id: &Id| tree[id].is(Kinds::BUFFERED) && tree[id].is(Kinds::VALUES);
        let mut read = tree.subtree(at).into_iter().filter(is_read);
        let culprit = match failure.cause() {
            Cause::Missing(field) => {
                let is_it =
                    |&id: &Id| tree[id].origin == Origin::Absent && tree.key(id) == Some(field);
                read.find(is_it).map(|absent| tree[absent].parent)
            }
            Cause::Expected { found: Some(found), .. } => {
                read.find(|&id| tree[id].text().is_some_and(|text| text.trim() == found))
            }
            Cause::Other(_) => read.find(|&id| Some(id) == self.last_probed),
            _ => None,
        };
        culprit.into_iter().fold(failure, Failure::moved_to)
    }
}
