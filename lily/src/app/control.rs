//! Runs an app from the end of its build to its shutdown report: `Control::run`, which runs once for each app.
//!
//! On a multi-thread runtime it has its own thread (see `Workers::spawn_control_thread`), and `App` only asks it to
//! start or to close. So a dropped `start` or `close` future, or a blocked worker, cannot leave shutdown half done.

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

type Listeners = (Listener, Option<Listener>);

/// How the app was asked to start.
pub(super) struct Start {
    /// Shuts the app down when cancelled. With `None`, the app watches the process's signals instead.
    pub(super) token: Option<CancellationToken>,
    /// The main listener and the admin one. With `None`, the app binds its addresses.
    pub(super) supplied: Option<Listeners>,
}

/// The state that the `App` handles share with the control task.
pub(super) struct Control {
    pub(super) container: Container,
    pub(super) server: Arc<Server>,
    /// It shares the limits and the count of connections of `server`.
    pub(super) admin: Option<Arc<Server>>,
    /// Set before `address` is.
    pub(super) admin_address: OnceLock<SocketAddr>,
    pub(super) shutdown: Arc<Shutdown>,
    /// The bound address, or why there is none. `None` until the app listens or is known never to listen.
    pub(super) address: watch::Sender<Option<Result<SocketAddr, StartError>>>,
    /// The first failure that `start` is to return.
    pub(super) failure: OnceLock<StartError>,
    /// The part of the shutdown report that background services fill in as they end.
    pub(super) draft: Mutex<ShutdownReport>,
    pub(super) background: Vec<Background>,
    pub(super) polls: Arc<Polls>,
    pub(super) telemetry: Arc<Telemetry>,
    /// Cancelled by a second SIGTERM or SIGINT, to skip the delay and the drain.
    pub(super) hurry: CancellationToken,
    /// Counts the app as running work, so that a borrowed container's shutdown waits for it. The entry is dropped when
    /// the app has shut down. `None` if the app owns the container.
    pub(super) borrower: Option<Mutex<Option<Entry>>>,
}

impl Control {
    pub(super) fn new(
        container: Container,
        owns_container: bool,
        (server, admin): (Server, Option<Server>),
        group: Option<&str>,
        shutdown: Arc<Shutdown>,
        polls: Arc<Polls>,
        telemetry: Arc<Telemetry>,
    ) -> Self {
        let instances = container.instances();
        // The app drives this shutdown. From here on, closing a container that the app owns only requests it.
        shutdown.claim();
        let borrow = || {
            instances.activities.add(Activity::new("the app".to_owned(), [], [])).running.entry()
        };
        let borrower = (!owns_container).then(|| Mutex::new(Some(borrow())));
        Self {
            server: Arc::new(server),
            admin: admin.map(Arc::new),
            admin_address: OnceLock::new(),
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
            () = self.server.pipeline.load.run_timers(&self.container.instances().supervisor.workers) => {}
            () = async {
                Process::main_returned().await;
                self.shutdown.requested.cancel();
                std::future::pending().await
            } => {}
        }
    }

    async fn live(self: &Arc<Self>, started: oneshot::Receiver<Start>) {
        let start = self.shutdown.requested.run_until_cancelled(started).await.and_then(Result::ok);
        let Some(Start { token, supplied }) = start else { return self.shut_down(false).await };
        let serve = async {
            let _buffering = self.telemetry.buffer();
            let has_served = self.serve(supplied).await;
            self.shut_down(has_served).await;
        };
        // Polled before `serve`, so that the signal handlers are installed before anyone can learn the address.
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
    async fn serve(self: &Arc<Self>, supplied: Option<Listeners>) -> bool {
        let opening = async {
            if let Some(listeners) = supplied {
                return Ok(listeners);
            }
            let addresses = &self.server.settings.server;
            let main = self.bind(&addresses.address).await?;
            Ok((
                main,
                if self.admin.is_some() {
                    Some(self.bind(&addresses.admin_address).await?)
                } else {
                    None
                },
            ))
        };
        let (main, admin) = match self.shutdown.requested.run_until_cancelled(opening).await {
            Some(Ok(listeners)) => listeners,
            Some(Err(failure)) => {
                self.fail(failure);
                return false;
            }
            None => return false,
        };
        if let Some((listener, server)) = admin.zip(self.admin.as_ref()) {
            listener.address().inspect(|address| _ = self.admin_address.set(*address));
            self.listen(listener, server, "admin ");
        }
        let address = main.address().ok_or(StartError::NoAddress);
        self.listen(main, &self.server, "");
        self.background.iter().for_each(|service| service.spawn(self));
        self.address.send_replace(Some(address));
        self.shutdown.requested.cancelled().await;
        true
    }

    /// `side` starts the lines of the log.
    fn listen(&self, listener: Listener, server: &Arc<Server>, side: &str) {
        if let Some(url) = listener.url(server.tls.is_some()) {
            server
                .pipeline
                .router
                .routes()
                .iter()
                .for_each(|route| tracing::info!("{side}route {route}"));
            match side {
                "" => tracing::info!("listening on {url}"),
                _ => tracing::info!("{side}address {url}"),
            }
        }
        let (server, listening) = (Arc::clone(server), server.connections.entry());
        self.container.instances().supervisor.workers.spawn(async move {
            listener.run(server).await;
            drop(listening);
        });
    }

    /// Binds on the workers' runtime, because tokio registers a socket with the I/O driver of the runtime that creates
    /// it.
    async fn bind(&self, address: &str) -> Result<Listener, StartError> {
        let (owned, workers) = (address.to_owned(), &self.container.instances().supervisor.workers);
        let binding = workers.spawn(async move { Listener::bind(&owned).await });
        let bound = binding.await.unwrap_or_else(|runtime_gone| Err(runtime_gone.into()));
        bound.map_err(|cause| StartError::Bind {
            address: address.to_owned(),
            cause: Arc::new(cause),
        })
    }
}
