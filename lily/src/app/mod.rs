//! The application: building it, starting it, and shutting it down.

mod admin;
mod background;
mod build;
mod builder;
mod control;
mod error;
mod extension;
mod health;
mod inspect;
mod interrupt;
#[cfg(feature = "openapi")]
mod openapi;
mod process;
mod shutdown;
mod signals;

use std::fmt;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use futures_core::Stream;
use http::{Method, Uri};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

pub use builder::AppBuilder;
use control::{Control, Start};
pub use error::StartError;
pub use extension::Plugin;
pub use process::run_main;

use crate::container::Container;
use crate::pipeline::RouteInfo;
use crate::runtime::supervision::{ShutdownError, ShutdownReport};
use crate::server::Listener;
use crate::support::sync::lock;

/// A built application. Clones share it.
///
/// Every app must be closed, started or not: by a signal, by its token, or by [`close`](Self::close). Dropping the last
/// clone of an unclosed app logs a warning and begins its shutdown.
///
/// ```no_run
/// use lily::prelude::*;
///
/// #[lily::main]
/// async fn main() -> lily::Result<()> {
///     let app = AppBuilder::new("127.0.0.1:8080").tls_disabled().build().await?;
///     app.start().await?;
///     Ok(())
/// }
/// ```
#[derive(Clone)]
pub struct App(Arc<Handle>);

struct Handle {
    control: Arc<Control>,
    /// Sends the start request to `Control::run`. The first start takes it, so a later one finds `None`.
    start: Mutex<Option<oneshot::Sender<Start>>>,
}

impl Drop for Handle {
    fn drop(&mut self) {
        if !self.control.shutdown.requested.is_cancelled() {
            tracing::warn!("the app was dropped without `close()`; shutting it down");
            self.control.shutdown.requested.cancel();
        }
    }
}

impl App {
    fn new(control: Control) -> Self {
        let (control, (start, started)) = (Arc::new(control), oneshot::channel());
        control
            .container
            .instances()
            .supervisor
            .workers
            .spawn_control_thread(Arc::clone(&control).run(started));
        Self(Arc::new(Handle { control, start: Mutex::new(Some(start)) }))
    }

    /// Opens the listener, starts the background services, and serves until SIGTERM or SIGINT
    /// (Ctrl-C or Ctrl-Close on Windows) or until [`close`](Self::close). It returns when shutdown
    /// has ended. A second signal skips the delay and the drain.
    ///
    /// An app starts once.
    ///
    /// # Errors
    /// Fails if the app was already started or closed, if it cannot bind its address or install the signal handlers, if
    /// a background service fails, or if shutdown is not clean.
    ///
    /// # Cancel safety
    /// Dropping the future after its first poll begins shutdown, which then runs to its end without the future.
    pub fn start(&self) -> impl Future<Output = Result<(), StartError>> + Send + use<> {
        self.clone().run(Start { token: None, supplied: None })
    }

    /// Like [`start`](Self::start), but shuts down when `token` is cancelled, and installs no signal
    /// handler. Lily never cancels the token.
    ///
    /// # Errors
    /// As for [`start`](Self::start), except that no signal handler can fail to install.
    ///
    /// # Cancel safety
    /// Dropping the future after its first poll begins shutdown, which then runs to its end without the future.
    pub fn start_with_cancellation(
        &self,
        token: CancellationToken,
    ) -> impl Future<Output = Result<(), StartError>> + Send + use<> {
        self.clone().run(Start { token: Some(token), supplied: None })
    }

    /// Like [`start_with_cancellation`](Self::start_with_cancellation), but opens no port: it serves
    /// the connections that the caller accepts, from a Unix socket or in memory.
    ///
    /// # Errors
    /// Fails if the app was already started or closed, if a background service fails, or if shutdown is not clean.
    ///
    /// # Cancel safety
    /// Dropping the future after its first poll begins shutdown, which then runs to its end without the future.
    pub fn start_with_connections<S>(
        &self,
        connections: S,
        token: CancellationToken,
    ) -> impl Future<Output = Result<(), StartError>> + Send + use<S>
    where
        S: Stream<Item: AsyncRead + AsyncWrite + Send + 'static> + Send + 'static,
    {
        let supplied = Some((Listener::Supplied(Box::pin(connections)), None));
        self.clone().run(Start { token: Some(token), supplied })
    }

