//! Learns from failed attempts what serde does not say beforehand.
//!
//! - Whether a field is text, so that an empty value is one. If the type refuses it, it is left out.
//! - Whether a missing field is a `bool` or a list. It is offered again with no value.
//! - The types inside a flattened struct, or a tagged or untagged enum, which serde buffers before it looks at
//!   them. Each such value is first shown as a probe, and the complaint says what is wanted. So nothing is
//!   guessed from how a text looks.
//!
//! The attempts depend on the number of fields in the type, and not on the size of the input.

use serde::de::Error as _;

use super::failure::{self, Cause, Failure};
use super::spellings::Spellings;
use super::tree::Origin;
use super::{Dialect, Id, Kinds, Tree};

const MOST_ATTEMPTS: usize = 400;
/// A struct with more unknown keys that are read than this has a flattened map, which takes them all alike.
const MOST_FIELDS: usize = 128;

/// How one attempt ended.
pub(super) struct Attempt {
    result: Result<(), Failure>,
    /// Every error, the swallowed ones too.
    causes: Vec<Cause>,
    has_probed: bool,
}

impl Attempt {
    /// One that stopped at the limit on faults has done all that it needs to.
    pub(super) fn end(tree: &Tree<'_>, result: Result<(), Failure>, is_full: bool) -> Self {
        let causes = if tree.has_buffered.take() { failure::take_log() } else { Vec::new() };
        Self {
            result: if is_full { Ok(()) } else { result },
            causes,
            has_probed: tree.has_probed.take(),
        }
    }

    fn count(&self, is_it: impl Fn(&Cause) -> bool) -> usize {
        self.causes.iter().filter(|cause| is_it(cause)).count()
    }
}

/// Tries until nothing more is learned. The last call of `attempt` is the one that counts.
pub(super) fn settle(
    tree: &mut Tree<'_>,
    mut last: Attempt,
    attempt: &mut dyn FnMut(&Tree<'_>) -> Attempt,
) -> Result<(), Failure> {
    let mut inference = Inference {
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
            Err(failure) => inference.repair(failure, &last.causes) || shared.has_changed,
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
            return Ok(());
        } else {
            match inference.find_dropped(&last, &shared.groups)? {
                None => {
                    inference.find_ignored()?;
                    return inference.run()?.result;
                }
                Some(failure) if !inference.repair(&failure, &[]) => return Err(failure),
                Some(_) => inference.tree.is_probing = true,
            }
        }
        last = inference.run()?;
    }
}

struct Inference<'a, 'text> {
    tree: &'a mut Tree<'text>,
    attempt: &'a mut dyn FnMut(&Tree<'_>) -> Attempt,
    attempts: usize,
    last_probed: Option<Id>,
    spellings: Spellings,
}

impl Inference<'_, '_> {
    fn run(&mut self) -> Result<Attempt, Failure> {
        self.attempts += 1;
        if self.attempts > MOST_ATTEMPTS {
            return Err(Failure::custom("has too many different kinds of value"));
        }
        Ok((self.attempt)(self.tree))
    }

    fn learn_from_probes(&mut self, last: &Attempt) -> Result<bool, Failure> {
        let mut has_learned = false;
        let (ids, mut empty) = (self.tree.ids().count() as Id, None);
        let probed = last.causes.iter().filter_map(|cause| match cause {
            Cause::Probed(id, kinds) if last.has_probed && *id < ids => Some((*id, *kinds)),
            _ => None,
        });
        for (id, kinds) in probed {
            let node = &self.tree[id];
            if !node.is(kinds) {
                (has_learned, self.last_probed) = (true, Some(id));
                node.note(kinds);
                self.assume_flattened_map(id, kinds);
            }
            if node.is_empty() && !node.is(Kinds::OPTION | Kinds::NO_OPTION) {
                empty = Some(id);
            }
        }
        if let Some(id) = empty {
            self.classify_empty(id, last)?;
        }
        Ok(has_learned || empty.is_some())
    }

    fn assume_flattened_map(&self, id: Id, kinds: Kinds) {
        let siblings =
            || self.tree.children(self.tree[id].parent).map(|sibling| &self.tree[sibling]);
        if self.attempts > MOST_FIELDS
            && siblings().filter(|node| node.is(kinds)).count() > MOST_FIELDS / 2
        {
            siblings().filter(|node| !node.is(Kinds::VALUES)).for_each(|node| node.note(kinds));
        }
    }

