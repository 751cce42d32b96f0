//! Aliases for boxed futures and streams, and a mutex lock that ignores poisoning.

use std::pin::Pin;
use std::sync::PoisonError;
// `Gauge` and `Signal` import their primitives from here, so that `tests/models` can give them loom's.
pub(crate) use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};
pub(crate) use std::sync::{Mutex, MutexGuard};

pub(crate) use tokio::sync::Notify;

/// A future on the heap.
pub(crate) type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// A stream on the heap.
pub(crate) type BoxStream<T> = Pin<Box<dyn futures_core::Stream<Item = T> + Send>>;

/// Locks the mutex and ignores poisoning: cleanup must go on after a panic, and Lily's own updates under a lock are
/// single steps that a panic cannot leave half done.
#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
