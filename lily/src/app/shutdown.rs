//! The app's part of shutdown: the delay before the drain, the work that each stage waits for, and the final log flush.
//! `drive_shutdown` moves through the stages.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::time::{Instant, sleep, timeout};
use tracing::Instrument;

use super::StartError;
use super::control::Control;
use super::process::Process;
use crate::runtime::supervision::{ShutdownReport, Workload, drive_shutdown};
use crate::runtime::time::Stage;
use crate::support::sync::lock;

impl Control {
    pub(super) async fn shut_down(&self, has_served: bool) {
        let (began, timeline) = (Instant::now(), &self.server.pipeline.timeline);
        let stages = async {
            if has_served {
                self.delay().await;
            } else {
                let failure = self.failure.get().cloned().unwrap_or(StartError::Closed);
                self.address.send_replace(Some(Err(failure)));
            }
            drive_shutdown(self, timeline, began, self.server.settings.shutdown.timeout).await
        };
        let report = stages.instrument(tracing::info_span!("shutdown")).await;
        if report.is_clean() {
            tracing::info!("{report}");
        } else {
            tracing::error!("{report}");
            Process::current().inspect(|process| process.note_unclean_shutdown());
        }
        // The flush gets half of the remaining time, so that `main` still has time to return.
        let limit = (timeline.end_of(Stage::Closed) - Instant::now()) / 2;
        let telemetry = Arc::clone(&self.telemetry);
        let _ =
            timeout(limit + limit / 2, tokio::task::spawn_blocking(move || telemetry.flush(limit)))
                .await;
        self.borrower.iter().for_each(|entry| drop(lock(entry).take()));
        self.shutdown.publish(report);
    }

    /// Keeps serving until load balancers have noticed that the app is no longer ready.
    async fn delay(&self) {
        let (pipeline, settings) = (&self.server.pipeline, &self.server.settings.shutdown);
        tracing::info!(in_flight = pipeline.load.in_flight.count(), "shutting down");
        let delay = if self.polls.is_recent() { settings.delay_if_polled } else { settings.delay };
        if !delay.is_zero() {
            tracing::info!(
                ?delay,
                "serving on until load balancers notice; a second signal skips this"
            );
            pipeline.timeline.begin_delay();
            self.hurry.run_until_cancelled(sleep(delay)).await;
        }
    }
}

impl Workload for Control {
    async fn ended(&self, stage: Stage) {
        match stage {
            Stage::Draining => _ = self.hurry.run_until_cancelled(self.server.quiet()).await,
            Stage::Cancelling => self.server.quiet().await,
            _ => {
                for service in &self.background {
                    service.activity.running.empty().await;
                }
                if self.borrower.is_none() {
                    self.container.instances().activities.ended(|activity| activity.is_job).await;
                }
            }
        }
    }

    async fn dispose(&self) -> ShutdownReport {
        let instances = self.container.instances();
        let pipelines =
            || std::iter::once(&self.server).chain(&self.admin).map(|server| &server.pipeline);
        let mut report = std::mem::take(&mut *lock(&self.draft));
        report.requests_finished = pipelines().map(|it| it.finished.load(Ordering::Relaxed)).sum();
        report.requests_cancelled =
            pipelines().map(|it| it.cancelled.load(Ordering::Relaxed)).sum();
        if self.borrower.is_none() {
            instances.dispose_into(&mut report).await;
        } else {
            let routes = pipelines()
                .flat_map(|it| &it.routes)
                .chain([&self.server.pipeline.unmatched])
                .map(|it| &it.endpoint.activity);
            let activities = routes.chain(self.background.iter().map(|service| &service.activity));
            report.still_running.extend(activities.filter_map(|activity| activity.describe()));
            instances.supervisor.cleanup_log.report(&mut report);
        }
        report
    }
}
