//! Passes the memory of each request's header map on to a later response.
//!
//! hyper reuses a response's map for the next request. With this reuse in the other direction, neither allocates a map.

use std::cell::RefCell;
use std::mem;

use http::HeaderMap;

/// The largest capacity of a map that is kept. A map that an unusual request has grown would waste memory.
const LARGEST_KEPT: usize = 48;

thread_local! {
    /// Always empty, but may have allocated capacity.
    static SPARE: RefCell<HeaderMap> = RefCell::default();
}

/// Empties `headers`, and keeps the map's allocation for a later response on this thread.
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
