//! The owner of a request: it runs the application, delivers the response and starts the cleanup,
//! whatever the transport does meanwhile.
//!
//! It runs in the connection's or the stream's own task, and nothing ever drops it half-way.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::StatusCode;
use tokio::sync::oneshot;
use tokio::time::Instant;
use tracing::{Instrument, Span};

use super::cleanup::PendingCleanup;
use super::route::Route;
use super::{Delivery, Exchange, Next, Outgoing, Pipeline, TerminationReason, Transport};
use crate::error::{CancelReason, Cancelled, Error};
use crate::runtime::cancellation::Countdown;
use crate::runtime::load::{Cut, Shortage, Turn};
use crate::runtime::supervision::{Outcome, contain, poll_supervised};
use crate::runtime::time::{Alarm, Allowance, Stage};
use crate::web::request::{Request, Takeover, Tasks};
use crate::web::response::Response;

struct Owner<'a, T> {
    pipeline: &'a Pipeline,
    route: &'a Route,
    transport: &'a mut T,
    alarm: &'a mut Alarm,
    countdown: Countdown,
    cancels_on_disconnect: bool,
    has_panicked: bool,
}

impl Pipeline {
    /// Sees one request through. It returns when the transport is free again; cleanup that has to
    /// wait for something goes on in a task of its own. Otherwise the exchange is vacant again.
    #[inline]
    pub(crate) fn serve(
        self: &Arc<Self>,
        mut exchange: Box<Exchange>,
        transport: &mut impl Transport,
        alarm: &mut Alarm,
    ) -> impl Future<Output = Option<Box<Exchange>>> {
        let span = match &self.observer {
            Some(observer) if !exchange.request.endpoint().is_health_check => {
                exchange.observation.insert(observer.begin(&mut exchange.request)).span.clone()
            }
            _ => Span::none(),
        };
        self.own(exchange, transport, alarm).instrument(span)
    }

    async fn own(
        self: &Arc<Self>,
        mut exchange: Box<Exchange>,
        transport: &mut impl Transport,
        alarm: &mut Alarm,
    ) -> Option<Box<Exchange>> {
        let route = &self.routes[exchange.route];
        let mut owner = Owner {
            pipeline: self,
            route,
            transport,
            alarm,
            countdown: Countdown::new(exchange.request.cancellation.clone(), self.cooperation),
            cancels_on_disconnect: route.cancels_on_disconnect(exchange.request.method()),
            has_panicked: false,
        };
        if let Some(cors) = &route.cors {
            cors.grant_if_listed(&mut exchange.request);
        }
        if exchange.request.admission.is_over_capacity && !route.endpoint.is_health_check {
            exchange.request.admission.is_over_capacity = !Box::pin(self.load.finds_place()).await;
        }
        let mut refusal = self.refusal(&exchange);
        if self.load.queue.is_closed() && refusal.is_none() && !route.endpoint.is_health_check {
            refusal = Box::pin(owner.wait_to_begin(&exchange)).await;
        }
        let mut response = match refusal {
            Some(refusal) => route.render(refusal, &exchange.request),
            None => {
                let outcome = {
                    let mut chain = pin!(Some(Next { route, position: 0 }.run(&mut exchange)));
                    poll_fn(|cx| {
                        poll_supervised(chain.as_mut(), cx, |cx| owner.poll_execution_over(cx))
                    })
                    .await
                };
                match outcome {
                    Outcome::Returned(response) if !response.status().is_informational() => {
                        response
                    }
                    outcome => owner.stand_in_for(outcome, &exchange.request),
                }
            }
        };
        let reason = match owner.reason() {
            _ if owner.has_panicked => TerminationReason::Panicked,
            reason => reason.map_or(TerminationReason::Abandoned, Into::into),
        };
        #[cfg(feature = "cookies")]
        if let Err(error) = exchange.request.write_cookies(response.headers_mut()) {
            response = route.render(error, &exchange.request);
        }
        if let Some(cors) = &route.cors {
            cors.decorate(exchange.request.grant.take(), response.headers_mut());
        }
        if let Some(observation) = &mut exchange.observation {
            observation.stamp(&mut response);
        }
        let mut sending = owner.commit(response, &mut exchange);
        let delivery = poll_fn(|cx| owner.poll_delivery(cx, &mut sending, &exchange.request)).await;
        let is_cut = !matches!(delivery, Some(Delivery::Sent));
        if is_cut || sending.is_events {
            owner.conclude(delivery);
        }
        if let (Some(observation), Some(observer)) = (&mut exchange.observation, &self.observer) {
            observer.responded(observation, &exchange.request, is_cut);
        }
        if let Some(takeover) = exchange.request.takeover.take() {
            Box::pin(owner.hand_over(takeover, sending.is_switching, &mut exchange)).await;
        }
        if let Some(reader) = &mut sending.body_reader {
            poll_fn(|cx| owner.poll_body_read(cx, reader)).await;
        }
        PendingCleanup { exchange, countdown: owner.countdown, reason }.clean_up(self)
    }
}

