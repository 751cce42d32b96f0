//! The execute phase: watches the client, the deadline and shutdown while the route's guards, middleware and action
//! run, and makes an error response if they produce no usable one.

use std::task::{Context, Poll};

use http::StatusCode;

use super::Owner;
use crate::error::{CancelReason, Cancelled, Error};
use crate::pipeline::protocol::may_switch;
use crate::pipeline::{Exchange, TerminationReason, Transport};
use crate::runtime::supervision::Outcome;
use crate::web::request::Tasks;
use crate::web::response::Response;

impl<T: Transport> Owner<'_, T> {
    /// The response for an execution that panicked, was dropped or returned a 1xx status. A 101 with a protocol to
    /// switch to passes unchanged if the request can switch.
    #[cold]
    pub(super) fn response_for(
        &mut self,
        outcome: Outcome<Response>,
        exchange: &Exchange,
    ) -> Response {
        let request = &exchange.request;
        let error = match outcome {
            Outcome::Returned(response)
                if response.status() == StatusCode::SWITCHING_PROTOCOLS
                    && exchange.next_protocol.is_some() =>
            {
                if may_switch(request) {
                    return response;
                }
                Error::new(
                    StatusCode::UPGRADE_REQUIRED,
                    "This route needs HTTP/1.1 and an `Upgrade` header.",
                )
            }
            Outcome::Returned(_) => Error::internal("a 1xx status is not a final response"),
            Outcome::Panicked(panic) => {
                self.has_panicked = true;
                self.signal(CancelReason::RequestFailed);
                Error::internal(panic)
            }
            Outcome::Dropped => {
                request.tasks.iter().for_each(Tasks::abort);
                Cancelled(self.reason().unwrap_or(CancelReason::DeadlineExceeded)).into()
            }
        };
        self.route.render(error, request)
    }

    /// Ready once the cooperation window after the cancellation signal is over, and the route's future must be dropped.
    pub(super) fn poll_execution_over(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.transport.attend(cx);
        if self.transport.client_left() {
            self.client_left();
        }
        self.countdown.poll_over(cx, self.alarm)
    }

    /// The reason to pass to the termination hooks of middleware that never returned.
    #[inline]
    pub(super) fn termination_reason(&self) -> TerminationReason {
        match self.reason() {
            _ if self.has_panicked => TerminationReason::Panicked,
            reason => reason.map_or(TerminationReason::Abandoned, Into::into),
        }
    }
}
