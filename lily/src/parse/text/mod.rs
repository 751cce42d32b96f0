//! Turns text into typed values, for queries, forms and settings alike.
//!
//! The input becomes a [`Tree`] whose leaves are text, and `reader` shows that to serde, parsing each leaf as
//! the type that is asked for. Some things serde tells only by failing, so `inference` tries again with what
//! each failure has taught it.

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

/// Why a tree is no value of the type.
pub(crate) enum Refusal {
    /// A value is missing, or of another type.
    Mismatch(Mismatch),
    /// Values broke the rules of `#[validated]` types.
    Violations(Vec<Violation>),
}

pub(crate) struct Mismatch {
    /// The value at fault, or for one that is missing its parent.
    pub(crate) at: Id,
    pub(crate) field: String,
    /// `None` if it is missing.
    pub(crate) detail: Option<String>,
    /// Whether the detail is a type's own message, which alone can quote the value.
    pub(crate) may_quote: bool,
}

/// Reads the value at `root`.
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
