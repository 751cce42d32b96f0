//! Collects the faults (broken validation rules) of one synchronous parse.
//!
//! `Deserialize` has no argument to carry them, so they are kept in thread-locals. Nor does a type know its position in
//! the input: the parser adds that to each fault as it returns from each enclosing value.

use std::cell::{Cell, RefCell};

thread_local! {
    /// Where the innermost open parse's faults begin in `FAULTS`.
    static START: Cell<Option<usize>> = const { Cell::new(None) };
    /// The length of `FAULTS`, which is cheaper to read from here.
    static COUNT: Cell<usize> = const { Cell::new(0) };
    static FAULTS: RefCell<Vec<Fault>> = const { RefCell::new(Vec::new()) };
}

#[derive(Default)]
pub(crate) struct Fault {
    /// The path from the checked value down to the field.
    pub(crate) field: String,
    pub(crate) message: String,
    /// The memory address of one of the checked value's keys, or of its text, inside the input. It locates the value
    /// inside flattened structs and tagged enums, which serde buffers, so that `trail` lacks the inner levels.
    pub(crate) address: usize,
    /// The marks that the parser passed to `marked` for the enclosing values, innermost first.
    pub(crate) trail: Vec<u32>,
    /// Whether this entry records a deserialization error instead of a broken rule.
    pub(crate) is_failure: bool,
    /// Whether this is the error of a flattened value, which an enclosing `Option` may have turned into `None`.
    pub(crate) may_be_swallowed: bool,
}

/// Runs `parse`, and returns the faults that the `#[validated]` types in it recorded.
#[inline(always)]
pub(crate) fn collect<T>(parse: impl FnOnce() -> T) -> (T, Vec<Fault>) {
    collect_with::<false, T>(parse)
}

/// With `SWALLOWED`, the faults include those that [may be swallowed](Fault::may_be_swallowed).
#[inline(always)]
pub(crate) fn collect_with<const SWALLOWED: bool, T>(parse: impl FnOnce() -> T) -> (T, Vec<Fault>) {
    let mut faults = Vec::new();
    let start = COUNT.get();
    let open = Open::<SWALLOWED> { start, outer: START.replace(Some(start)), faults: &mut faults };
    let parsed = parse();
    drop(open);
    (parsed, faults)
}

/// Returns `value`, and forgets a list that has never allocated, to save the call of its destructor.
#[inline(always)]
pub(crate) fn without_faults<T>(value: T, unallocated: Vec<Fault>) -> T {
    std::mem::forget(unallocated);
    value
}

/// A guard that closes the collector and takes its faults when dropped, so that this also happens after a panic.
struct Open<'a, const SWALLOWED: bool> {
    start: usize,
    outer: Option<usize>,
    faults: &'a mut Vec<Fault>,
}

impl<const SWALLOWED: bool> Drop for Open<'_, SWALLOWED> {
    #[inline(always)]
    fn drop(&mut self) {
        START.set(self.outer);
        if COUNT.get() != self.start {
            *self.faults = split_off(self.start, SWALLOWED);
        }
    }
}

#[cold]
fn split_off(start: usize, keeps_swallowed: bool) -> Vec<Fault> {
    COUNT.set(start);
    let mut faults = FAULTS.with_borrow_mut(|faults| faults.split_off(start));
    faults.retain(|fault| keeps_swallowed || !fault.may_be_swallowed);
    faults
}

#[inline]
pub(super) fn is_open() -> bool {
    START.get().is_some()
}

pub(super) fn count() -> usize {
    COUNT.get() - START.get().unwrap_or_default()
}

pub(super) fn add_violation(field: String, message: String, address: usize) {
    add(Fault { field, message, address, ..Fault::default() });
}

/// Forgets the open parse's faults after the first `kept`, unless checking has stopped at its limit.
pub(super) fn roll_back(kept: usize) {
    if (kept + 1..super::MOST_FAULTS).contains(&count()) {
        split_off(START.get().unwrap_or_default() + kept, false);
    }
}

/// Records an error that may be swallowed. Of consecutive ones only the first is kept, as only the first is reported.
pub(super) fn add_swallowed(message: String) {
    let is_repeated =
        FAULTS.with_borrow(|faults| faults.last().is_some_and(|last| last.may_be_swallowed));
    if count() == 0 || !is_repeated {
        add(Fault { message, is_failure: true, may_be_swallowed: true, ..Fault::default() });
    }
}

/// Parses one object. If that succeeds although a value flattened into the object failed, returns that value's error.
pub(crate) fn fail_on_swallowed_error<T, E: serde::de::Error>(
    parse: impl FnOnce() -> Result<T, E>,
) -> Result<T, E> {
    let before = COUNT.get();
    let parsed = parse()?;
    let swallowed = |faults: &Vec<Fault>| {
        faults[before..]
            .iter()
            .find(|fault| fault.may_be_swallowed)
            .map(|fault| E::custom(&fault.message))
    };
    FAULTS.with_borrow(swallowed).map_or(Ok(parsed), Err)
}

fn add(fault: Fault) {
    FAULTS.with_borrow_mut(|faults| faults.push(fault));
    COUNT.set(COUNT.get() + 1);
}

/// Parses one value, and adds `mark` to the trail of each fault inside it. An error is recorded as a fault too.
#[inline(always)]
pub(crate) fn marked<T, E>(mark: u32, parse: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    let before = COUNT.get();
    let parsed = parse();
    if COUNT.get() != before || parsed.is_err() {
        extend_trails(before, mark, parsed.is_err());
    }
    parsed
}

#[cold]
#[inline(never)]
fn extend_trails(first: usize, mark: u32, has_failed: bool) {
    // Discard swallowed errors that `fail_on_swallowed_error` has not reported: they may belong to a failed untagged variant.
    split_off(first, false).into_iter().for_each(add);
    let is_noted =
        FAULTS.with_borrow(|faults| faults[first..].iter().any(|fault| fault.is_failure));
    if has_failed && !is_noted {
        add(Fault { is_failure: true, ..Fault::default() });
    }
    FAULTS.with_borrow_mut(|faults| {
        faults[first..].iter_mut().for_each(|fault| fault.trail.push(mark));
    });
}

/// Whether checking stopped at `MOST_FAULTS`. The parser's error then only served to stop the parse.
pub(crate) fn is_full(faults: &[Fault]) -> bool {
    faults.len() >= super::MOST_FAULTS
}