    /// Finds out whether an empty value is for an `Option`, by showing it as `None`.
    fn classify_empty(&mut self, id: Id, last: &Attempt) -> Result<(), Failure> {
        let (wanted, is_refusal) =
            (self.tree[id].wanted.get(), |cause: &Cause| matches!(cause, Cause::NoOption));
        self.tree[id].note(Kinds::OPTION);
        if self.run()?.count(is_refusal) > last.count(is_refusal) {
            let takes_empty = wanted.has(Kinds::TEXT);
            self.tree[id].wanted.set(wanted | Kinds::NO_OPTION);
            self.tree[id].note(if takes_empty { Kinds::NONE } else { Kinds::NOT_EMPTY });
        }
        Ok(())
    }

    /// Changes what is shown where `failure` arose, if anything is left to try.
    fn repair(&mut self, failure: &Failure, swallowed: &[Cause]) -> bool {
        let Some(at) = failure.at() else { return false };
        let (tree, node) = (&*self.tree, &self.tree[at]);
        let is_own_probe = node.is(Kinds::BUFFERED) && !node.is(Kinds::VALUES) && tree.is_probing;
        if is_own_probe || (node.is_empty() && !node.is(Kinds::NOT_EMPTY)) {
            // A type that reads any value may refuse a probe in words of its own.
            node.note(if is_own_probe { Kinds::ANY } else { Kinds::NOT_EMPTY });
            return true;
        }
        // An error inside a buffered value has the place of the outermost one.
        let is_table = |&id: &Id| tree[id].is(Kinds::STRUCT) && !tree[id].is(Kinds::MAP);
        let below = tree.subtree(at).into_iter().skip(1).filter(|&id| tree[id].is(Kinds::BUFFERED));
        let tables: Vec<_> = below.filter(is_table).chain([at]).collect();
        let causes = match failure.cause() {
            Cause::Other(_) => swallowed,
            cause => std::slice::from_ref(cause),
        };
        let mut is_repaired = false;
        for cause in causes {
            if let Cause::Missing(field) = cause
                && !field.is_empty()
            {
                tables.iter().for_each(|&table| is_repaired |= self.tree.add_absent(table, field));
            }
        }
        is_repaired
    }

    /// A flattened `Option` is `None` if its struct fails for any reason, which would lose the keys that were
    /// sent for it. Such a key shows by this: with a probe in its place the attempt still succeeds, and that
    /// failure is gone.
    fn find_dropped(
        &mut self,
        last: &Attempt,
        groups: &[Vec<Id>],
    ) -> Result<Option<Failure>, Failure> {
        let is_real = |cause: &Cause| !matches!(cause, Cause::Probed(..));
        for group in groups.iter().filter(|_| last.count(is_real) > 0) {
            let is_sent =
                |&&id: &&Id| self.tree[id].origin != Origin::Absent && !self.tree[id].is_empty();
            let Some(&id) = group.iter().find(is_sent) else { continue };
            let (node, parent) = (&self.tree[id], self.tree[id].parent);
            if !(node.is(Kinds::BUFFERED)
                && node.is(Kinds::VALUES)
                && self.tree[parent].is(Kinds::STRUCT))
            {
                continue;
            }
            self.tree.probed_alone = Some(id);
            let trial = self.run()?;
            self.tree.probed_alone = None;
            if trial.result.is_ok() && trial.count(is_real) < last.count(is_real) {
                let mut pairs = last.causes.iter().zip(&trial.causes);
                let lost = pairs.find(|(_, other)| !is_real(other)).map(|(cause, _)| cause.clone());
                return Ok(lost.map(|cause| self.pinpoint(Failure::new(cause).inside(parent))));
            }
        }
        Ok(None)
    }

    /// Finds the buffered settings that nothing reads. A type that takes any value accepts a probe without a
    /// word, but not bytes.
    fn find_ignored(&mut self) -> Result<(), Failure> {
        let tree = &*self.tree;
        let unknown: Vec<_> = tree
            .ids()
            .filter(|&id| tree.dialect == Dialect::Settings && tree.is_unclaimed(id))
            .collect();
        for id in unknown.into_iter().take(MOST_FIELDS) {
            let wanted = self.tree[id].wanted.get();
            self.tree[id].note(Kinds::IGNORED);
            if self.run()?.result.is_err() {
                self.tree[id].wanted.set(wanted);
            }
        }
        Ok(())
    }

    /// Moves a failure from the outermost buffered value to the one that it is about.
    fn pinpoint(&self, failure: Failure) -> Failure {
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
