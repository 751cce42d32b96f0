//! The phases of a request, and its *owner*: the future (`Pipeline::own`) that runs them in order, even if the client
//! disconnects.
//!
//! The owner runs in the connection's or the stream's own task, and nothing ever drops it half-way.

mod admit;
mod clean_up;
mod deliver;
mod execute;
mod finalize;
mod upgrade;

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;

use tracing::{Instrument, Span};

pub(crate) use self::admit::Peer;
use self::clean_up::PendingCleanup;
use super::{Exchange, Next, Pipeline, Route, Transport};
use crate::error::CancelReason;
use crate::runtime::cancellation::Countdown;
use crate::runtime::supervision::{Outcome, poll_supervised};
use crate::runtime::time::Alarm;

/// What the phases of one request share.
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
    /// Runs a request that [`admit`](Self::admit) has counted through all its phases. Completes when the transport is
    /// free again. Returns the exchange for reuse by the next request, or `None` if cleanup continues in another task.
    #[inline]
    pub(crate) fn serve(
        self: &Arc<Self>,
        mut exchange: Box<Exchange>,
        transport: &mut impl Transport,
        alarm: &mut Alarm,
    ) -> impl Future<Output = Option<Box<Exchange>>> {
        let span = match &self.telemetry {
            Some(telemetry) if !self.route(exchange.route).is_health_check => {
                exchange.observation.insert(telemetry.begin(&mut exchange.request)).span.clone()
            }
            _ => Span::none(),
        };
        self.own(exchange, transport, alarm).instrument(span)
    }

    /// The request's owner. The common phases are polled directly from here, because a nested future would cost a copy
    /// of its state.
    async fn own(
        self: &Arc<Self>,
        mut exchange: Box<Exchange>,
        transport: &mut impl Transport,
        alarm: &mut Alarm,
    ) -> Option<Box<Exchange>> {
        let route = self.route(exchange.route);
        let mut owner = Owner {
            pipeline: self,
            route,
            transport,
            alarm,
            countdown: Countdown::new(exchange.request.cancellation.clone(), self.cooperation),
            cancels_on_disconnect: route.cancels_on_disconnect(&exchange.request),
            has_panicked: false,
        };

        // Admit.
        let refusal = match owner.must_wait(&exchange) {
            true => Box::pin(owner.wait_for_admission(&mut exchange)).await,
            false => owner.refusal(&exchange),
        };
        let was_refused = refusal.is_some();

        // Execute.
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
                    outcome => owner.response_for(outcome, &exchange),
                }
            }
        };
        let reason = owner.termination_reason();

        // Finalize.
        owner.finalize(&mut response, &mut exchange, was_refused);

        // Deliver.
        let mut sending = owner.commit(response, &mut exchange);
        let delivery = poll_fn(|cx| owner.poll_delivery(cx, &mut sending, &exchange.request)).await;
        owner.end_delivery(delivery, &sending, &mut exchange);

        // Upgrade.
        if exchange.next_protocol.is_some() {
            Box::pin(owner.upgrade(sending.is_switching, &mut exchange)).await;
        }

        // Clean up.
        if let Some(reader) = &mut sending.body_reader {
            poll_fn(|cx| owner.poll_body_read(cx, reader)).await;
        }
        PendingCleanup { exchange, countdown: owner.countdown, reason }.clean_up(self)
    }
}

impl<T: Transport> Owner<'_, T> {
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
