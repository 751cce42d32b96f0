use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::Arc;

use lily::{App, AppBuilder, CancellationToken, ShutdownReport, StartError};
use tokio::task::JoinHandle;

use crate::{Client, Journal, Protocol, Raw, Reply, eventually, logs};

/// A builder for one group, in the clear, on a free port.
pub fn app(group: &str) -> AppBuilder {
    logs::capture();
    AppBuilder::new("127.0.0.1:0").group(group).tls_disabled()
}

/// The same, with a journal for the group's items to inject.
pub fn journaled(group: &str) -> (AppBuilder, Arc<Journal>) {
    let journal = Arc::new(Journal::default());
    (app(group).instance(Arc::clone(&journal)), journal)
}

/// An app that is listening.
pub struct Served {
    app: App,
    protocol: Protocol,
    /// Where it listens.
    pub address: SocketAddr,
    /// Its `start` future.
    pub started: JoinHandle<Result<(), StartError>>,
}

impl Served {
    /// Builds and starts the app, or fails the test.
    pub async fn start(protocol: Protocol, builder: AppBuilder) -> Self {
        let app = protocol.configure(builder).build().await.unwrap();
        let started = tokio::spawn(app.start_with_cancellation(CancellationToken::new()));
        let address = eventually("the listener", app.listening()).await.unwrap();
        Self { app, protocol, address, started }
    }

    /// Starts a group with a journal. It prints the protocol, which a failed test then shows.
    pub async fn journaled(
        protocol: Protocol,
        group: &str,
        configure: impl FnOnce(AppBuilder) -> AppBuilder,
    ) -> (Self, Arc<Journal>) {
        println!("on {protocol:?}");
        let (builder, journal) = journaled(group);
        (Self::start(protocol, configure(builder)).await, journal)
    }

    /// A new connection.
    pub async fn client(&self) -> Client {
        Client::connect(self.address, self.protocol).await
    }

    /// A new connection, on which the test writes the bytes.
    pub async fn raw(&self) -> Raw {
        Raw::connect(self.address, self.protocol).await
    }

    /// The status and the text of one request, on a connection of its own.
    pub async fn fetch(&self, line: &str) -> (u16, String) {
        let mut client = self.client().await;
        let reply: Reply = client.call(line).await;
        (reply.status().as_u16(), reply.text().await)
    }

    /// Sends one request on a connection of its own, and returns the future of its status.
    pub async fn begin(&self, line: &str) -> impl Future<Output = u16> + use<> {
        let mut client = self.client().await;
        let reply = client.begin(line).await;
        async move {
            let status = reply.await.status().as_u16();
            drop(client);
            status
        }
    }

    /// Waits until every request has been cleaned up.
    pub async fn settled(&self) {
        eventually("the requests to end", self.app.idle()).await;
    }

    /// Closes the app, which must go cleanly.
    pub async fn stop(self) -> ShutdownReport {
        let report = eventually("shutdown", self.app.close()).await.unwrap();
        self.started.await.unwrap().unwrap();
        report
    }
}

impl Deref for Served {
    type Target = App;

    fn deref(&self) -> &App {
        &self.app
    }
}
