//! The one driver of shutdown, for an app and for a container.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::{ShutdownError, ShutdownReport};
use crate::runtime::time::{Stage, Timeline};

/// One shutdown as its callers see it: anyone may request it, only the first to `claim` it drives it, and all share its
/// report.
#[derive(Default)]
pub(crate) struct Shutdown {
    pub(crate) requested: CancellationToken,
    has_driver: AtomicBool,
    report: watch::Sender<Option<ShutdownReport>>,
}

impl Shutdown {
    /// A separate shutdown that is also requested whenever `self` is.
    pub(crate) fn child(&self) -> Self {
        Self { requested: self.requested.child_token(), ..Self::default() }
    }

    /// Returns true to the first caller only, which must then drive the shutdown and publish its report.
    pub(crate) fn claim(&self) -> bool {
        !self.has_driver.swap(true, Ordering::SeqCst)
    }

    pub(crate) fn publish(&self, report: ShutdownReport) {
        self.report.send_replace(Some(report));
    }

    /// Waits for the report, which is an error unless it is clean.
    pub(crate) fn result(
        &self,
    ) -> impl Future<Output = Result<ShutdownReport, ShutdownError>> + use<> {
        let mut published = self.report.subscribe();
        async move {
            let report = published.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
            let report = report.unwrap_or_else(|| ShutdownReport {
                failures: vec!["the runtime ended before shutdown did".to_owned()],
                ..ShutdownReport::default()
            });
            if report.is_clean() { Ok(report) } else { Err(ShutdownError(Arc::new(report))) }
        }
    }
}

/// What `drive_shutdown` shuts down: an app, or a container's instances.
pub(crate) trait Workload {
    /// Waits until the work that belongs to `stage` has ended.
    fn ended(&self, stage: Stage) -> impl Future<Output = ()> + Send;

    /// Disposes the workload's own services, and reports how everything ended.
    fn dispose(&self) -> impl Future<Output = ShutdownReport> + Send;
}

/// Takes `workload` through the stages. Each ends when its work has, or when its share of `timeout` is used up.
pub(crate) async fn drive_shutdown(
    workload: &impl Workload,
    timeline: &Timeline,
    began: Instant,
    timeout: Duration,
) -> ShutdownReport {
    timeline.begin_shutdown(timeout.saturating_sub(began.elapsed()));
    for stage in [Stage::Draining, Stage::Cancelling, Stage::StoppingBackground] {
        timeline.advance(stage);
        let _ = timeout_at(timeline.end_of(stage), workload.ended(stage)).await;
    }
    let background_ends = timeline.end_of(Stage::StoppingBackground);
    timeline.advance(Stage::Disposing);
    // Only now are new jobs and tracked tasks refused, so one may have begun since the last wait ended.
    if Instant::now() < background_ends {
        let _ = timeout_at(background_ends, workload.ended(Stage::StoppingBackground)).await;
    }
    let report = workload.dispose().await;
    timeline.advance(Stage::Closed);
    ShutdownReport { elapsed: began.elapsed(), ..report }
}
