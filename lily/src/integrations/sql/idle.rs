//! A pool's idle connections.

use std::iter;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use thread_local::ThreadLocal;

use crate::support::sync::lock;

const CLOSED: usize = 1 << (usize::BITS - 1);

/// Each thread has a stack of its own, and takes from another's only when that is empty.
///
/// A connection is counted after it is on a stack, and claimed from the count before it leaves. So each claim finds
/// one, and a pool never opens a connection while another is idle.
pub(crate) struct Idle<T: Send> {
    stacks: ThreadLocal<Mutex<Vec<T>>>,
    /// The connections that nobody has claimed, and the bit `CLOSED`.
    count: AtomicUsize,
}

impl<T: Send> Idle<T> {
    pub(crate) fn new() -> Self {
        Self { stacks: ThreadLocal::new(), count: AtomicUsize::new(0) }
    }

    /// Adds a connection. After [`close`](Self::close) this gives one back, for the caller to close.
    pub(crate) fn push(&self, connection: T) -> Option<T> {
        lock(self.stacks.get_or_default()).push(connection);
        if self.count.fetch_add(1, SeqCst) & CLOSED == 0 { None } else { self.pop() }
    }

    /// The connection that this thread has used last, or else another's.
    pub(crate) fn pop(&self) -> Option<T> {
        if !self.claim() {
            return None;
        }
        let others = iter::repeat(&self.stacks).flatten();
        self.stacks.get().into_iter().chain(others).find_map(|stack| lock(stack).pop())
    }

    fn claim(&self) -> bool {
        let one_less = |count| (count & !CLOSED > 0).then(|| count - 1);
        self.count.try_update(SeqCst, SeqCst, one_less).is_ok()
    }

    pub(crate) fn take_if(&self, is_due: impl Fn(&T) -> bool) -> Vec<T> {
        let mut taken = Vec::new();
        for stack in &self.stacks {
            taken.extend(lock(stack).extract_if(.., |it| is_due(it) && self.claim()));
        }
        taken
    }

    /// Takes all connections, and keeps none from now on.
    pub(crate) fn close(&self) -> Vec<T> {
        self.count.fetch_or(CLOSED, SeqCst);
        iter::from_fn(|| self.pop()).collect()
    }
}
