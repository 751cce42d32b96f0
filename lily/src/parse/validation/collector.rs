//! Gathers the faults of one synchronous parse.
//!
//! `Deserialize` has no argument for them, so they wait in the thread. A type does not know where in the
//! input it stands either: the parser adds that to each fault on its way back out of the value.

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
    /// The address of one of the checked value's keys, or of its text, inside the input. serde buffers
    /// flattened structs and tagged enums, so that inside those the `trail` ends too early.
    pub(crate) address: usize,
    /// The parser's own marks for the values around it, innermost first.
    pub(crate) trail: Vec<u32>,
    /// It stands for the parser's error, and for no rule.
    pub(crate) is_failure: bool,
    /// It is the failure of a flattened value, which an `Option` around that may have turned into `None`.
    pub(crate) may_be_swallowed: bool,
}

/// Runs `parse`, in which `#[validated]` types check themselves.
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

/// Gives `value`, and spares the call of a destructor for a list that has never allocated.
#[inline(always)]
pub(crate) fn without_faults<T>(value: T, unallocated: Vec<Fault>) -> T {
    std::mem::forget(unallocated);
    value
}

/// Closes the collector and takes its faults, also after a panic.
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

/// One in a row is enough, since only the first is reported.
pub(super) fn add_swallowed(message: String) {
    let is_repeated =
        FAULTS.with_borrow(|faults| faults.last().is_some_and(|last| last.may_be_swallowed));
    if count() == 0 || !is_repeated {
        add(Fault { message, is_failure: true, may_be_swallowed: true, ..Fault::default() });
    }
}

/// Parses one object. If that succeeds though a value flattened into it has failed, it fails with that error.
pub(crate) fn unswallowed<T, E: serde::de::Error>(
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

/// Parses one value, and adds `mark` to the trail of each fault inside it, and of its error.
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
    // What `unswallowed` has not reported by now may belong to an untagged variant that was given up.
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

/// Whether checking stopped at its limit, so that the parser's own error means nothing.
pub(crate) fn is_full(faults: &[Fault]) -> bool {
    faults.len() >= super::MOST_FAULTS
}
