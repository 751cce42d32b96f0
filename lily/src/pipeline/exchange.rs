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
    /// `None` if it matches none.
    pub(super) route: Option<RouteId>,
    pub(super) place: Place,
    pub(super) invocations: Invocations,
    /// What Lily answers in place of an action, such as a 404.
    pub(super) answer: Option<Box<Result<Response>>>,
    /// What is wrong with its `Host`, for which it is refused.
    pub(super) wrong_host: Option<&'static str>,
    pub(super) checked_host: CheckedHost,
    /// Its connection is past the limit of descriptors, and serves only health probes.
    pub(super) is_surplus: bool,
    pub(super) observation: Option<Box<Observation>>,
    /// What is to take the connection over, if the response is a 101.
    pub(super) next_protocol: Option<NextProtocol>,
    pub(super) request: Request,
}

/// Whether a request counts against `server.max_in_flight`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    /// It has not begun, or has ended.
    Vacant,
    Taken,
    /// It is in flight past the limit, and only waits for its refusal.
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

    /// What this invocation leaves for its own termination hook. No other middleware sees it, and it
    /// is dropped when the invocation returns.
    pub fn termination_state_mut(&mut self) -> &mut TerminationState {
        self.invocations.current_state()
    }

    /// Stops counting the request as in flight.
    #[inline]
    pub(super) fn leave_place(&mut self) {
        let endpoint = self.request.endpoint();
        match std::mem::replace(&mut self.place, Place::Vacant) {
            Place::Vacant => return,
            Place::OverCapacity => endpoint.load.placeless.leave(),
            Place::Taken => {}
        }
        // In this order, so that no route still counts once the app is seen to be idle.
        endpoint.activity.running.leave();
        endpoint.load.in_flight.leave();
    }
}

/// For a request whose connection ends between its admission and its execution.
impl Drop for Exchange {
    fn drop(&mut self) {
        self.leave_place();
    }
}

impl fmt::Debug for Exchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exchange").field("request", &self.request).finish_non_exhaustive()
    }
}
