//! The budgets of memory and of descriptors.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::sleep;

use super::Load;
use super::hold::{GRACE, Resource};

const LARGE_PORTION: usize = 256 * 1024;
const SMALL_PORTION: usize = 16 * 1024;
/// A body up to this size may exceed the memory limit, so that large bodies cannot starve small requests.
const SMALL_BODY: usize = 64 * 1024;
/// Connections past the limit, on which only health probes are served.
pub(super) const SURPLUS_CONNECTIONS: usize = 16;
const RETRY: Duration = Duration::from_millis(10);
/// Enough retries for clients that have just begun to wait to pass the grace period and become evictable.
const RETRIES: u128 = 3 * GRACE.as_millis() / RETRY.as_millis();

/// An amount in use, and its limit.
pub(crate) struct Quota {
    used: AtomicUsize,
    pub(super) limit: usize,
}

impl Quota {
    pub(super) fn new(limit: usize) -> Self {
        // Capped, so that sums such as `limit + limit / 4` cannot overflow.
        Self { used: AtomicUsize::new(0), limit: limit.min(usize::MAX / 2) }
    }

    pub(crate) fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Counts `amount`, and tells whether the sum is within the limit.
    #[inline]
    pub(crate) fn take(&self, amount: usize) -> bool {
        self.used.fetch_add(amount, Relaxed) + amount <= self.limit
    }

    #[inline]
    pub(crate) fn give_back(&self, amount: usize) {
        self.used.fetch_sub(amount, Relaxed);
    }

    /// Whether more than half of the limit is in use. Memory that only improves speed is taken from the first half
    /// alone.
    pub(crate) fn is_tight(&self) -> bool {
        self.used() > self.limit / 2
    }

    /// How many bytes to count for a partly received body. When memory is tight, that is the size that it is expected
    /// to reach. Otherwise concurrent bodies could exhaust the budget with none of them complete.
    pub(crate) fn to_set_aside(&self, received: usize, declared: u64, body_limit: usize) -> usize {
        received.max(match declared {
            _ if !self.is_tight() => 0,
            0 if received > SMALL_BODY => body_limit.min(self.limit / 4),
            declared => declared as usize,
        })
    }

    /// How much to read or to produce at a time.
    pub(crate) fn portion(&self) -> usize {
        if self.is_tight() { SMALL_PORTION } else { LARGE_PORTION }
    }
}

/// An amount of memory or of descriptors, counted until it is dropped.
#[must_use]
pub struct Reservation {
    load: Arc<Load>,
    quota: fn(&Load) -> &Quota,
    amount: usize,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        (self.quota)(&self.load).give_back(self.amount);
    }
}

impl Load {
    pub(super) fn reserve(
        self: &Arc<Self>,
        quota: fn(&Self) -> &Quota,
        amount: usize,
    ) -> (Reservation, bool) {
        (Reservation { load: Arc::clone(self), quota, amount }, quota(self).take(amount))
    }

    /// Whether a body whose `length` is already counted may be kept, evicting other clients if needed. A large body
    /// evicts only stalled clients.
    pub(crate) fn makes_room_for_body(&self, length: usize) -> bool {
        let limit = self.memory.limit;
        self.memory.used() <= limit
            || self.make_room(Resource::Memory)
            || length <= SMALL_BODY.min(limit / 64) && {
                // A burst of large responses must not starve a small body either, so evict within the grace period too.
                self.evict(Resource::Memory, true);
                self.staying(Resource::Memory) <= limit + limit / 4
            }
    }

    /// Sleeps past the grace period, so that clients which have just begun to wait count as stalled.
    pub(crate) async fn sleep_past_grace(&self) {
        sleep(GRACE + RETRY).await;
    }

    /// Counts a connection, and tells whether there is room to serve it.
    pub(crate) fn count_connection(self: &Arc<Self>) -> (Reservation, bool) {
        let (reservation, fits) = self.reserve(|load| &load.descriptors, 1);
        (reservation, fits || self.make_room(Resource::Descriptors))
    }

    /// Retries eviction for a connection that arrived over the descriptor limit, and returns whether it now fits.
    pub(crate) async fn finds_descriptor(&self) -> bool {
        for _ in 0..RETRIES {
            sleep(RETRY).await;
            if self.make_room(Resource::Descriptors) {
                return true;
            }
        }
        false
    }

    /// Waits until accepting a connection would not use the descriptors that are reserved for the application.
    pub(crate) async fn room_to_accept(&self) {
        while self.descriptors.used() >= self.descriptors.limit + SURPLUS_CONNECTIONS {
            self.make_room(Resource::Descriptors);
            sleep(RETRY).await;
        }
    }

    /// Counts a file that is about to be opened for a client.
    pub(super) async fn reserve_descriptor(self: &Arc<Self>) -> crate::error::Result<Reservation> {
        for _ in 0..RETRIES {
            let (reservation, fits) = self.reserve(|load| &load.descriptors, 1);
            if fits {
                return Ok(reservation);
            }
            self.make_room(Resource::Descriptors);
            drop(reservation);
            sleep(RETRY).await;
        }
        Err(self.refuse(super::Shortage::Descriptors))
    }
}
