//! Single values, as people and programs write them.

use std::str::FromStr;
use std::time::Duration;

/// A checkbox sends `on`.
#[inline]
pub(super) fn parse_truth(text: &str) -> Option<bool> {
    text.parse().ok().or_else(|| parse_other_truth(text))
}

fn parse_other_truth(text: &str) -> Option<bool> {
    let words = [("true", "false"), ("on", "off"), ("1", "0"), ("yes", "no")];
    let text = text.trim_ascii();
    words.iter().find_map(|(yes, no)| {
        (text.eq_ignore_ascii_case(yes) || text.eq_ignore_ascii_case(no))
            .then(|| text.eq_ignore_ascii_case(yes))
    })
}

/// It may be written as `4.0`.
#[inline]
pub(super) fn parse_integer<T: FromStr>(text: &str) -> Option<T> {
    text.parse().ok().or_else(|| parse_padded_integer(text))
}

#[cold]
fn parse_padded_integer<T: FromStr>(text: &str) -> Option<T> {
    let text = text.trim_ascii();
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    whole.parse().ok().filter(|_| fraction.bytes().all(|digit| digit == b'0'))
}

/// Only finite numbers, since `NaN` passes every check of a range.
pub(super) fn parse_float<T: FromStr + Into<f64> + Copy>(text: &str) -> Option<T> {
    text.trim_ascii().parse().ok().filter(|number: &T| (*number).into().is_finite())
}

pub(crate) fn parse_duration(text: &str) -> Option<Duration> {
    // The parser panics at a sum that overflows by less than a second.
    std::panic::catch_unwind(|| humantime::parse_duration(text.trim()).ok()).ok().flatten()
}
