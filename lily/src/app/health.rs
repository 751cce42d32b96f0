//! The routes for liveness and readiness probes.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use crate::error::{Error, Location, Result};
use crate::pipeline::{Handler, MountKind};
use crate::routes::{Mount, Side};
use crate::support::sync::lock;
use crate::web::request::Request;
use crate::web::response::{IntoResponse, Response};

/// How long the result of the checks is cached. The route has no guard, so anyone could otherwise run them at will.
const VERDICT_LIFE: Duration = Duration::from_secs(1);
/// The timeout of each service's `check`.
const CHECK_LIMIT: Duration = Duration::from_secs(2);
/// A load balancer polls at least twice a minute, so after this long without a poll none is assumed to be polling.
const LONGEST_POLL_INTERVAL: Duration = Duration::from_secs(35);

/// When the readiness route was last requested. Shutdown uses this to choose its delay.
#[derive(Default)]
pub(super) struct Polls(std::sync::Mutex<Option<Instant>>);

impl Polls {
    pub(super) fn is_recent(&self) -> bool {
        lock(&self.0).is_some_and(|last| last.elapsed() < LONGEST_POLL_INTERVAL)
    }
}

struct Readiness {
    polls: Arc<Polls>,
    closing: CancellationToken,
    /// The cached result and its time. Locked while the checks run, so that concurrent probes share one run.
    verdict: Mutex<Option<(Instant, bool)>>,
}

struct Liveness;

pub(super) fn routes(
    location: Location,
    closing: CancellationToken,
    polls: Arc<Polls>,
) -> [Mount; 2] {
    let readiness = Readiness { polls, closing, verdict: Mutex::new(None) };
    [
        Mount::new("/health/live", location, Liveness).on(Side::AdminIfAny),
        Mount::new("/health/ready", location, readiness).on(Side::AdminIfAny),
    ]
}

impl Handler for Liveness {
    fn name(&self) -> String {
        "liveness".to_owned()
    }

    fn kind(&self) -> MountKind {
        MountKind::HealthCheck
    }

    async fn handle(&self, _: &mut Request) -> Result<Response> {
        "live".into_response()
    }
}

impl Handler for Readiness {
    fn name(&self) -> String {
        "readiness".to_owned()
    }

    fn kind(&self) -> MountKind {
        MountKind::HealthCheck
    }

    async fn handle(&self, request: &mut Request) -> Result<Response> {
        *lock(&self.polls.0) = Some(Instant::now());
        let is_ready = async {
            let mut verdict = self.verdict.lock().await;
            match *verdict {
                Some((reached, is_ready)) if reached.elapsed() < VERDICT_LIFE => is_ready,
                _ => {
                    let is_ready = check_services(request).await;
                    *verdict = Some((Instant::now(), is_ready));
                    is_ready
                }
            }
        };
        match self.closing.run_until_cancelled(is_ready).await {
            Some(true) => "ready".into_response(),
            Some(false) => Err(Error::unavailable("A service is not ready.")),
            None => Err(Error::unavailable("The server is shutting down.")),
        }
    }
}

/// Runs the `check` of every singleton concurrently, each in a task that the request tracks.
async fn check_services(request: &mut Request) -> bool {
    let checks = request.endpoint().instances.checks(&request.cancellation);
    let running: Vec<_> = (checks.into_iter())
        .map(|(service, check)| (service, request.tasks().spawn(timeout(CHECK_LIMIT, check))))
        .collect();
    let mut is_ready = true;
    for (service, check) in running {
        let error = match check.await {
            Ok(Ok(Ok(()))) => continue,
            Ok(Ok(Err(error))) => error.to_string(),
            Ok(Err(_)) => format!("no answer in {CHECK_LIMIT:?}"),
            Err(panic) => panic.to_string(),
        };
        tracing::warn!(service, error, "a readiness check failed");
        is_ready = false;
    }
    is_ready
}