    /// Like [`start_with_connections`](Self::start_with_connections), with the admin listener's connections too.
    ///
    /// # Errors
    /// As for `start_with_connections`.
    ///
    /// # Cancel safety
    /// As for `start_with_connections`.
    pub fn start_with_admin_connections<S>(
        &self,
        connections: S,
        admin_connections: S,
        token: CancellationToken,
    ) -> impl Future<Output = Result<(), StartError>> + Send + use<S>
    where
        S: Stream<Item: AsyncRead + AsyncWrite + Send + 'static> + Send + 'static,
    {
        let [main, admin] =
            [connections, admin_connections].map(|it| Listener::Supplied(Box::pin(it)));
        self.clone().run(Start { token: Some(token), supplied: Some((main, Some(admin))) })
    }

    async fn run(self, start: Start) -> Result<(), StartError> {
        let control = &self.0.control;
        let sender = lock(&self.0.start).take();
        if control.shutdown.requested.is_cancelled() {
            return Err(StartError::Closed);
        }
        sender.ok_or(StartError::AlreadyStarted)?.send(start).map_err(|_| StartError::Closed)?;
        let _close_if_dropped = control.shutdown.requested.drop_guard_ref();
        let report = control.shutdown.result().await;
        match control.failure.get() {
            Some(cause) => Err(cause.clone()),
            None => report.map(drop).map_err(StartError::Shutdown),
        }
    }

    /// Shuts the app down, and waits for the report. It returns within `shutdown.timeout`.
    ///
    /// Shutdown begins with the call, not with the first poll. Every call shares the first call's deadline and result.
    /// A request that calls `close` must not await the future, since shutdown waits for that request.
    ///
    /// # Errors
    /// Fails if shutdown was not clean: work did not end, or cleanup went wrong. The error holds the report.
    ///
    /// # Cancel safety
    /// Cancel safe. Shutdown continues if the future is dropped.
    pub fn close(
        &self,
    ) -> impl Future<Output = Result<ShutdownReport, ShutdownError>> + Send + use<> {
        self.0.control.shutdown.requested.cancel();
        self.0.control.shutdown.result()
    }

    /// Waits until the app listens, and returns the bound address.
    ///
    /// # Errors
    /// Fails if the app was closed or failed before it listened. For a `unix:` address, and after
    /// [`start_with_connections`](Self::start_with_connections), the error is [`StartError::NoAddress`].
    ///
    /// # Cancel safety
    /// Cancel safe. Dropping the future does not affect the app.
    pub async fn listening(&self) -> Result<SocketAddr, StartError> {
        let mut address = self.0.control.address.subscribe();
        let address =
            address.wait_for(Option::is_some).await.ok().and_then(|address| address.clone());
        address.unwrap_or(Err(StartError::Closed))
    }

    /// Whether the app has started and its shutdown has not begun. This is what a readiness probe
    /// should report: it turns false at once, before `shutdown.delay`.
    pub fn is_ready(&self) -> bool {
        let control = &self.0.control;
        control.address.borrow().is_some() && !control.shutdown.requested.is_cancelled()
    }

    /// How many requests are in flight. A request counts until its cleanup has ended.
    pub fn in_flight(&self) -> usize {
        self.0.control.server.pipeline.load.in_flight.count()
    }

    /// How many bytes are buffered for clients. `server.buffered_bodies` is the limit.
    pub fn buffered_bytes(&self) -> usize {
        self.0.control.server.pipeline.load.memory.used()
    }

    /// Waits for a moment at which no request is in flight.
    ///
    /// # Cancel safety
    /// Cancel safe. Dropping the future does not affect the app.
    pub async fn idle(&self) {
        self.0.control.server.pipeline.load.in_flight.empty().await;
    }

    /// The app's services.
    pub fn container(&self) -> &Container {
        &self.0.control.container
    }

    /// For `path_to!`.
    #[doc(hidden)]
    pub fn path_prefix(&self) -> &crate::web::template::Prefix {
        &self.0.control.server.pipeline.unmatched.endpoint.prefix
    }

    /// Every route, in the order of the source.
    pub fn routes(&self) -> &[RouteInfo] {
        self.0.control.server.pipeline.router.routes()
    }

    /// The route that a request with this method and target would take.
    pub fn route_for(&self, method: &Method, target: &Uri) -> Option<&RouteInfo> {
        self.0.control.server.pipeline.find(method, target)
    }
}

impl fmt::Debug for App {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = &self.0.control.server.settings.server.address;
        f.debug_struct("App").field("address", address).finish_non_exhaustive()
    }
}
