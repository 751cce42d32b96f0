//! The `Observer` trait, through which integrations record metrics and traces, and the data that it is given.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use http::StatusCode;
use tracing::Span;

use super::LogLayer;
use crate::container::Container;
use crate::error::CancelReason;
use crate::runtime::load::Load;
use crate::runtime::supervision::{CleanupCounts, CleanupLog};
use crate::support::opaque_debug;
use crate::web::request::Request;

/// Watches an app and each of its requests, for metrics or traces. See
/// [`AppBuilder::observer`](crate::AppBuilder::observer).
///
/// Unlike a middleware, it sees the requests that are refused before they run, and sees how each one really ended.
/// It does not see health checks. Its methods must not block, except for `flush`. A panic in one is logged,
/// except in `connect`, `interest` and `log_layer`, where it unwinds out of `build()`.
///
/// ```
/// use lily::integration::{Delivered, Observer};
/// use lily::prelude::*;
///
/// struct SlowRequests;
///
/// impl Observer for SlowRequests {
///     type State = ();
///
///     fn begin(&self, _: &Request, _: &lily::tracing::Span) {}
///
///     fn delivered(&self, _: &mut (), request: &Request, response: &Delivered) {
///         if response.elapsed.as_secs() >= 1 {
///             lily::tracing::warn!(route = request.route(), "a slow request");
///         }
///     }
/// }
///
/// let builder = AppBuilder::from_config().observer(|_settings| Ok(SlowRequests));
/// ```
#[allow(unused_variables)]
pub trait Observer: Send + Sync + 'static {
    /// The observer's state for one request.
    type State: Send + Sync + 'static;

    /// Runs once the app's singletons are constructed. The observer may look those up that it works with.
    fn connect(&mut self, services: &Container) {}

    /// What the observer needs of each request. Lily calls this once, after `connect`.
    fn interest(&self) -> Interest {
        Interest::Requests
    }

    /// Sees a request before anything runs. `span` is the request's own, if it has one.
    fn begin(&self, request: &Request, span: &Span) -> Self::State;

    /// Sees a response that was sent or cut. The request's target and headers are gone by then, so keep what you need
    /// of them in the state.
    fn delivered(&self, state: &mut Self::State, request: &Request, response: &Delivered) {}

    /// Sees the end of a request's cleanup, and why its signal fired if it did.
    fn finished(&self, state: Self::State, request: &Request, cancelled: Option<CancelReason>) {}

    /// A layer to add to the log. It must have a filter of its own.
    fn log_layer(&self) -> Option<LogLayer> {
        None
    }

    /// Runs once the log is set up, before any constructor. `is_installed` is false if the process already had a
    /// `tracing` subscriber, in which case the observer's layer is not used.
    fn log_started(&self, is_installed: bool) {}

    /// Runs at the end of a `build()` that succeeds.
    fn built(&self, statistics: Statistics) {}

    /// Exports buffered data, at the end of shutdown. It may block, for no longer than `limit`.
    fn flush(&self, limit: Duration) {}
}

/// What an [`Observer`] needs of each request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interest {
    /// No calls for requests, so the observer adds no cost to them.
    None,
    /// `begin`, `delivered` and `finished` for each request.
    Requests,
    /// The same calls, and a span named `request` around each request.
    Spans,
}

/// How a response ended.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Delivered {
    /// The response's status.
    pub status: StatusCode,
    /// From the request's head to the response's last byte.
    pub elapsed: Duration,
    /// Whether the response was cut off before its end.
    pub is_cut: bool,
    /// Why the request's signal has fired, if it has.
    pub cancelled: Option<CancelReason>,
}

/// Reads an app's current figures.
#[derive(Clone)]
pub struct Statistics {
    pub(crate) load: Arc<Load>,
    pub(crate) cleanup_log: Arc<CleanupLog>,
}

impl Statistics {
    /// The requests whose cleanup has not ended.
    pub fn in_flight(&self) -> usize {
        self.load.in_flight.count()
    }

    /// The memory that is held for clients.
    pub fn buffered_bytes(&self) -> usize {
        self.load.memory.used()
    }

    /// How many requests have got a 503 at each limit, by the limit's name.
    pub fn shed(&self) -> Vec<(&'static str, u64)> {
        named(&["overload", "in_flight", "memory", "descriptors"], &self.load.refused)
    }

    /// How many waits for a slow client Lily has ended, by reason: `stalled` or `evicted`.
    pub fn cut(&self) -> Vec<(&'static str, u64)> {
        named(&["stalled", "evicted"], &self.load.cut)
    }

    /// The cleanup that has gone wrong.
    pub fn cleanup(&self) -> CleanupCounts {
        self.cleanup_log.counts()
    }
}

fn named(names: &[&'static str], counts: &[AtomicU64]) -> Vec<(&'static str, u64)> {
    names.iter().zip(counts).map(|(name, count)| (*name, count.load(Ordering::Relaxed))).collect()
}

opaque_debug!(Statistics);

pub(super) type AnyState = Box<dyn Any + Send + Sync>;
pub(crate) type BoxObserver = Box<dyn Observer<State = AnyState>>;

/// Boxes an observer's `State`, so that observers of different types fit in one list.
pub(crate) struct Erased<O>(pub(crate) O);

const OWN_STATE: &str = "an observer is given its own state";

impl<O: Observer> Observer for Erased<O> {
    type State = AnyState;

    fn connect(&mut self, services: &Container) {
        self.0.connect(services);
    }

    fn interest(&self) -> Interest {
        self.0.interest()
    }

    fn begin(&self, request: &Request, span: &Span) -> AnyState {
        Box::new(self.0.begin(request, span))
    }

    fn delivered(&self, state: &mut AnyState, request: &Request, response: &Delivered) {
        self.0.delivered(state.downcast_mut().expect(OWN_STATE), request, response);
    }

    fn finished(&self, state: AnyState, request: &Request, cancelled: Option<CancelReason>) {
        self.0.finished(*state.downcast().expect(OWN_STATE), request, cancelled);
    }

    fn log_layer(&self) -> Option<LogLayer> {
        self.0.log_layer()
    }

    fn log_started(&self, is_installed: bool) {
        self.0.log_started(is_installed);
    }

    fn built(&self, statistics: Statistics) {
        self.0.built(statistics);
    }

    fn flush(&self, limit: Duration) {
        self.0.flush(limit);
    }
}
