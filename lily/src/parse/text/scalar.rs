//! Parses booleans, numbers and durations from text, leniently.

use std::str::FromStr;
use std::time::Duration;

/// Parses a `bool`. Also accepts `on`, which a checkbox sends, and `off`, `1`, `0`, `yes` and `no`.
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

/// Parses an integer. Also accepts surrounding white space, and a zero fraction as in `4.0`.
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

/// Accepts only finite numbers, because `NaN` would pass every range check.
pub(super) fn parse_float<T: FromStr + Into<f64> + Copy>(text: &str) -> Option<T> {
    text.trim_ascii().parse().ok().filter(|number: &T| (*number).into().is_finite())
}

pub(crate) fn parse_duration(text: &str) -> Option<Duration> {
    // humantime panics if the sum of the parts overflows by less than a second.
    std::panic::catch_unwind(|| humantime::parse_duration(text.trim()).ok()).ok().flatten()
}
