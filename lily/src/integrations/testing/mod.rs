//! Tests an app through its real server and pipeline, with no port. Needs the `testing` feature.
//!
//! Under [`#[lily::test]`](lily::test) the clock is paused: it jumps whenever every task is waiting,
//! so a 30-second deadline passes at once. Each test has its own runtime and its own app, so tests run
//! in parallel.
//!
//! ```standalone_crate
//! use lily::prelude::*;
//! use lily::testing::TestApp;
//!
//! #[controller]
//! struct Reports;
//!
//! #[controller("/reports")]
//! impl Reports {
//!     #[get("/")]
//!     async fn never_ready(&self) {
//!         std::future::pending().await
//!     }
//! }
//!
//! # lily::__private::run_test(async {
//! let app = TestApp::start(AppBuilder::from_config()).await?;
//! let call = app.get("/reports").send().await;
//! call.pass_deadline().await;
//! assert_eq!(call.response().await.status(), 504);
//! assert!(app.close().await?.is_clean());
//! # Ok::<(), Error>(()) }).unwrap();
//! ```

mod connection;
mod request;
mod response;
#[cfg(feature = "websocket")]
mod socket;

use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use http::Method;
use lily::{App, AppBuilder, BuildError, CancellationToken, Settings, Stream};
pub use request::{Call, TestRequest};
pub use response::TestResponse;
#[cfg(feature = "websocket")]
pub use socket::TestSocket;
use tokio::io::DuplexStream;
use tokio::sync::mpsc;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

/// The host that requests name.
const HOST: &str = "localhost";
/// How many bytes each direction of a connection holds before a writer has to wait.
const CONNECTION_BUFFER: usize = 64 * 1024;

/// A running [`App`] whose connections are in memory. It dereferences to the app, so `close` begins
/// shutdown and `idle` waits for the requests' cleanup.
#[derive(Clone, Debug)]
pub struct TestApp {
    app: App,
    connections: mpsc::UnboundedSender<DuplexStream>,
    admin_connections: mpsc::UnboundedSender<DuplexStream>,
}

impl TestApp {
    /// Builds the app without TLS, and starts it and its background services.
    ///
    /// Put fakes in with [`AppBuilder::instance`] or [`AppBuilder::replace`], and build one controller with
    /// [`AppBuilder::only`].
    ///
    /// # Errors
    /// As for [`AppBuilder::build`].
    pub async fn start(builder: AppBuilder) -> Result<Self, BuildError> {
        let app = builder.tls_disabled().settings(log_to_the_test).build().await?;
        let (connections, accepted) = mpsc::unbounded_channel();
        let (admin_connections, admin) = mpsc::unbounded_channel();
        tokio::spawn(app.start_with_admin_connections(
            Accepted(accepted),
            Accepted(admin),
            CancellationToken::new(),
        ));
        // There is no address in memory, but this returns once the app has started.
        let _ = app.listening().await;
        Ok(Self { app, connections, admin_connections })
    }

    /// Prepares a request, which gets a connection of its own. `target` is a path with any query, or a whole URL.
    pub fn request(&self, method: Method, target: &str) -> TestRequest {
        TestRequest::new(self.clone(), method, target)
    }

    /// Prepares a GET.
    pub fn get(&self, target: &str) -> TestRequest {
        self.request(Method::GET, target)
    }

    /// Prepares a POST.
    pub fn post(&self, target: &str) -> TestRequest {
        self.request(Method::POST, target)
    }

    /// Prepares a PUT.
    pub fn put(&self, target: &str) -> TestRequest {
        self.request(Method::PUT, target)
    }

    /// Prepares a PATCH.
    pub fn patch(&self, target: &str) -> TestRequest {
        self.request(Method::PATCH, target)
    }

    /// Prepares a DELETE.
    pub fn delete(&self, target: &str) -> TestRequest {
        self.request(Method::DELETE, target)
    }

    /// Begins shutdown and returns once the app has noticed. `close` then waits for the result.
    pub async fn begin_shutdown(&self) {
        drop(self.app.close());
        settle().await;
    }

    fn connect(&self, is_admin: bool) -> DuplexStream {
        let (client, server) = tokio::io::duplex(CONNECTION_BUFFER);
        // If the app has stopped listening, the client finds its connection closed.
        let _ = if is_admin { &self.admin_connections } else { &self.connections }.send(server);
        client
    }
}

impl Deref for TestApp {
    type Target = App;

    fn deref(&self) -> &App {
        &self.app
    }
}

/// The harness keeps each test's lines, and shows them if it fails. A subscriber of the caller's stays.
fn log_to_the_test(settings: &mut Settings) {
    let filter: Targets = settings.log.filter.parse().unwrap_or_default();
    let lines =
        tracing_subscriber::fmt::layer().with_ansi(false).with_target(false).with_test_writer();
    let _ = tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(filter).with(lines),
    );
}

struct Accepted(mpsc::UnboundedReceiver<DuplexStream>);

impl Stream for Accepted {
    type Item = DuplexStream;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<DuplexStream>> {
        self.0.poll_recv(cx)
    }
}

/// Lets every task run until it waits. A paused clock moves only then, here by its smallest step.
async fn settle() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}
