//! `Exchange`: a request together with the state that the pipeline keeps for it.

use std::fmt;

use super::protocol::NextProtocol;
use super::termination::Invocations;
use super::{RouteId, TerminationState};
use crate::error::Result;
use crate::telemetry::Observation;
use crate::web::request::{CheckedHost, Request};
use crate::web::response::Response;

/// A request on its way through the middleware.
pub struct Exchange {
    /// `None` if the request matches no route.
    pub(super) route: Option<RouteId>,
    pub(super) place: InFlightSlot,
    pub(super) invocations: Invocations,
    /// What Lily answers in place of an action, such as a 404.
    pub(super) answer: Option<Box<Result<Response>>>,
    /// What is wrong with the request's `Host` header. If set, the request is refused with 400.
    pub(super) wrong_host: Option<&'static str>,
    pub(super) checked_host: CheckedHost,
    /// The connection is over the file descriptor limit, and serves only health checks.
    pub(super) is_surplus: bool,
    pub(super) observation: Option<Box<Observation>>,
    /// The protocol that takes over the connection if the response is a 101.
    pub(super) next_protocol: Option<NextProtocol>,
    pub(super) request: Request,
}

/// Whether a request counts against `server.max_in_flight`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum InFlightSlot {
    /// The request has not been admitted yet, or has ended.
    Vacant,
    Taken,
    /// The request arrived over the limit. It counts as in flight while it waits for a free slot or is refused.
    OverCapacity,
}

impl Exchange {
    /// The request.
    pub fn request(&self) -> &Request {
        &self.request
    }

    /// The request, to change its headers, attach a value or read its body.
    pub fn request_mut(&mut self) -> &mut Request {
        &mut self.request
    }

    /// The state that the running middleware keeps for its own termination hook. No other middleware sees this state,
    /// and it is dropped when this call of `handle` returns.
    pub fn termination_state_mut(&mut self) -> &mut TerminationState {
        self.invocations.current_state()
    }

    /// Stops counting the request as in flight.
    #[inline]
    pub(super) fn release_slot(&mut self) {
        let endpoint = self.request.endpoint();
        match std::mem::replace(&mut self.place, InFlightSlot::Vacant) {
            InFlightSlot::Vacant => return,
            InFlightSlot::OverCapacity => endpoint.load.over_capacity.leave(),
            InFlightSlot::Taken => {}
        }
        // Decrement the route's count first, so that it is already zero when the app's count reaches zero.
        endpoint.activity.running.leave();
        endpoint.load.in_flight.leave();
    }
}

/// Releases the in-flight counts of a request that is dropped between its admission and its execution.
impl Drop for Exchange {
    fn drop(&mut self) {
        self.release_slot();
    }
}

impl fmt::Debug for Exchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exchange").field("request", &self.request).finish_non_exhaustive()
    }
}
