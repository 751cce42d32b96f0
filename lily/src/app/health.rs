//! The routes for liveness and readiness probes.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use crate::container::Instance;
use crate::error::{Error, Location, Result};
use crate::pipeline::{Mount, MountKind};
use crate::support::sync::{BoxFuture, lock};
use crate::web::request::Request;
use crate::web::response::{IntoResponse, Response};

/// Anyone can ask, so the checks' verdict stands for this long.
const VERDICT_LIFE: Duration = Duration::from_secs(1);
const CHECK_LIMIT: Duration = Duration::from_secs(2);
/// Load balancers ask at least twice a minute.
const LONGEST_POLL_INTERVAL: Duration = Duration::from_secs(35);

/// When readiness was last asked for.
#[derive(Default)]
pub(super) struct Polls(std::sync::Mutex<Option<Instant>>);

impl Polls {
    pub(super) fn are_going_on(&self) -> bool {
        lock(&self.0).is_some_and(|last| last.elapsed() < LONGEST_POLL_INTERVAL)
    }
}

struct Readiness {
    polls: Arc<Polls>,
    closing: CancellationToken,
    /// Held while the checks run, so that probes which come together share them.
    verdict: Mutex<Option<(Instant, bool)>>,
}

pub(super) fn routes(
    location: Location,
    closing: CancellationToken,
    polls: Arc<Polls>,
) -> [Mount; 2] {
    let readiness: Instance = Arc::new(Readiness { polls, closing, verdict: Mutex::new(None) });
    let probe = |prefix, name: &str, call| Mount {
        prefix,
        name: name.to_owned(),
        location,
        kind: MountKind::Probe,
        target: Ok((Arc::clone(&readiness), call)),
    };
    [probe("/health/live", "liveness", live as _), probe("/health/ready", "readiness", ready as _)]
}

fn live<'a>(_: &'a Instance, _: &'a mut Request) -> BoxFuture<'a, Result<Response>> {
    Box::pin(async { "live".into_response() })
}

fn ready<'a>(readiness: &'a Instance, request: &'a mut Request) -> BoxFuture<'a, Result<Response>> {
    let Readiness { polls, closing, verdict } =
        readiness.downcast_ref().expect("it was mounted with one");
    *lock(&polls.0) = Some(Instant::now());
    let is_ready = async {
        let mut verdict = verdict.lock().await;
        match *verdict {
            Some((reached, is_ready)) if reached.elapsed() < VERDICT_LIFE => is_ready,
            _ => {
                let is_ready = check_services(request).await;
                *verdict = Some((Instant::now(), is_ready));
                is_ready
            }
        }
    };
    Box::pin(async move {
        match closing.run_until_cancelled(is_ready).await {
            Some(true) => (StatusCode::OK, "ready").into_response(),
            Some(false) => Err(Error::unavailable("A service is not ready.")),
            None => Err(Error::unavailable("The server is shutting down.")),
        }
    })
}

/// Runs every singleton's check at once, as the request's helpers.
async fn check_services(request: &mut Request) -> bool {
    let checks = request.endpoint().store.checks(&request.cancellation);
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
