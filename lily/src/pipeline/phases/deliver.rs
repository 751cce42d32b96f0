//! The deliver phase: hands the response to the transport, and watches the client, the deadline and shutdown until the
//! response is sent or aborted.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::StatusCode;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::Owner;
use crate::error::CancelReason;
use crate::pipeline::{Delivery, Exchange, Outgoing, Transport};
use crate::runtime::load::Cut;
use crate::runtime::time::{Allowance, Stage};
use crate::web::request::{Request, Tasks};
use crate::web::response::Response;

/// The state of a response that has been handed to the transport.
pub(super) struct Sending {
    is_events: bool,
    pub(super) is_switching: bool,
    /// The body is in memory, and the response was produced after the cancellation signal. Such a response gets an
    /// `extension` when the cooperation window ends, instead of being aborted.
    is_late_and_whole: bool,
    extension: Option<Allowance>,
    /// Closes when the `BodyStream` that the application took has ended.
    pub(super) body_reader: Option<oneshot::Receiver<()>>,
}

impl<T: Transport> Owner<'_, T> {
    #[inline]
    pub(super) fn commit(&mut self, response: Response, exchange: &mut Exchange) -> Sending {
        let response = Outgoing::frame(response, &exchange.request);
        let reason = self.reason();
        if reason == Some(CancelReason::DeadlineExceeded) {
            self.log_lateness(response.status(), &exchange.request);
        }
        let body = response.body();
        let (is_body_unread, body_reader) = exchange.request.discard_body();
        let sending = Sending {
            body_reader,
            is_events: body.is_events(),
            is_switching: response.status() == StatusCode::SWITCHING_PROTOCOLS,
            is_late_and_whole: reason.is_some() && body.length().is_some(),
            extension: None,
        };
        if !exchange.invocations.any_open() {
            exchange.request.release_head();
        }
        self.transport.commit(response, is_body_unread);
        sending
    }

    #[cold]
    fn log_lateness(&self, status: StatusCode, request: &Request) {
        let (route, status) = (&self.route.endpoint.label, status.as_u16());
        let timeout = self.route.timeout_of(request);
        if timeout < self.route.timeout {
            tracing::info!(route, status, ?timeout, "request ran past its caller's deadline");
        } else {
            tracing::warn!(
                route,
                status,
                ?timeout,
                "request ran past its deadline; `#[timeout]` gives a route more time"
            );
        }
    }

    /// Ready with how delivery ended, or with `None` if it timed out.
    #[inline]
    pub(super) fn poll_delivery(
        &mut self,
        cx: &mut Context<'_>,
        sending: &mut Sending,
        request: &Request,
    ) -> Poll<Option<Delivery>> {
        if let Poll::Ready(delivery) = self.transport.poll_delivery(cx) {
            return Poll::Ready(Some(delivery));
        }
        if sending.is_events && self.watch_events(cx) {
            return Poll::Ready(Some(Delivery::Broken));
        }
        let extension = match &mut sending.extension {
            Some(extension) => extension,
            None => {
                ready!(self.countdown.poll_over(cx, self.alarm));
                request.tasks.iter().for_each(Tasks::abort);
                if !sending.is_late_and_whole {
                    return Poll::Ready(None);
                }
                sending.extension.insert(self.extension())
            }
        };
        self.alarm.poll_spent(cx, extension).map(|()| None)
    }

    /// Keeps polling the transport while a helper task still reads the request's body after the response.
    pub(super) fn poll_body_read(
        &mut self,
        cx: &mut Context<'_>,
        reader: &mut oneshot::Receiver<()>,
    ) -> Poll<()> {
        if let Poll::Ready(ending) = Pin::new(reader).poll(cx) {
            if ending.is_ok() {
                self.transport.body_was_read();
            }
            return Poll::Ready(());
        }
        self.transport.attend(cx);
        if self.transport.may_receive_body() {
            self.countdown.poll_over(cx, self.alarm)
        } else {
            Poll::Ready(())
        }
    }

    #[inline(always)]
    pub(super) fn end_delivery(
        &mut self,
        delivery: Option<Delivery>,
        sending: &Sending,
        exchange: &mut Exchange,
    ) {
        let is_cut = !matches!(delivery, Some(Delivery::Sent));
        if is_cut || sending.is_events {
            self.conclude(delivery);
        }
        if let (Some(observation), Some(telemetry)) =
            (&mut exchange.observation, &self.pipeline.telemetry)
        {
            telemetry.responded(observation, &exchange.request, is_cut);
        }
    }

    /// Logs how the response ended, and aborts it on the transport if it was not sent in full.
    #[cold]
    fn conclude(&mut self, delivery: Option<Delivery>) {
        let (route, timeout) = (&self.route.endpoint.label, self.route.timeout);
        match delivery {
            Some(Delivery::Sent) => {
                if self.reason() == Some(CancelReason::DeadlineExceeded) {
                    tracing::info!(
                        route,
                        ?timeout,
                        "event stream ended at its deadline; `#[timeout]` gives a route more time"
                    );
                }
                return;
            }
            Some(Delivery::Broken) => self.client_left(),
            Some(Delivery::Cut(cut)) => {
                // Evictions are not logged here: they come in bursts, and `Load` logs one warning for many.
                if cut == Cut::Stalled {
                    tracing::info!(
                        route,
                        "response cut: its client took nothing for `server.stall_timeout`"
                    );
                }
                self.client_left();
            }
            Some(Delivery::Failed(error)) if !error.is_cancelled() => {
                tracing::error!(
                    route,
                    error = error.to_string(),
                    "response cut: its stream failed"
                );
                self.signal(CancelReason::RequestFailed);
            }
            Some(Delivery::Failed(_)) | None => match self.reason() {
                Some(CancelReason::DeadlineExceeded) => {
                    tracing::warn!(
                        route,
                        ?timeout,
                        "response cut at its deadline; `#[timeout]` gives a route more time"
                    );
                }
                reason => tracing::info!(route, ?reason, "response cut"),
            },
        }
        self.transport.cut();
    }

    /// An event stream never ends by itself, so it is cancelled as soon as shutdown begins to drain or the client
    /// half-closes. Returns `true` if the stream must be aborted, because the client has left and the route does not
    /// cancel on a disconnect.
    fn watch_events(&mut self, cx: &mut Context<'_>) -> bool {
        if self.alarm.watch_stage(cx) > Stage::Serving {
            self.signal(CancelReason::Shutdown);
        }
        if self.transport.client_left() {
            self.client_left();
            return !self.cancels_on_disconnect;
        }
        false
    }

    /// The extra time for sending a response that was produced after the cancellation signal: one more cooperation
    /// window. After a disconnect it lasts at least until the deadline, because a client that only half-closed is still
    /// reading.
    fn extension(&self) -> Allowance {
        let deadline = self.countdown.cancellation.deadline();
        let kept = deadline.filter(|_| self.reason() == Some(CancelReason::ClientDisconnected));
        let left = kept.map(|deadline| deadline - Instant::now()).unwrap_or_default();
        self.pipeline.timeline.allow(left.max(self.pipeline.cooperation))
    }
}
