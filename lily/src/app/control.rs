//! An app's life from its build to its report, as one piece of code that runs once.
//!
//! It runs clear of the workers (see `Workers::oversee`), and the `App` only sends it wishes. That
//! is why a dropped `start` or `close` future, or a stuck worker, cannot leave shutdown half done.

use std::net::SocketAddr;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, OnceLock};

use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::StartError;
use super::background::Background;
use super::health::Polls;
use super::process::Process;
use super::signals::Signals;
use crate::container::Container;
use crate::runtime::supervision::{Entry, ShutdownReport};
use crate::runtime::time::Stage;
use crate::server::{Listener, Server};
use crate::support::sync::lock;
use crate::telemetry::Telemetry;

/// How the app was asked to start.
pub(super) struct Start {
    /// Without one, signals end the app.
    pub(super) token: Option<CancellationToken>,
    /// Without one, the configured address is bound.
    pub(super) listener: Option<Listener>,
}

pub(super) struct Control {
    pub(super) container: Container,
    pub(super) server: Arc<Server>,
    /// Fires when shutdown is asked for, by anyone, or by the closing of the container.
    pub(super) closing: CancellationToken,
    pub(super) address: watch::Sender<Option<Result<SocketAddr, StartError>>>,
    /// The first failure that `start` is to return.
    pub(super) failure: OnceLock<StartError>,
    /// The report so far.
    pub(super) draft: Mutex<ShutdownReport>,
    pub(super) report: watch::Sender<Option<ShutdownReport>>,
    background: Vec<Background>,
    polls: Arc<Polls>,
    telemetry: Arc<Telemetry>,
    /// Fires at a second signal.
    hurry: CancellationToken,
    /// The app itself, as work that the caller's container must wait for. `None` if the app owns it.
    guest: Option<Mutex<Option<Entry>>>,
}

impl Control {
    pub(super) fn new(
        container: Container,
        owns_container: bool,
        server: Server,
        group: Option<&str>,
        closing: CancellationToken,
        polls: Arc<Polls>,
        telemetry: Telemetry,
    ) -> Self {
        let store = container.store();
        let guest = if owns_container {
            store.leave_close_to_app();
            None
        } else {
            Some(Mutex::new(Some(store.track("the app".to_owned(), Vec::new()).running.entry())))
        };
        Self {
            server: Arc::new(server),
            closing,
            polls,
            telemetry: Arc::new(telemetry),
            address: watch::Sender::new(None),
            failure: OnceLock::new(),
            draft: Mutex::default(),
            report: watch::Sender::new(None),
            background: Background::all(store, group),
            hurry: CancellationToken::new(),
            guest,
            container,
        }
    }

    pub(super) fn fail(&self, failure: StartError) {
        tracing::error!(error = failure.to_string(), "the app is closing itself");
        self.failure.get_or_init(|| failure);
        self.closing.cancel();
    }

    pub(super) async fn run(self: Arc<Self>, started: oneshot::Receiver<Start>) {
        tokio::select! {
            () = self.live(started) => {}
            () = self.server.pipeline.load.oversee(&self.container.store().workers) => {}
            () = async {
                Process::main_returned().await;
                self.closing.cancel();
                std::future::pending().await
            } => {}
        }
    }

    async fn live(self: &Arc<Self>, started: oneshot::Receiver<Start>) {
        let start = self.closing.run_until_cancelled(started).await.and_then(Result::ok);
        let Some(Start { token, listener }) = start else { return self.shut_down(false).await };
        let serve = async {
            let _buffering = self.telemetry.buffer();
            let has_served = self.serve(listener).await;
            self.shut_down(has_served).await;
        };
        // First, so that the handlers are in place before anyone can learn the address.
        let watch_for_end = async {
            match token {
                Some(token) => token.cancelled().await,
                None => self.watch_signals().await,
            }
            self.closing.cancel();
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = watch_for_end => {}
            () = serve => {}
        }
    }

    async fn watch_signals(&self) {
        let mut signals = match Signals::install() {
            Ok(signals) => signals,
            Err(error) => return self.fail(StartError::Signals(Arc::new(error))),
        };
        let _watching = Process::current()
            .map(|process| process.watching(self.server.settings.shutdown.timeout));
        signals.next().await;
        Process::current().inspect(|process| process.exit_on_time());
        self.closing.cancel();
        signals.next().await;
        tracing::warn!("second signal: cancelling the remaining requests");
        self.hurry.cancel();
        std::future::pending().await
    }

