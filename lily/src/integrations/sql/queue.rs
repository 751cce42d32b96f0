//! The places in a pool, and the wait for one.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use lily::{Error, ExecutionCancellation, Result};
use tokio::sync::{Semaphore, SemaphorePermit};

/// A caller that has this much time left after queueing is never refused as overloaded.
const AMPLE_TIME: Duration = Duration::from_secs(1);

/// How many of a pool's connections may be held by callers that can need a second one.
pub(crate) fn three_quarters(size: usize) -> usize {
    size - (size + 1) / 4
}

/// A fair semaphore that takes no lock while nobody waits. tokio's takes one for each permit that returns.
///
/// A place that returns is added to `free` before `waiting` is read, and a waiter is counted before it looks at `free`.
/// So one of the two moves the place to `line`.
pub(crate) struct Queue {
    free: AtomicUsize,
    waiting: AtomicUsize,
    line: Semaphore,
}

/// A place in a [`Queue`], until it is dropped.
pub(crate) struct Place(Arc<Queue>);

struct Waiting<'a>(&'a Queue);

impl Queue {
    pub(crate) fn new(places: usize) -> Arc<Self> {
        let free = places.min(Semaphore::MAX_PERMITS).into();
        Arc::new(Self { free, waiting: 0.into(), line: Semaphore::new(0) })
    }

    /// A place, if one is free, nobody waits for it, and the signal has not fired.
    pub(crate) fn try_enter(
        self: &Arc<Self>,
        cancellation: &ExecutionCancellation,
    ) -> Option<Place> {
        if self.line.is_closed() || cancellation.is_cancelled() {
            return None;
        }
        let has_place = self.waiting.load(SeqCst) == 0
            && self.free.try_update(SeqCst, SeqCst, |free| free.checked_sub(1)).is_ok()
            || self.line.try_acquire().map(SemaphorePermit::forget).is_ok();
        has_place.then(|| Place(Arc::clone(self)))
    }

    /// Takes a place, or waits for one until the signal fires.
    pub(crate) async fn enter(
        self: &Arc<Self>,
        cancellation: &ExecutionCancellation,
    ) -> Result<Place> {
        match self.try_enter(cancellation) {
            Some(place) => Ok(place),
            None => Box::pin(self.wait(cancellation)).await,
        }
    }

    async fn wait(self: &Arc<Self>, cancellation: &ExecutionCancellation) -> Result<Place> {
        self.waiting.fetch_add(1, SeqCst);
        let _waiting = Waiting(self);
        self.serve_line();
        let had = cancellation.remaining();
        let permit = cancellation.run(self.line.acquire()).await?;
        permit.map_err(|_| Error::internal("the database's pool is closed"))?.forget();
        let place = Place(Arc::clone(self));
        // Refuse a caller whose deadline is almost spent. Its query would likely be cancelled, which closes a
        // connection and makes the queue slower still.
        if let Some((had, has)) = had.zip(cancellation.remaining())
            && has < AMPLE_TIME.min(had / 10)
        {
            return Err(Error::overloaded("The database is too busy. Try again shortly."));
        }
        Ok(place)
    }

    fn serve_line(&self) {
        self.line.add_permits(self.free.swap(0, SeqCst));
    }

    /// Fails all waits, now and later.
    pub(crate) fn close(&self) {
        self.line.close();
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.free.fetch_add(1, SeqCst);
        if self.0.waiting.load(SeqCst) > 0 {
            self.0.serve_line();
        }
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.waiting.fetch_sub(1, SeqCst);
    }
}
