//! The state behind `ExecutionCancellation` and `CleanupCancellation`.
//!
//! `state` leaves `LIVE` once, by compare-and-swap, so the first reason wins and a sealed signal never fires. Only
//! `reset` makes it `LIVE` again, and that needs exclusive access.

use std::any::Any;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock, PoisonError};
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::error::{CancelReason, Cancelled};
use crate::runtime::time::{Stage, Timeline};
use crate::support::sync::{AtomicBool, AtomicU8, Mutex, Notify, lock};

/// In the order of their declaration, so that a reason's number is its index.
const REASONS: [CancelReason; 4] = [
    CancelReason::DeadlineExceeded,
    CancelReason::Shutdown,
    CancelReason::ClientDisconnected,
    CancelReason::RequestFailed,
];
const LIVE: u8 = u8::MAX;
const SEALED: u8 = u8::MAX - 1;

/// One cancellation signal. `state` is `LIVE`, `SEALED`, or an index into `REASONS`.
#[derive(Debug)]
pub(super) struct Signal {
    state: AtomicU8,
    deadline: Option<Instant>,
    /// The connection was upgraded, as to a WebSocket. The work then has no deadline, and stops when the drain begins.
    pub(super) is_upgraded: AtomicBool,
    /// The stage of shutdown that stops this work.
    pub(super) stop: Option<(Arc<Timeline>, Stage)>,
    waiters: Notify,
    /// The parent of every bridged token, made on first use.
    bridge: Mutex<Option<CancellationToken>>,
    attached: OnceLock<Box<Attachment>>,
}

/// A link of a list that only grows, so that it can be read without a lock.
#[derive(Debug)]
struct Attachment {
    value: Box<dyn Any + Send + Sync>,
    next: OnceLock<Box<Self>>,
}

impl Signal {
    pub(super) fn new(deadline: Option<Instant>, stop: Option<(Arc<Timeline>, Stage)>) -> Self {
        Self {
            state: AtomicU8::new(LIVE),
            deadline,
            is_upgraded: AtomicBool::new(false),
            stop,
            waiters: Notify::new(),
            bridge: Mutex::new(None),
            attached: OnceLock::new(),
        }
    }

    pub(super) fn reset(&mut self, deadline: Instant) {
        (*self.state.get_mut(), self.deadline) = (LIVE, Some(deadline));
        *self.is_upgraded.get_mut() = false;
        // Tokens that were bridged for the last request must not follow this one.
        *self.bridge.get_mut().unwrap_or_else(PoisonError::into_inner) = None;
        self.attached.take();
    }

    pub(super) fn attach(&self, value: Box<dyn Any + Send + Sync>) {
        let (mut link, mut slot) =
            (Box::new(Attachment { value, next: OnceLock::new() }), &self.attached);
        while let Err(refused) = slot.set(link) {
            (link, slot) = (refused, &slot.get().expect("it is taken").next);
        }
    }

    pub(super) fn attached<T: Any>(&self) -> Option<&T> {
        let mut links = std::iter::successors(self.attached.get(), |link| link.next.get());
        links.find_map(|link| link.value.downcast_ref())
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.deadline.filter(|_| !self.is_upgraded.load(Ordering::Relaxed))
    }

    pub(super) fn stops_in(&self, stage: Stage) -> bool {
        let stop = self.stop.as_ref().map(|(_, stop)| *stop);
        stop.is_some_and(|stop| {
            stage >= if self.is_upgraded.load(Ordering::Relaxed) { Stage::Draining } else { stop }
        })
    }

    pub(super) fn raise(&self, reason: CancelReason) {
        if self.settle(reason as u8) {
            self.waiters.notify_waiters();
            let bridge = lock(&self.bridge).take();
            bridge.inspect(CancellationToken::cancel);
        }
    }

    /// Freezes the signal once its work has ended, so that a clone which outlives the work never fires.
    pub(super) fn seal(&self) {
        self.settle(SEALED);
    }

    fn settle(&self, state: u8) -> bool {
        self.state.compare_exchange(LIVE, state, Ordering::AcqRel, Ordering::Acquire).is_ok()
    }

    pub(super) fn raised(&self) -> Option<CancelReason> {
        REASONS.get(usize::from(self.state.load(Ordering::Acquire))).copied()
    }

    /// Like `raised`, but checks the clock and the stage of shutdown itself. A loop that never yields keeps the
    /// supervising task from raising the signal, and must still see it.
    pub(super) fn reason(&self) -> Option<CancelReason> {
        if self.state.load(Ordering::Acquire) == LIVE {
            if self.deadline().is_some_and(|deadline| deadline <= Instant::now()) {
                self.raise(CancelReason::DeadlineExceeded);
            } else if self.stop.as_ref().is_some_and(|(line, _)| self.stops_in(line.stage())) {
                self.raise(CancelReason::Shutdown);
            }
        }
        self.raised()
    }

    pub(super) fn remaining(&self) -> Option<Duration> {
        self.deadline().map(|deadline| deadline - Instant::now())
    }

    pub(super) async fn wait(&self) -> CancelReason {
        loop {
            let raised = self.waiters.notified();
            if let Some(reason) = self.raised() {
                return reason;
            }
            raised.await;
        }
    }

    pub(super) async fn run<F: IntoFuture>(&self, work: F) -> Result<F::Output, Cancelled> {
        if let Some(reason) = self.reason() {
            return Err(Cancelled(reason));
        }
        tokio::select! {
            biased;
            output = work => Ok(output),
            reason = self.wait() => Err(Cancelled(reason)),
        }
    }

    pub(super) fn bridge(&self) -> CancellationToken {
        let token = lock(&self.bridge).get_or_insert_default().child_token();
        if self.reason().is_some() {
            token.cancel();
        }
        token
    }
}
