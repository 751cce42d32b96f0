//! A counter of running work, on which shutdown can wait for zero.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use crate::support::sync::{AtomicBool, AtomicUsize, Notify};

/// Counts running work without a lock.
///
/// Work increments the count and then checks whether it may run. Shutdown forbids new work and then reads the count.
/// All of these accesses are `SeqCst`, so at least one side sees the other's write.
#[derive(Debug, Default)]
pub(crate) struct Gauge {
    count: AtomicUsize,
    watched: AtomicBool,
    emptied: Notify,
}

impl Gauge {
    /// Counts one more, and tells how many there were before.
    pub(crate) fn enter(&self) -> usize {
        self.count.fetch_add(1, SeqCst)
    }

    pub(crate) fn leave(&self) {
        if self.count.fetch_sub(1, SeqCst) == 1 && self.watched.load(SeqCst) {
            self.emptied.notify_waiters();
        }
    }

    /// Counts one more until the entry is dropped.
    pub(crate) fn entry(self: &Arc<Self>) -> Entry {
        self.enter();
        Entry(Arc::clone(self))
    }

    pub(crate) fn count(&self) -> usize {
        self.count.load(SeqCst)
    }

    /// Waits until the count is zero.
    pub(crate) async fn empty(&self) {
        self.watched.store(true, SeqCst);
        loop {
            let emptied = self.emptied.notified();
            if self.count() == 0 {
                return;
            }
            emptied.await;
        }
    }
}

/// One piece of work on a [`Gauge`].
pub(crate) struct Entry(Arc<Gauge>);

impl Drop for Entry {
    fn drop(&mut self) {
        self.0.leave();
    }
}

/// A future with its gauge entry. Fields drop in order, so the future is dropped before the count falls, even if it was
/// never polled.
pub(crate) struct Counted<W> {
    pub(crate) work: W,
    pub(crate) _entry: Entry,
}

impl<W: Future> Counted<W> {
    pub(crate) async fn run(self) -> W::Output {
        self.work.await
    }
}
