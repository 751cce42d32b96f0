//! The waker that hyper is polled with, which skips redundant wake-ups of the connection's task.
//!
//! No wake-up is lost: each sets `DUE`, which is cleared only by a poll of hyper or by `around`, and `around` then
//! wakes the task. While `AWAKE` is unset, a wake-up also goes straight to the task.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::task::{Context, Poll, Wake, Waker};

/// The task is being polled, and has polled hyper during this poll.
const AWAKE: u8 = 1;
/// hyper was woken, and has not been polled since.
const DUE: u8 = 2;

/// hyper's waker. Reading a request's body wakes hyper from within the task that is about to poll hyper anyway. The
/// relay drops such a wake-up, which would cost a trip through the scheduler.
pub(super) struct HyperWaker {
    state: Arc<State>,
    waker: Waker,
}

struct State {
    flags: AtomicU8,
    task: Waker,
}

impl Wake for State {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.flags.fetch_or(DUE, Ordering::AcqRel) & AWAKE == 0 {
            self.task.wake_by_ref();
        }
    }
}

impl HyperWaker {
    pub(super) async fn for_this_task() -> Self {
        let task = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        let state = Arc::new(State { flags: AtomicU8::new(0), task });
        Self { waker: Arc::clone(&state).into(), state }
    }

    /// Runs one poll of the task. Wakes the task afterwards if hyper was woken and not polled again.
    pub(super) fn around<T>(&self, poll: impl FnOnce() -> Poll<T>) -> Poll<T> {
        let result = poll();
        if self.state.flags.swap(0, Ordering::AcqRel) & DUE != 0 {
            self.state.task.wake_by_ref();
        }
        result
    }

    /// The context for one poll of hyper, inside `around`.
    pub(super) fn context(&self) -> Context<'_> {
        self.state.flags.swap(AWAKE, Ordering::AcqRel);
        Context::from_waker(&self.waker)
    }
}
