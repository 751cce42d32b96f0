//! What generated code asks about a concrete type's rules.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use garde::Validate;
use garde::rules::length::{chars, simple};

use crate::support::probe::Probe;

/// A `#[validated]` type, or a container of them. Parsing one has run all of its rules.
pub trait CheckedByParser {}

macro_rules! containers {
    ($([$($generics:tt)*] $container:ty,)*) => {$(
        impl<T: CheckedByParser, $($generics)*> CheckedByParser for $container {}
    )*};
}

containers! {
    [] Option<T>, [] Box<T>, [] Arc<T>, [] Vec<T>, [] VecDeque<T>, [] BTreeSet<T>, [S] HashSet<T, S>,
    [K] BTreeMap<K, T>, [K, S] HashMap<K, T, S>, [const N: usize] [T; N],
}

impl<T: CheckedByParser> Probe<T> {
    /// Parsing it has run its rules.
    pub const IS_CHECKED_BY_PARSER: bool = true;
}

/// The answer of a [`Probe`] for any other type.
pub trait NotCheckedByParser {
    /// Its rules, if it has any, are still to run.
    const IS_CHECKED_BY_PARSER: bool = false;
}

impl<T> NotCheckedByParser for Probe<T> {}

// This only finds the value. Its caller asks for the context, so that a type which lacks one fails to
// compile, and is not skipped.
impl<T: Validate> Probe<T> {
    /// The value, which has rules of its own.
    pub fn with_rules(value: &T) -> Option<&T> {
        Some(value)
    }
}

/// The answer of a [`Probe`] for a type with no rules.
pub trait NotValidated<T> {
    /// Nothing to check.
    fn with_rules(_: &T) -> Option<&()> {
        None
    }
}

impl<T> NotValidated<T> for Probe<T> {}

/// A value under a `length` rule that names no unit. garde would count text in bytes, where users and JSON
/// Schema count characters. Method lookup tries [`InChars`] first, since that needs one reference fewer.
pub struct Length<'a, T>(pub &'a T);

/// The length of text.
pub trait InChars {
    /// The value, to be counted in characters.
    fn measured(&self) -> &Self {
        self
    }
}

impl<T: chars::Chars> InChars for Length<'_, T> {}

impl<T: chars::Chars> simple::Simple for Length<'_, T> {
    fn validate_length(&self, min: usize, max: usize) -> garde::Result {
        chars::apply(self.0, (min, max))
    }
}

/// The length of anything else.
pub trait InItems<T> {
    /// The value, which is yet to show that it has a length.
    fn measured(&self) -> &T;
}

impl<T> InItems<T> for &Length<'_, T> {
    fn measured(&self) -> &T {
        self.0
    }
}

/// What a `length` rule can be put on.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no length",
    label = "`length` is for text and collections",
    note = "for a number write `range(min = .., max = ..)`; for a type of your own implement garde's `HasSimpleLength`"
)]
pub trait HasLength {
    #[doc(hidden)]
    fn check_length(&self, bounds: (usize, usize)) -> garde::Result;
}

#[diagnostic::do_not_recommend]
impl<T: simple::Simple> HasLength for T {
    #[inline]
    fn check_length(&self, bounds: (usize, usize)) -> garde::Result {
        simple::apply(self, bounds)
    }
}