    /// Serves until shutdown is asked for, and tells whether it got as far as listening.
    async fn serve(self: &Arc<Self>, supplied: Option<Listener>) -> bool {
        let opening = async {
            match supplied {
                Some(listener) => Ok((listener, Err(StartError::NoAddress))),
                None => self.bind().await.map(|(listener, address)| (listener, Ok(address))),
            }
        };
        let (listener, address) = match self.closing.run_until_cancelled(opening).await {
            Some(Ok(opened)) => opened,
            Some(Err(failure)) => {
                self.fail(failure);
                return false;
            }
            None => return false,
        };
        let (server, listening) = (Arc::clone(&self.server), self.server.connections.entry());
        self.container.store().workers.spawn(async move {
            listener.run(server).await;
            drop(listening);
        });
        if let Ok(address) = address {
            let scheme = if self.server.tls.is_some() { "https" } else { "http" };
            self.server.pipeline.infos.iter().for_each(|route| tracing::info!("route {route}"));
            tracing::info!("listening on {scheme}://{address}");
        }
        self.background.iter().for_each(|service| service.spawn(self));
        self.address.send_replace(Some(address));
        self.closing.cancelled().await;
        true
    }

    /// Binds on the workers' runtime, whose driver is the one that must watch the listener.
    async fn bind(&self) -> Result<(Listener, SocketAddr), StartError> {
        let address = &self.server.settings.server.address;
        let owned = address.clone();
        let binding =
            self.container.store().workers.spawn(async move { Listener::bind(&owned).await });
        let bound = binding.await.unwrap_or_else(|runtime_gone| Err(runtime_gone.into()));
        bound.map_err(|cause| StartError::Bind { address: address.clone(), cause: Arc::new(cause) })
    }

    async fn shut_down(&self, has_served: bool) {
        let report = self.end_work(has_served).instrument(tracing::info_span!("shutdown")).await;
        if report.is_clean() {
            tracing::info!("{report}");
        } else {
            tracing::error!("{report}");
            Process::current().inspect(|process| process.note_unclean_shutdown());
        }
        // Half of what is left, so that `main` still has time to return.
        let limit = (self.server.pipeline.timeline.end_of(Stage::Closed) - Instant::now()) / 2;
        let telemetry = Arc::clone(&self.telemetry);
        let _ = tokio::task::spawn_blocking(move || telemetry.flush(limit)).await;
        match &self.guest {
            Some(guest) => drop(lock(guest).take()),
            None => self.container.store().publish(report.clone()),
        }
        self.report.send_replace(Some(report));
    }

    async fn end_work(&self, has_served: bool) -> ShutdownReport {
        let (began, budget) = (Instant::now(), &self.server.settings.shutdown);
        let (store, pipeline) = (self.container.store(), &self.server.pipeline);
        let timeline = &pipeline.timeline;
        if has_served {
            tracing::info!(in_flight = pipeline.load.in_flight.count(), "shutting down");
            let delay =
                if self.polls.are_going_on() { budget.delay_if_polled } else { budget.delay };
            if !delay.is_zero() {
                tracing::info!(
                    ?delay,
                    "serving on until load balancers notice; a second signal skips this"
                );
                timeline.begin_delay();
                self.hurry.run_until_cancelled(sleep(delay)).await;
            }
        } else {
            self.address.send_replace(Some(Err(self
                .failure
                .get()
                .cloned()
                .unwrap_or(StartError::Closed))));
        }

        timeline.begin_shutdown(budget.timeout.saturating_sub(began.elapsed()));
        self.hurry.run_until_cancelled(self.wait(Stage::Draining, self.server.quiet())).await;
        self.wait(Stage::Cancelling, self.server.quiet()).await;
        self.wait(Stage::StoppingBackground, self.background_ended()).await;

        let mut report = std::mem::take(&mut *lock(&self.draft));
        report.requests_finished = pipeline.finished.load(Ordering::Relaxed);
        report.requests_cancelled = pipeline.cancelled.load(Ordering::Relaxed);
        if self.guest.is_none() {
            store.dispose(timeline, &mut report).await;
        } else {
            let activities = pipeline
                .activities()
                .chain(self.background.iter().map(|service| &service.activity));
            report.still_running.extend(activities.filter_map(|activity| activity.describe()));
            store.cleanup_log.report(&mut report);
        }
        timeline.advance(Stage::Closed);
        report.elapsed = began.elapsed();
        report
    }

    /// Enters `stage`, and waits for its `work` no longer than its share of the budget.
    async fn wait(&self, stage: Stage, work: impl Future<Output = ()>) {
        let timeline = &self.server.pipeline.timeline;
        timeline.advance(stage);
        let _ = timeout_at(timeline.end_of(stage), work).await;
    }

    async fn background_ended(&self) {
        for service in &self.background {
            service.activity.running.empty().await;
        }
        if self.guest.is_none() {
            self.container.store().jobs_ended().await;
        }
    }
}
