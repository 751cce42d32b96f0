//! What `gauge.rs` and `signal.rs` import from the rest of Lily, built on loom.

use std::future::poll_fn;
use std::sync::atomic::Ordering::{self, Acquire, Release, SeqCst};
use std::task::{Poll, Waker};

use loom::sync::atomic::{self, fence};
use loom::sync::{Mutex, MutexGuard};

pub(crate) mod error {
    pub(crate) use lily::CancelReason;

    pub(crate) struct Cancelled(pub(crate) CancelReason);
}

/// No model gives a signal a timeline, so these have no values.
pub(crate) mod runtime {
    pub(crate) mod time {
        #[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
        pub(crate) enum Stage {
            Draining,
        }

        #[derive(Debug)]
        pub(crate) enum Timeline {}

        impl Timeline {
            pub(crate) fn stage(&self) -> Stage {
                match *self {}
            }
        }
    }
}

pub(crate) mod support {
    pub(crate) mod sync {
        pub(crate) use loom::sync::Mutex;

        pub(crate) use super::super::{AtomicBool, AtomicU8, AtomicUsize, Notify, lock};
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap()
}

/// loom treats a `SeqCst` access as `AcqRel`, but models a `SeqCst` fence. So each such access gets a fence before it.
/// An access that the source makes any weaker gets none, and fails the model if it needed one.
fn fenced(order: Ordering) -> Ordering {
    if order == SeqCst {
        fence(SeqCst);
    }
    order
}

macro_rules! atomics {
    ($($name:ident: $value:ty),*) => {$(
        #[derive(Debug, Default)]
        pub(crate) struct $name(atomic::$name);

        impl $name {
            pub(crate) fn new(value: $value) -> Self {
                Self(atomic::$name::new(value))
            }

            pub(crate) fn load(&self, order: Ordering) -> $value {
                self.0.load(fenced(order))
            }

            pub(crate) fn store(&self, value: $value, order: Ordering) {
                self.0.store(value, fenced(order));
            }

            pub(crate) fn compare_exchange(
                &self,
                old: $value,
                new: $value,
                success: Ordering,
                failure: Ordering,
            ) -> Result<$value, $value> {
                self.0.compare_exchange(old, new, fenced(success), failure)
            }

            pub(crate) fn get_mut(&mut self) -> &mut $value {
                unreachable!("exclusive access cannot race, so no model uses it")
            }
        }
    )*};
}

atomics!(AtomicBool: bool, AtomicU8: u8, AtomicUsize: usize);

impl AtomicUsize {
    pub(crate) fn fetch_add(&self, amount: usize, order: Ordering) -> usize {
        self.0.fetch_add(amount, fenced(order))
    }

    pub(crate) fn fetch_sub(&self, amount: usize, order: Ordering) -> usize {
        self.0.fetch_sub(amount, fenced(order))
    }
}

/// What tokio documents of its `Notify`: a future sees each `notify_waiters` after its creation, polled or not.
#[derive(Debug, Default)]
pub(crate) struct Notify {
    calls: atomic::AtomicUsize,
    wakers: Mutex<Vec<Waker>>,
}

impl Notify {
    pub(crate) fn new() -> Self {
        Self::default()
    }

    pub(crate) fn notify_waiters(&self) {
        let mut wakers = lock(&self.wakers);
        self.calls.fetch_add(1, Release);
        wakers.drain(..).for_each(Waker::wake);
    }

    pub(crate) fn notified(&self) -> impl Future<Output = ()> {
        let calls = self.calls.load(Acquire);
        poll_fn(move |cx| {
            let mut wakers = lock(&self.wakers);
            if self.calls.load(Acquire) != calls {
                return Poll::Ready(());
            }
            wakers.push(cx.waker().clone());
            Poll::Pending
        })
    }
}
