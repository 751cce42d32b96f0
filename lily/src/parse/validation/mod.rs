//! Runs garde's rules on a request's data. A type declares its rules in one of two ways.
//!
//! A `#[validated]` type checks itself inside its `Deserialize`, and records its faults (broken rules) with the
//! collector that the parser has opened. A type that derives garde's `Validate` is checked after the parse.

mod buffered;
pub(crate) mod collector;
mod limit;
mod probes;
mod spelling;
mod spy;

use garde::{Path, Report, Validate};
use serde::de::{Deserialize, Deserializer, Error as _};

pub use self::buffered::{Gap, choose_variant, finite, flattened};
pub use self::probes::{
    CheckedByParser, HasLength, InChars, InItems, Length, NotCheckedByParser, NotValidated,
};
pub(crate) use self::spelling::respell;
pub use self::spy::{Seen, Spy};
use crate::error::{Error, Result};
use crate::support::syntax::shorten;

/// Checking stops after this many faults. A long list of invalid items would otherwise cost many times its own size.
pub(crate) const MOST_FAULTS: usize = 1000;

/// One broken rule: the field at fault, and what is wrong with it.
pub(crate) type Violation = (String, String);

/// Checks a value's validation rules, as Lily does for an action's arguments.
///
/// It descends into the fields of a `#[validated]` type only as long as their types have rules. To reach rules that are
/// nested inside other types too, parse with [`parse_validated`].
///
/// # Errors
///
/// Fails with a 422 if the value breaks a rule. The error lists each invalid field, up to 1,000 faults.
pub fn validate<T: Validate<Context: Default>>(value: &T) -> Result<()> {
    refuse_any(violations(value))
}

/// Runs a parser of your own, and with it the rules of every `#[validated]` type that it deserializes.
///
/// ```
/// use lily::prelude::*;
///
/// #[validated]
/// #[derive(Debug, serde::Deserialize)]
/// struct Line {
///     #[garde(range(min = 1))]
///     quantity: u32,
/// }
///
/// let parse = || Ok(serde_json::from_str::<Vec<Line>>(r#"[{"quantity":0}]"#)?);
/// assert_eq!(lily::parse_validated(parse).unwrap_err().status(), 422);
/// ```
///
/// # Errors
///
/// Fails with a 422 that lists the invalid fields if a deserialized value breaks a rule, even if `parse` also failed.
/// Otherwise returns the error of `parse` unchanged.
pub fn parse_validated<T>(parse: impl FnOnce() -> Result<T>) -> Result<T> {
    let (parsed, faults) = collector::collect(parse);
    if !faults.is_empty() {
        refuse_any(faults.into_iter().map(|fault| (fault.field, fault.message)).collect())?;
    }
    parsed
}

#[inline]
pub(crate) fn violations<T: Validate<Context: Default>>(value: &T) -> Vec<Violation> {
    listed(|report| value.validate_into(&T::Context::default(), &mut Path::empty, report))
}

#[inline]
fn listed(check: impl FnOnce(&mut Report)) -> Vec<Violation> {
    let mut report = Report::new();
    limit::stop_after(MOST_FAULTS, || check(&mut report));
    let faults = report.iter().take(MOST_FAULTS);
    faults.map(|(path, fault)| (shorten(&path.to_string()), fault.message().to_owned())).collect()
}

/// The 422 that lists `violations`, if there are any.
#[inline]
pub(crate) fn refuse_any(violations: Vec<Violation>) -> Result<()> {
    if violations.is_empty() { Ok(()) } else { Err(refusal(violations)) }
}

#[cold]
pub(crate) fn refusal(mut violations: Vec<Violation>) -> Error {
    let refusal = Error::unprocessable(match violations.len() {
        MOST_FAULTS.. => {
            format!("The request has {MOST_FAULTS} faults or more. These are the first.")
        }
        _ => "The request is not valid.".to_owned(),
    });
    violations.truncate(MOST_FAULTS);
    // Remove duplicates: a `#[validated]` type inside a type that derives `Validate` is checked twice.
    let mut seen = std::collections::HashSet::new();
    let distinct = violations.iter().filter(|violation| seen.insert(*violation));
    distinct.fold(refusal, |refusal, (field, message)| {
        refusal.with_field(shorten(field), shorten(message))
    })
}

/// What `#[validated]` implements.
pub trait Rules: Validate<Context: Default> {
    /// The keys that `Spy` watches for, each with its field's name: aliases, and the keys of fields with a default.
    const KEYS: &[(&str, &str)];

    /// Runs the rules. `seen` is `Some` directly after a parse. Nested `#[validated]` values that were parsed have then
    /// already checked themselves, and are skipped.
    fn check(
        &self,
        context: &Self::Context,
        seen: Option<&Seen>,
        path: &mut dyn FnMut() -> Path,
        report: &mut Report,
    );
}

/// The body of a `#[validated]` type's `Deserialize`. `read` is what serde derived.
#[inline]
pub fn deserialize_checked<'de, T: Rules + Deserialize<'de>, D: Deserializer<'de>>(
    deserializer: D,
    read: impl FnOnce(Spy<'_, D>) -> Result<T, D::Error>,
) -> Result<T, D::Error> {
    let seen = Seen::new(T::KEYS);
    let value = read(Spy::new(deserializer, &seen))
        .inspect_err(|error| buffered::note_if_flattened::<T, D>(&seen, error))?;
    if !collector::is_open() {
        return Ok(value);
    }
    let context = T::Context::default();
    for (field, message) in
        listed(|report| value.check(&context, Some(&seen), &mut Path::empty, report))
    {
        collector::add_violation(seen.as_sent(field), message, seen.address());
        if collector::count() >= MOST_FAULTS {
            return Err(D::Error::custom("too many faults"));
        }
    }
    Ok(value)
}

/// Runs the rules of a field whose type derives `Validate`.
#[inline]
pub fn dive<T: Validate<Context: Default>>(
    value: &T,
    path: &mut dyn FnMut() -> Path,
    report: &mut Report,
) {
    value.validate_into(&T::Context::default(), path, report);
}

/// Runs a rule and adds its fault to the report, unless the report already has `MOST_FAULTS` entries.
#[inline]
pub fn apply(
    rule: impl FnOnce() -> garde::Result,
    path: &mut dyn FnMut() -> Path,
    report: &mut Report,
) {
    if report.iter().count() < MOST_FAULTS
        && let Err(fault) = rule()
    {
        report.append(path(), fault);
    }
}
