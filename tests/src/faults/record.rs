//! What the app and the clients saw, in the order in which it happened.

use std::sync::{Arc, Mutex};

use lily::{CancelReason, ExecutionCancellation};
use tokio::time::Instant;

use super::plan::Plan;

/// A piece of a request's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Work {
    Layer(usize),
    Action,
    Stream,
    Helper(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Resource {
    Connection,
    Session,
    Ticket,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Event {
    Began(Work),
    /// With the status that its result stands for.
    Returned(Work, u16),
    Panicked(Work),
    /// Its future or closure is gone. `overdue` is how long after the deadline.
    Ended {
        work: Work,
        signal: Option<CancelReason>,
        overdue: std::time::Duration,
    },
    /// A layer got this status from `next`.
    Saw(usize, u16),
    /// A layer's hook ran, and found this in its state.
    Hook {
        layer: usize,
        found: Option<usize>,
    },
    HookEnded(usize),
    Created(Resource),
    Used(Resource),
    Disposing(Resource),
    DisposeEnded(Resource),
    ShutdownAsked,
    BackgroundSignalled,
    SingletonDisposed(&'static str),
}

/// The events of all requests, each with its request's seed.
#[derive(Default)]
pub(super) struct Recorder(Mutex<Vec<(Option<u64>, Event)>>);

impl Recorder {
    pub(super) fn record(&self, request: Option<u64>, event: Event) {
        self.0.lock().unwrap().push((request, event));
    }

    pub(super) fn take(&self) -> Vec<(Option<u64>, Event)> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

/// One request's plan, with its pen.
pub(super) struct Script {
    pub(super) plan: Plan,
    pub(super) recorder: Arc<Recorder>,
    pub(super) cancellation: ExecutionCancellation,
}

impl Script {
    pub(super) fn record(&self, event: Event) {
        self.recorder.record(Some(self.plan.seed), event);
    }

    /// Records that `work` began, and its end when the result is dropped.
    pub(super) fn begin(self: &Arc<Self>, work: Work) -> impl Send + Sync + use<> {
        self.record(Event::Began(work));
        self.on_drop(move |script| {
            let overdue = Instant::now() - script.cancellation.deadline().unwrap();
            Event::Ended { work, signal: script.cancellation.reason(), overdue }
        })
    }

    pub(super) fn on_drop<F: Fn(&Self) -> Event + Send + Sync>(
        self: &Arc<Self>,
        event: F,
    ) -> impl Send + Sync + use<F> {
        OnDrop(Arc::clone(self), event)
    }

    /// Unwinds without the panic hook, which would print each one.
    pub(super) fn panic(&self, work: Option<Work>) -> ! {
        work.inspect(|&work| self.record(Event::Panicked(work)));
        std::panic::resume_unwind(Box::new("on purpose"))
    }

    pub(super) async fn pause(&self) {
        for _ in 0..self.plan.yields {
            tokio::task::yield_now().await;
        }
    }
}

struct OnDrop<F: Fn(&Script) -> Event>(Arc<Script>, F);

impl<F: Fn(&Script) -> Event> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0.record(self.1(&self.0));
    }
}

/// What a client got.
#[derive(Debug)]
pub(super) struct Outcome {
    pub(super) plan: Plan,
    pub(super) protocol: crate::Protocol,
    pub(super) status: Option<u16>,
    /// The length of what it read, and whether that looked complete. `None` if it did not read on.
    pub(super) body: Option<(usize, bool)>,
    pub(super) has_left: bool,
}
