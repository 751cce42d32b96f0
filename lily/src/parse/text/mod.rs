//! Turns text into typed values, for queries, forms and settings alike.
//!
//! `urlencoded` (queries and forms) or `layers` (settings) builds a [`Tree`] whose leaves are text. `reader` is a serde
//! `Deserializer` over that tree, and parses each leaf as the type that serde asks for. For a plain type with valid
//! input, that is usually all. But serde reveals some facts about a type only by failing. So `inference` reads the
//! errors, records what they reveal on the tree's nodes, and deserializes again until nothing new is learned. `shapes`
//! decides how a node is presented, `sharing` copies what was learned to other nodes of the same type, `absent`
//! supplies missing fields, `spellings` tries other spellings of keys, and `dropped` finds keys that were silently
//! lost.
//!
//! Terms:
//!
//! - *Table*: a node whose children have keys. It becomes a struct or a map.
//! - *Variable*: an environment variable that gives a setting.
//! - *Attempt*: one run of the target type's `Deserialize` over the tree. A *trial* is an attempt on a modified copy of
//!   the tree, made only to learn something.
//! - *Buffered*: read through `deserialize_any`, which does not say what type is wanted. serde reads the contents of
//!   flattened structs, and of tagged and untagged enums, in this way, and converts them later.
//! - *Probe*: a `char` that encodes a node's id, presented in place of a buffered value. Nearly every type rejects it,
//!   and the error then identifies both the node and the expected type.
//! - *Kinds*: the flags on a node that record which types were asked of it, and what else was learned.
//! - *Unclaimed*: a buffered key of a struct that no field has asked for.
//! - *Swallowed*: an error that serde discards, as an untagged enum and a flattened `Option` do.
//! - *Fault*: a broken validation rule, as recorded by `validation::collector`.

mod absent;
mod dropped;
mod failure;
mod inference;
mod kinds;
mod layers;
mod reader;
mod scalar;
mod shapes;
mod sharing;
mod spellings;
mod tree;
pub(crate) mod urlencoded;

use serde::de::DeserializeOwned;

use self::failure::Cause;
use self::inference::Attempt;
pub(crate) use self::kinds::Kinds;
pub(crate) use self::layers::is_same_key;
use self::reader::Reader;
pub(crate) use self::scalar::parse_duration;
use self::tree::Dialect;
pub(crate) use self::tree::{Id, ROOT, Tree};
use crate::parse::validation::collector::{self, Fault};
use crate::parse::validation::{Violation, respell};

/// Why a tree could not be deserialized into the target type.
pub(crate) enum Refusal {
    /// A value is missing, or has the wrong type.
    Mismatch(Mismatch),
    /// Values broke the rules of `#[validated]` types.
    Violations(Vec<Violation>),
}

pub(crate) struct Mismatch {
    /// The wrong value's node or, if the value is missing, its parent.
    pub(crate) at: Id,
    pub(crate) field: String,
    /// What is wrong with the value. `None` if the value is missing.
    pub(crate) detail: Option<String>,
    /// Whether `detail` is a type's custom error message. Only such a message can quote the input value.
    pub(crate) may_quote: bool,
}

/// Deserializes the subtree at `root`, and runs the rules of the `#[validated]` types in it.
#[inline(always)]
pub(crate) fn read<T: DeserializeOwned>(tree: &mut Tree<'_>, root: Id) -> Result<T, Refusal> {
    let (result, faults) = attempt(tree, root);
    match result {
        Ok(value) if faults.capacity() == 0 && !tree.has_buffered.get() => {
            Ok(collector::without_faults(value, faults))
        }
        result => read_again(tree, root, result, faults),
    }
}

#[inline]
fn attempt<T: DeserializeOwned>(
    tree: &Tree<'_>,
    root: Id,
) -> (Result<T, failure::Failure>, Vec<Fault>) {
    collector::collect(|| Reader::read_root(tree, root, T::deserialize))
}

/// The slow path of `read`, for a first attempt that failed, recorded faults or buffered a value.
#[inline(never)]
fn read_again<T: DeserializeOwned>(
    tree: &mut Tree<'_>,
    root: Id,
    first: Result<T, failure::Failure>,
    mut faults: Vec<Fault>,
) -> Result<T, Refusal> {
    let mut value = None;
    let first = first.map(|read| value = Some(read));
    let first = Attempt::end(tree, first, collector::is_full(&faults));
    let settled = inference::settle(tree, first, &mut |tree| {
        let result;
        (result, faults) = attempt(tree, root);
        Attempt::end(tree, result.map(|read| value = Some(read)), collector::is_full(&faults))
    });
    faults.retain(|fault| !fault.is_failure);
    match (settled, value) {
        (Ok(()), Some(value)) if faults.is_empty() => Ok(value),
        (Err(failure), _) => Err(Refusal::Mismatch(mismatch(tree, root, failure))),
        _ => Err(Refusal::Violations(violations(tree, root, faults))),
    }
}

fn mismatch(tree: &Tree<'_>, root: Id, failure: failure::Failure) -> Mismatch {
    let at = failure.at().unwrap_or(root);
    let may_quote = matches!(failure.cause(), Cause::Other(_));
    let (below, detail) = match failure.into_cause() {
        Cause::Missing(field) => (field, None),
        cause => ("", Some(cause.to_string())),
    };
    Mismatch { at, field: tree.name(at, below), detail, may_quote }
}

fn violations(tree: &Tree<'_>, root: Id, faults: Vec<Fault>) -> Vec<Violation> {
    let addresses = tree.addresses();
    let place = |fault: &Fault| addresses.get(&fault.address).or(fault.trail.first()).copied();
    let named =
        |fault: Fault| (tree.name(place(&fault).unwrap_or(root), &fault.field), fault.message);
    let mut violations: Vec<_> = faults.into_iter().map(named).collect();
    respell(&mut violations, |each| tree.keys().for_each(each));
    violations
}
