//! Completes a response's headers for HTTP/2, as hyper does for HTTP/1.1.

use std::cell::RefCell;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::header::{CONNECTION, CONTENT_LENGTH, DATE, TE, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue};

pub(super) fn complete(response: &mut HeaderMap, length: Option<u64>) {
    // HTTP/2 forbids these, and an action should not have to know its protocol.
    let is_forbidden = |name: &&HeaderName| {
        matches!(*name, &CONNECTION | &UPGRADE | &TE)
            || matches!(name.as_str(), "keep-alive" | "proxy-connection")
    };
    while let Some(name) = response.keys().find(is_forbidden).cloned() {
        response.remove(name);
    }
    if let Some(length) = length.filter(|&length| length > 0) {
        response.insert(CONTENT_LENGTH, length.into());
    }
    response.entry(DATE).or_insert_with(date);
}

/// The current date, formatted once a second on each thread.
fn date() -> HeaderValue {
    thread_local! {
        static CACHED: RefCell<(u64, HeaderValue)> = const { RefCell::new((u64::MAX, HeaderValue::from_static(""))) };
    }
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    CACHED.with_borrow_mut(|(second, value)| {
        if *second != now {
            let text = httpdate::fmt_http_date(UNIX_EPOCH + Duration::from_secs(now));
            (*second, *value) = (now, text.try_into().expect("a date is plain ASCII"));
        }
        value.clone()
    })
}
