//! Passes the memory of each request's header map on to a later response.
//!
//! hyper gives a response's map to the next request. This closes the circle, so that neither allocates.

use std::cell::RefCell;
use std::mem;

use http::HeaderMap;

/// A map that an unusual request has grown is not worth keeping.
const LARGEST_KEPT: usize = 48;

thread_local! {
    /// Always empty, but perhaps with room.
    static SPARE: RefCell<HeaderMap> = RefCell::default();
}

/// Empties `headers`, and keeps their memory.
#[inline]
pub(super) fn recycle(headers: &mut HeaderMap) {
    headers.clear();
    if headers.capacity() <= LARGEST_KEPT {
        swap_with_spare(headers);
    }
}

#[inline]
pub(crate) fn swap_with_spare(empty: &mut HeaderMap) {
    let _ = SPARE.try_with(|spare| mem::swap(&mut *spare.borrow_mut(), empty));
}
