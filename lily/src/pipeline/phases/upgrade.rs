//! The upgrade phase: after a 101, runs the new protocol on the connection. The request lasts until that protocol ends.

use std::pin::pin;
use std::task::Context;

use super::Owner;
use crate::error::{CancelReason, Error};
use crate::pipeline::protocol::{AnyProtocol, NextProtocol};
use crate::pipeline::{Disconnect, Exchange, RawConnection, Transport, Upgraded};
use crate::runtime::supervision::{Outcome, catch_panic, supervise};

impl<T: Transport> Owner<'_, T> {
    /// Runs the exchange's next protocol, if the response was a 101 (`is_switching`) and was sent. Otherwise drops it.
    pub(super) async fn upgrade(&mut self, is_switching: bool, exchange: &mut Exchange) {
        let Some(mut protocol) = exchange.next_protocol.take().and_then(NextProtocol::take) else {
            return;
        };
        if let Some(connection) = is_switching.then(|| self.transport.upgrade()).flatten() {
            self.countdown.cancellation.mark_upgraded();
            self.run_protocol(&mut *protocol, connection).await;
            if let Some(observation) = &mut exchange.observation {
                observation.has_ended_by_itself = self.reason().is_none();
            }
            // The request has no deadline any more, so nothing but this signal would stop its helper tasks.
            self.signal(CancelReason::ClientDisconnected);
        }
        let _ = catch_panic(|| drop(protocol));
    }

    async fn run_protocol(
        &mut self,
        protocol: &mut dyn AnyProtocol,
        (io, read_ahead): RawConnection,
    ) {
        let (name, route) = (protocol.name(), &self.route.endpoint.label);
        let cancellation = self.countdown.cancellation.clone();
        let disconnect =
            Disconnect { cancellation: cancellation.clone(), cancels: self.cancels_on_disconnect };
        // A helper task that holds the connection may raise the cancellation signal. Polling this future registers this
        // task to be woken then.
        let mut raised = pin!(async {
            cancellation.cancelled().await;
            std::future::pending::<()>().await;
        });
        let is_over = |cx: &mut Context<'_>| {
            let _ = raised.as_mut().poll(cx);
            self.countdown.poll_over(cx, self.alarm)
        };
        let failure =
            match supervise(protocol.run(Upgraded { io, read_ahead, disconnect }), is_over).await {
                Outcome::Returned(result) => result.err().filter(|error| !error.is_cancelled()),
                Outcome::Panicked(panic) => Some(Error::internal(panic)),
                Outcome::Dropped => {
                    tracing::warn!(
                        route,
                        "{name} handler dropped: it outlasted the cooperation window"
                    );
                    None
                }
            };
        if let Some(error) = &failure {
            tracing::error!(route, error = error.to_string(), "{name} handler failed");
            self.signal(CancelReason::RequestFailed);
        }
        let mut allowance = self.pipeline.timeline.allow(self.pipeline.cooperation);
        supervise(protocol.close(failure.is_some()), |cx| {
            self.alarm.poll_spent(cx, &mut allowance)
        })
        .await;
    }
}
