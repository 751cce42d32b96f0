//! Stops garde's `Validate` after a number of faults, which garde itself cannot do.
//!
//! The only hook that garde calls for each fault is the `I18n` that formats the message. So an `I18n` counts the
//! faults, and unwinds at the limit.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use garde::i18n::{
    DefaultI18n, I18n, InvalidCreditCard, InvalidEmail, InvalidPhoneNumber, InvalidUrl, IpKind,
};

/// Runs `check` until garde's own rules have found `most` faults.
#[inline]
pub(super) fn stop_after(most: usize, check: impl FnOnce()) {
    let counting = Counting { left: Cell::new(most) };
    if let Err(payload) = catch_unwind(AssertUnwindSafe(|| garde::with_i18n(counting, check)))
        && !payload.is::<Enough>()
    {
        resume_unwind(payload);
    }
}

struct Enough;

struct Counting {
    left: Cell<usize>,
}

impl Counting {
    fn count(&self) {
        match self.left.get().checked_sub(1) {
            Some(left) => self.left.set(left),
            // Unlike a panic, this runs no hook and prints nothing.
            None if cfg!(panic = "unwind") => resume_unwind(Box::new(Enough)),
            None => {}
        }
    }
}

macro_rules! counted {
    ($($message:ident($($argument:ident: $type:ty)?))*) => {
        impl I18n for Counting {$(
            fn $message(&self $(, $argument: $type)?) -> Cow<'static, str> {
                self.count();
                DefaultI18n.$message($($argument)?)
            }
        )*}
    };
}

counted! {
    length_lower_than(min: usize) length_greater_than(max: usize)
    range_lower_than(min: &dyn Display) range_greater_than(max: &dyn Display)
    pattern_no_match(pattern: &dyn Display) contains_missing(pattern: &dyn Display)
    prefix_missing(pattern: &dyn Display) suffix_missing(pattern: &dyn Display)
    credit_card_invalid(reason: InvalidCreditCard) url_invalid(reason: InvalidUrl)
    phone_number_invalid(reason: InvalidPhoneNumber) email_invalid(reason: InvalidEmail)
    ip_invalid(kind: IpKind) matches_field_mismatch(field: &dyn Display)
    ascii_invalid() alphanumeric_invalid() required_not_set()
}
