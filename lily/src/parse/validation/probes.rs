//! Compile-time tests by which generated code finds out whether a concrete type has rules, and how to measure its
//! length. An inherent item of `Probe<T>` applies if `T` meets its bound, and a fallback trait applies otherwise.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use garde::Validate;
use garde::rules::length::{chars, simple};

use crate::support::probe::Probe;

/// A `#[validated]` type, or a container of such types. Deserializing it runs all of its rules.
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
    /// Deserializing a `T` runs its rules.
    pub const IS_CHECKED_BY_PARSER: bool = true;
}

/// The fallback of [`Probe`] for a type that is not `CheckedByParser`.
pub trait NotCheckedByParser {
    /// The type's rules, if it has any, must be run after the parse.
    const IS_CHECKED_BY_PARSER: bool = false;
}

impl<T> NotCheckedByParser for Probe<T> {}

// The bound omits `Context: Default` on purpose. The caller requires it, so that a type whose context has no default
// fails to compile instead of being silently skipped.
impl<T: Validate> Probe<T> {
    /// Returns the value, because its type has rules.
    pub fn with_rules(value: &T) -> Option<&T> {
        Some(value)
    }
}

/// The fallback of [`Probe`] for a type with no rules.
pub trait NotValidated<T> {
    /// Nothing to check.
    fn with_rules(_: &T) -> Option<&()> {
        None
    }
}

impl<T> NotValidated<T> for Probe<T> {}

/// Wraps a value whose `length` rule names no unit. garde would count text in bytes, but users and JSON Schema count
/// characters. Method lookup tries [`InChars`] before `InItems`, because it needs one reference fewer.
pub struct Length<'a, T>(pub &'a T);

/// Measures text, in characters.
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

/// Measures any value that is not text.
pub trait InItems<T> {
    /// The unwrapped value. The caller requires `HasLength` of it.
    fn measured(&self) -> &T;
}

impl<T> InItems<T> for &Length<'_, T> {
    fn measured(&self) -> &T {
        self.0
    }
}

/// A type that a `length` rule can be applied to.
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
