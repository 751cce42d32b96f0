//! Decides whether a failed call is sent again, and when.

use std::error::Error;
use std::iter::successors;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderMap, Method};

use crate::support::syntax::digits;

/// A success earns one credit, and a retry costs this many.
const COST: u32 = 10;
const AT_FIRST: u32 = 3 * COST;
const AT_MOST: u32 = 10 * COST;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Only successes pay for retries. So an outage gets at most ten more calls than were made, however long it lasts.
pub(super) struct Budget(AtomicU32);

impl Default for Budget {
    fn default() -> Self {
        Self(AT_FIRST.into())
    }
}

impl Budget {
    pub(super) fn earn(&self) {
        // A full budget is only read, so that healthy calls on several threads do not contend for it.
        let _ =
            self.0.try_update(Relaxed, Relaxed, |credit| (credit < AT_MOST).then_some(credit + 1));
    }

    pub(super) fn spend(&self) -> bool {
        self.0.try_update(Relaxed, Relaxed, |credit| credit.checked_sub(COST)).is_ok()
    }
}

pub(super) fn is_safe_to_repeat(method: &Method, headers: &HeaderMap) -> bool {
    method.is_idempotent() || headers.get("idempotency-key").is_some_and(|key| !key.is_empty())
}

/// Whether HTTP/2 has said that the upstream never began the call (RFC 9113, section 8.7).
pub(super) fn was_refused(cause: &(dyn Error + 'static)) -> bool {
    let error = successors(Some(cause), |&cause| cause.source())
        .find_map(|it| it.downcast_ref::<h2::Error>());
    error.filter(|error| error.is_remote()).is_some_and(|error| match error.reason() {
        Some(h2::Reason::NO_ERROR) => error.is_go_away(),
        reason => reason == Some(h2::Reason::REFUSED_STREAM),
    })
}

/// The pause after the attempt with this number, counted from 0. `None` if the answer asks for more than a second.
pub(super) fn pause(attempt: u8, answer: Option<&HeaderMap>) -> Option<Duration> {
    let asked = match answer.and_then(|headers| headers.get(RETRY_AFTER)) {
        Some(seconds) => {
            digits(seconds.as_bytes()).map(Duration::from_secs).filter(|it| *it <= LONGEST_PAUSE)?
        }
        None => Duration::ZERO,
    };
    let longest = (FIRST_PAUSE * (1 << attempt.min(8))).min(LONGEST_PAUSE);
    Some(asked + longest.mul_f64(0.5 + fastrand::f64() / 2.0))
}
