//! An app's life from its build to its report, as one piece of code that runs once.
//!
//! It runs on a thread apart from the workers (see `Workers::oversee`), and `App` only asks it to start or to close.
//! That is why a dropped `start` or `close` future, or a stuck worker, cannot leave shutdown half done.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, OnceLock};

use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::StartError;
use super::background::Background;
use super::health::Polls;
use super::process::Process;
use super::signals::Signals;
use crate::container::{Activity, Container};
use crate::runtime::supervision::{Entry, Shutdown, ShutdownReport};
use crate::server::{Listener, Server};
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
    pub(super) shutdown: Arc<Shutdown>,
    pub(super) address: watch::Sender<Option<Result<SocketAddr, StartError>>>,
    /// The first failure that `start` is to return.
    pub(super) failure: OnceLock<StartError>,
    /// The report so far.
    pub(super) draft: Mutex<ShutdownReport>,
    pub(super) background: Vec<Background>,
    pub(super) polls: Arc<Polls>,
    pub(super) telemetry: Arc<Telemetry>,
    /// Fires at a second signal.
    pub(super) hurry: CancellationToken,
    /// The app itself, as work that the caller's container must wait for. `None` if the app owns it.
    pub(super) borrower: Option<Mutex<Option<Entry>>>,
}

impl Control {
    pub(super) fn new(
        container: Container,
        owns_container: bool,
        server: Server,
        group: Option<&str>,
        shutdown: Arc<Shutdown>,
        polls: Arc<Polls>,
        telemetry: Arc<Telemetry>,
    ) -> Self {
        let instances = container.instances();
        // From here on, closing a container that the app owns only asks the app to close.
        shutdown.claim();
        let borrow = || {
            instances.activities.add(Activity::new("the app".to_owned(), [], [])).running.entry()
        };
        let borrower = (!owns_container).then(|| Mutex::new(Some(borrow())));
        Self {
            server: Arc::new(server),
            shutdown,
            polls,
            telemetry,
            address: watch::Sender::new(None),
            failure: OnceLock::new(),
            draft: Mutex::default(),
            background: Background::all(instances, group),
            hurry: CancellationToken::new(),
            borrower,
            container,
        }
    }

    pub(super) fn fail(&self, failure: StartError) {
        tracing::error!(error = failure.to_string(), "the app is closing itself");
        self.failure.get_or_init(|| failure);
        self.shutdown.requested.cancel();
    }

    pub(super) async fn run(self: Arc<Self>, started: oneshot::Receiver<Start>) {
        tokio::select! {
            () = self.live(started) => {}
            () = self.server.pipeline.load.oversee(&self.container.instances().supervisor.workers) => {}
            () = async {
                Process::main_returned().await;
                self.shutdown.requested.cancel();
                std::future::pending().await
            } => {}
        }
    }

    async fn live(self: &Arc<Self>, started: oneshot::Receiver<Start>) {
        let start = self.shutdown.requested.run_until_cancelled(started).await.and_then(Result::ok);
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
            self.shutdown.requested.cancel();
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
        self.shutdown.requested.cancel();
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
        let (listener, address) = match self.shutdown.requested.run_until_cancelled(opening).await {
            Some(Ok(opened)) => opened,
            Some(Err(failure)) => {
                self.fail(failure);
                return false;
            }
            None => return false,
        };
        let (server, listening) = (Arc::clone(&self.server), self.server.connections.entry());
        self.container.instances().supervisor.workers.spawn(async move {
            listener.run(server).await;
            drop(listening);
        });
        if let Ok(address) = address {
            let scheme = if self.server.tls.is_some() { "https" } else { "http" };
            self.server
                .pipeline
                .router
                .routes()
                .iter()
                .for_each(|route| tracing::info!("route {route}"));
            tracing::info!("listening on {scheme}://{address}");
        }
        self.background.iter().for_each(|service| service.spawn(self));
        self.address.send_replace(Some(address));
        self.shutdown.requested.cancelled().await;
        true
    }

    /// Binds on the workers' runtime, whose driver is the one that must watch the listener.
    async fn bind(&self) -> Result<(Listener, SocketAddr), StartError> {
        let address = &self.server.settings.server.address;
        let owned = address.clone();
        let binding = self
            .container
            .instances()
            .supervisor
            .workers
            .spawn(async move { Listener::bind(&owned).await });
        let bound = binding.await.unwrap_or_else(|runtime_gone| Err(runtime_gone.into()));
        bound.map_err(|cause| StartError::Bind { address: address.clone(), cause: Arc::new(cause) })
    }
}
