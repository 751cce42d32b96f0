use std::fmt;

use super::TerminationState;
use super::termination::Invocations;
use crate::error::Result;
use crate::telemetry::Observation;
use crate::web::request::{CheckedHost, Request};
use crate::web::response::Response;

/// A request on its way through the middleware.
pub struct Exchange {
    /// The index of its route.
    pub(super) route: usize,
    pub(super) invocations: Invocations,
    /// What Lily answers in place of an action, such as a 404.
    pub(super) answer: Option<Box<Result<Response>>>,
    /// What is wrong with its `Host`, for which it is refused.
    pub(super) wrong_host: Option<&'static str>,
    pub(super) checked_host: CheckedHost,
    /// Its connection is past the limit of descriptors, and serves only health probes.
    pub(super) is_surplus: bool,
    pub(super) observation: Option<Box<Observation>>,
    /// Last, so that the request counts as in flight until the other fields are dropped.
    pub(super) request: Request,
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
}

impl fmt::Debug for Exchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exchange").field("request", &self.request).finish_non_exhaustive()
    }
}
