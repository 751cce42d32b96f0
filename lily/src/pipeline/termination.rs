//! The state and context of a middleware's termination hook, and the record of which middleware needs its hook run.

use std::any::Any;
use std::fmt;

use crate::error::CancelReason;
use crate::web::request::Request;

/// Why a middleware's invocation never returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TerminationReason {
    /// The deadline passed.
    DeadlineExceeded,
    /// The app is shutting down.
    Shutdown,
    /// The client went away.
    ClientDisconnected,
    /// A panic unwound the invocation.
    Panicked,
    /// An outer middleware dropped the invocation, though the request was not cancelled.
    Abandoned,
}

impl From<CancelReason> for TerminationReason {
    fn from(reason: CancelReason) -> Self {
        match reason {
            CancelReason::DeadlineExceeded => Self::DeadlineExceeded,
            CancelReason::Shutdown => Self::Shutdown,
            CancelReason::ClientDisconnected => Self::ClientDisconnected,
            CancelReason::RequestFailed => Self::Panicked,
            CancelReason::Token => Self::Abandoned,
        }
    }
}

impl fmt::Display for TerminationReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::DeadlineExceeded => CancelReason::DeadlineExceeded.fmt(f),
            Self::Shutdown => CancelReason::Shutdown.fmt(f),
            Self::ClientDisconnected => CancelReason::ClientDisconnected.fmt(f),
            Self::Panicked => f.write_str("the request panicked"),
            Self::Abandoned => f.write_str("an outer middleware dropped it"),
        }
    }
}

/// The values that one invocation keeps for its hook, at most one of each type. They need not be
/// `Clone`.
#[derive(Default)]
pub struct TerminationState(Vec<Box<dyn Any + Send + Sync>>);

impl TerminationState {
    /// Stores a value, and returns the previous value of the same type.
    pub fn insert<T: Send + Sync + 'static>(&mut self, value: T) -> Option<T> {
        let replaced = self.remove();
        self.0.push(Box::new(value));
        replaced
    }

    /// The value of this type.
    pub fn get<T: 'static>(&self) -> Option<&T> {
        self.0.iter().find_map(|held| held.downcast_ref())
    }

    /// The value of this type, to change it.
    pub fn get_mut<T: 'static>(&mut self) -> Option<&mut T> {
        self.0.iter_mut().find_map(|held| held.downcast_mut())
    }

    /// Takes the value of this type out.
    pub fn remove<T: 'static>(&mut self) -> Option<T> {
        let index = self.0.iter().position(|held| held.is::<T>())?;
        self.0.swap_remove(index).downcast().ok().map(|value| *value)
    }
}

impl fmt::Debug for TerminationState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TerminationState").field("len", &self.0.len()).finish()
    }
}

/// What a termination hook can access. The response has ended, so the hook cannot write a response, read the body, or
/// call `next`.
///
/// ```
/// use lily::prelude::*;
///
/// struct Ticket(u64);
///
/// #[middleware]
/// struct Queue;
///
/// impl Middleware for Queue {
///     async fn handle(&self, exchange: &mut Exchange, next: Next<'_>, _: ExecutionCancellation) -> Result<Response> {
///         exchange.termination_state_mut().insert(Ticket(7));
///         Ok(next.run(exchange).await)
///     }
///
///     async fn on_request_termination(&self, context: &mut TerminationContext<'_>, _: CleanupCancellation) -> Result<()> {
///         if let Some(Ticket(number)) = context.state_mut().remove() {
///             println!("ticket {number} is void: {}", context.reason());
///         }
///         Ok(())
///     }
/// }
/// ```
#[derive(Debug)]
pub struct TerminationContext<'a> {
    pub(super) request: &'a Request,
    pub(super) state: &'a mut TerminationState,
    pub(super) reason: TerminationReason,
}

impl<'a> TerminationContext<'a> {
    /// Why the invocation never returned.
    pub fn reason(&self) -> TerminationReason {
        self.reason
    }

    /// The request's head and locals. Its scope is still open, for [`Scoped::get`](crate::Scoped::get).
    pub fn request(&self) -> &'a Request {
        self.request
    }

    /// What this invocation stored through [`Exchange::termination_state_mut`](super::Exchange::termination_state_mut).
    pub fn state(&self) -> &TerminationState {
        self.state
    }

    /// The stored state, to change it or to take values out.
    pub fn state_mut(&mut self) -> &mut TerminationState {
        self.state
    }
}

/// The most guards and middleware on one route, counting the CORS step. Each takes one bit of [`Invocations::open`].
pub(crate) const MOST_STEPS: usize = u128::BITS as usize;

/// The middleware invocations of one request, by their position in the route.
#[derive(Default)]
pub(super) struct Invocations {
    /// A bit for each invocation that was polled and has not returned.
    open: u128,
    /// A bit for each open invocation that an outer middleware dropped before any cancellation or panic.
    abandoned: u128,
    /// The position of the middleware whose code is running.
    pub(super) current: usize,
    states: Vec<(usize, TerminationState)>,
}

impl Invocations {
    pub(super) fn enter(&mut self, position: usize) {
        self.open |= 1 << position;
        self.current = position;
    }

    pub(super) fn leave(&mut self, position: usize) {
        self.open &= !(1 << position);
        if !self.states.is_empty() {
            self.take_state(position);
        }
    }

    /// Marks the open invocations at `position` and after it as abandoned.
    pub(super) fn abandon_from(&mut self, position: usize) {
        self.abandoned |= self.open & u128::MAX.unbounded_shl(position as u32);
    }

    pub(super) fn was_abandoned(&self, position: usize) -> bool {
        self.abandoned & (1 << position) != 0
    }

    pub(super) fn any_open(&self) -> bool {
        self.open != 0
    }

    /// Removes the innermost open invocation, and returns its position and state for its termination hook.
    pub(super) fn pop_open(&mut self) -> Option<(usize, TerminationState)> {
        let position = self.open.checked_ilog2()? as usize;
        self.open &= !(1 << position);
        Some((position, self.take_state(position).unwrap_or_default()))
    }

    pub(super) fn current_state(&mut self) -> &mut TerminationState {
        let index = self.index_of(self.current).unwrap_or_else(|| {
            self.states.push((self.current, TerminationState::default()));
            self.states.len() - 1
        });
        &mut self.states[index].1
    }

    fn take_state(&mut self, position: usize) -> Option<TerminationState> {
        self.index_of(position).map(|index| self.states.swap_remove(index).1)
    }

    fn index_of(&self, position: usize) -> Option<usize> {
        self.states.iter().position(|(owner, _)| *owner == position)
    }
}
