//! The start of a request: its route, its deadline, and whether it may run at all.

use std::net::SocketAddr;
use std::sync::Arc;

use http::StatusCode;
use tokio::time::Instant;

use super::termination::Invocations;
use super::{Exchange, Pipeline};
use crate::cancellation::ExecutionCancellation;
use crate::error::{Error, Result};
use crate::request::{Admission, Incoming, Request};
use crate::response::Response;
use crate::time::Stage;

/// hyper's own limit on HTTP/1.1, which HTTP/2 is held to as well.
const MOST_HEADERS: usize = 100;

impl Pipeline {
    /// Counts the request as in flight and starts its deadline. Returns it with its route's index.
    pub(super) fn admit(
        &self,
        request: http::Request<Incoming>,
        peer: Option<SocketAddr>,
    ) -> (usize, Exchange) {
        let (mut head, body) = request.into_parts();
        let (index, answer) = match self.router.find(&head.method, &mut head.uri) {
            Ok(index) => (index, None),
            Err(answer) => (self.routes.len() - 1, Some(answer)),
        };
        let route = &self.routes[index];
        let deadline = Instant::now() + route.timeout;
        let cancellation = ExecutionCancellation::new(
            Some(deadline),
            Arc::clone(&self.timeline),
            Stage::Cancelling,
        );
        let request = Request::new(head, body, peer, cancellation, Admission::new(&route.endpoint));
        (index, Exchange { invocations: Invocations::default(), answer, request })
    }

    /// The answer for a request that must reach no application code.
    pub(super) fn intercept(&self, request: &Request) -> Option<Result<Response>> {
        let refusal = if self.timeline.stage() >= Stage::Cancelling {
            Error::overloaded("The server is shutting down.")
        } else if request.admission.is_over_capacity {
            Error::overloaded("The server has too many requests in flight. Try again shortly.")
        } else if request.headers().len() > MOST_HEADERS {
            let message = format!("The request has more than {MOST_HEADERS} headers.");
            Error::new(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, message)
        } else {
            return self.cors.as_ref()?.preflight(request.method(), request.headers());
        };
        Some(Err(refusal))
    }
}
