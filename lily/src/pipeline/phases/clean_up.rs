//! The clean-up phase: after the response, waits for the request's helper tasks, then runs the termination hooks, then
//! disposes the scope.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tracing::Instrument;

use crate::error::CancelReason;
use crate::pipeline::{Exchange, Pipeline, Step, TerminationContext, TerminationReason};
use crate::runtime::cancellation::Countdown;
use crate::runtime::supervision::{Cleanup, Outcome, supervise};
use crate::runtime::time::{Alarm, Stage};
use crate::web::request::Tasks;

/// A request whose response has ended. It counts as in flight until `finish`.
pub(super) struct PendingCleanup {
    pub(super) countdown: Countdown,
    pub(super) reason: TerminationReason,
    pub(super) exchange: Box<Exchange>,
}

impl PendingCleanup {
    /// Ends the request at once if nothing needs awaiting, and returns its exchange for reuse. Otherwise cleans up in a
    /// new task, so that the client's next request does not wait.
    #[inline]
    pub(super) fn clean_up(mut self, pipeline: &Arc<Pipeline>) -> Option<Box<Exchange>> {
        let instances = &pipeline.route(self.exchange.route).endpoint.instances;
        let request = &mut self.exchange.request;
        if request.tasks.as_ref().is_none_or(Tasks::try_close)
            && !self.exchange.invocations.any_open()
            && !request.scope.needs_disposal(instances)
        {
            request.cancellation.seal();
            request.scope.release(instances, &pipeline.timeline);
            self.finish(pipeline);
            return Some(self.exchange);
        }
        self.spawn(Arc::clone(pipeline));
        None
    }

    fn spawn(mut self, pipeline: Arc<Pipeline>) {
        let clean_up = async move {
            let instances = &pipeline.route(self.exchange.route).endpoint.instances;
            let mut cleanup =
                Cleanup::new(&instances.supervisor.cleanup_log, Arc::clone(&pipeline.timeline));
            self.await_helpers(&mut cleanup.alarm).await;
            self.countdown.cancellation.seal();
            self.run_hooks(&pipeline, &mut cleanup).await;
            self.exchange.request.scope.dispose(instances, &mut cleanup).await;
            self.finish(&pipeline);
        };
        tokio::spawn(clean_up.in_current_span());
    }

    async fn await_helpers(&mut self, alarm: &mut Alarm) {
        let Some(tasks) = &self.exchange.request.tasks else { return };
        if let Outcome::Dropped =
            supervise(tasks.ended(), |cx| self.countdown.poll_over(cx, alarm)).await
        {
            tasks.abort();
            // No timeout: an aborted task may still be running, and the scope must outlive every task that uses it.
            tasks.ended().await;
        }
    }

    async fn run_hooks(&mut self, pipeline: &Pipeline, cleanup: &mut Cleanup<'_>) {
        let route = pipeline.route(self.exchange.route);
        let (cleanup_log, label) =
            (&route.endpoint.instances.supervisor.cleanup_log, &route.endpoint.label);
        while let Some((position, mut state)) = self.exchange.invocations.pop_open() {
            let Step::Middleware(middleware) = &route.steps[position] else { continue };
            let was_abandoned = self.exchange.invocations.was_abandoned(position);
            let reason = if was_abandoned { TerminationReason::Abandoned } else { self.reason };
            let context =
                TerminationContext { request: &self.exchange.request, state: &mut state, reason };
            let what = fmt::from_fn(|f| {
                write!(f, "the termination hook of {} on {label}", middleware.key())
            });
            cleanup.run(what, |signal| middleware.terminate(context, signal)).await;
            cleanup_log.release(state, label, &pipeline.timeline);
        }
    }

    fn finish(&mut self, pipeline: &Pipeline) {
        let endpoint = &pipeline.route(self.exchange.route).endpoint;
        while let Some(local) = self.exchange.request.locals.pop() {
            endpoint.instances.supervisor.cleanup_log.release(
                local,
                &endpoint.label,
                &pipeline.timeline,
            );
        }
        if pipeline.timeline.stage() > Stage::Serving {
            let was_cancelled =
                self.countdown.cancellation.raised() == Some(CancelReason::Shutdown);
            let count = if was_cancelled { &pipeline.cancelled } else { &pipeline.finished };
            count.fetch_add(1, Ordering::Relaxed);
        }
        if let (Some(mut observation), Some(telemetry)) =
            (self.exchange.observation.take(), &pipeline.telemetry)
        {
            telemetry.finished(&mut observation, &self.exchange.request);
        }
        self.exchange.request.end();
        self.exchange.release_slot();
    }
}