/// What the owner remembers of a committed response.
struct Sending {
    is_events: bool,
    is_switching: bool,
    /// A response that was complete only after the signal is not cut when the window ends.
    is_late_and_whole: bool,
    extension: Option<Allowance>,
    /// Closes when the `BodyStream` that the application took has ended.
    body_reader: Option<oneshot::Receiver<()>>,
}

impl<T: Transport> Owner<'_, T> {
    /// Waits in the queue, and gives the refusal of a request that is not to begin after all.
    async fn wait_to_begin(&mut self, exchange: &Exchange) -> Option<Error> {
        let load = &self.pipeline.load;
        let mut turn = match load.queue.join(self.transport.lane()) {
            Turn::Now => return None,
            Turn::Later(turn) => turn,
            Turn::Never => return Some(load.refuse(Shortage::Processor)),
        };
        let may_begin = poll_fn(|cx| {
            self.transport.attend(cx);
            let is_unwanted = self.transport.is_reset()
                || self.transport.client_left() && load.queue.is_overloaded();
            if is_unwanted && self.cancels_on_disconnect {
                self.client_left();
            }
            if self.countdown.poll_signal(cx, self.alarm).is_ready() {
                return Poll::Ready(false);
            }
            Pin::new(&mut turn).poll(cx).map(|turn| turn.is_ok())
        });
        match (may_begin.await, self.reason()) {
            (true, _) => self.pipeline.refusal(exchange),
            (false, Some(CancelReason::Shutdown)) => Some(Cancelled(CancelReason::Shutdown).into()),
            // Also at the deadline, since nothing has run and so the client may try again.
            (false, _) => Some(load.refuse(Shortage::Processor)),
        }
    }

    /// The response for an execution that gave none that can be sent.
    #[cold]
    fn stand_in_for(&mut self, outcome: Outcome<Response>, request: &Request) -> Response {
        let error = match outcome {
            Outcome::Returned(response)
                if response.status() == StatusCode::SWITCHING_PROTOCOLS
                    && request.takeover.is_some() =>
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

    fn poll_execution_over(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.transport.attend(cx);
        if self.transport.client_left() {
            self.client_left();
        }
        self.countdown.poll_over(cx, self.alarm)
    }

    #[inline]
    fn commit(&mut self, response: Response, exchange: &mut Exchange) -> Sending {
        let response = Outgoing::frame(response, &exchange.request);
        let reason = self.reason();
        if reason == Some(CancelReason::DeadlineExceeded) {
            let (route, status) = (&self.route.endpoint.label, response.status().as_u16());
            let timeout = self.route.timeout;
            tracing::warn!(
                route,
                status,
                ?timeout,
                "request ran past its deadline; `#[timeout]` gives a route more time"
            );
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

    /// Ready with how delivery ended, or with `None` when its time is up.
    #[inline]
    fn poll_delivery(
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

    /// Keeps the request's body coming for a helper that still reads it after the response.
    fn poll_body_read(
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

    /// Runs what takes the connection over, if the 101 for it was sent.
    async fn hand_over(&mut self, takeover: Takeover, is_switching: bool, exchange: &mut Exchange) {
        let Some(connection) = is_switching.then(|| self.transport.upgrade()).flatten() else {
            let _ = contain(|| drop(takeover));
            return;
        };
        self.countdown.cancellation.leave_deadline();
        takeover.run(connection, self.cancels_on_disconnect, &mut self.countdown, self.alarm).await;
        if self.reason().is_none() {
            // It ended by itself, so the signal below is not to be counted as a cancellation.
            exchange.observation = None;
        }
        // With no deadline, nothing else would end its helpers.
        self.signal(CancelReason::ClientDisconnected);
    }

    /// Says how the response ended, and cuts it if it was not sent.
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
                // Evictions come in floods, and have one warning for all.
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

    /// An event stream has no end to wait for, so the drain and a half-close stop it too. Tells
    /// whether it must be cut, because its client has left and its route takes no signal for that.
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

    /// The time for sending a response that was completed after the signal: as long as the window
    /// again. A client that only half-closed is still reading, and keeps its deadline.
    fn extension(&self) -> Allowance {
        let deadline = self.countdown.cancellation.deadline();
        let kept = deadline.filter(|_| self.reason() == Some(CancelReason::ClientDisconnected));
        let left = kept.map(|deadline| deadline - Instant::now()).unwrap_or_default();
        self.pipeline.timeline.allow(left.max(self.pipeline.cooperation))
    }

    fn client_left(&self) {
        if self.cancels_on_disconnect {
            self.signal(CancelReason::ClientDisconnected);
        }
    }

    fn signal(&self, reason: CancelReason) {
        self.countdown.cancellation.raise(reason);
    }

    fn reason(&self) -> Option<CancelReason> {
        self.countdown.cancellation.raised()
    }
}
