//! Execute: what the owner watches while the route's chain runs, and what it answers if that gives no response.

use std::task::{Context, Poll};

use http::StatusCode;

use super::Owner;
use crate::error::{CancelReason, Cancelled, Error};
use crate::pipeline::{Exchange, TerminationReason, Transport};
use crate::runtime::supervision::Outcome;
use crate::web::request::Tasks;
use crate::web::response::Response;

impl<T: Transport> Owner<'_, T> {
    /// The response for an execution that gave none that can be sent.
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
                return response;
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

    /// Ready when the chain is to be dropped.
    pub(super) fn poll_execution_over(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.transport.attend(cx);
        if self.transport.client_left() {
            self.client_left();
        }
        self.countdown.poll_over(cx, self.alarm)
    }

    /// What the termination hooks of unfinished middleware are to be told.
    #[inline]
    pub(super) fn termination_reason(&self) -> TerminationReason {
        match self.reason() {
            _ if self.has_panicked => TerminationReason::Panicked,
            reason => reason.map_or(TerminationReason::Abandoned, Into::into),
        }
    }
}
