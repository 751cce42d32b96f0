//! Opens connections, and ends them.

use std::time::Duration;

use rustls::crypto::aws_lc_rs;
use rustls::{ClientConfig, RootCertStore};
use tokio::time::timeout;
use tokio_postgres::config::Host;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{Connection, PostgresConfig};
use crate::outbound::{pem, store};
use crate::{Error, Result};

/// How long a server that has vanished without a word can keep a connection waiting.
const SILENCE_LIMIT: Duration = Duration::from_secs(30);
const CANCEL_INTERVAL: Duration = Duration::from_millis(100);

/// The half of a connection that reads and writes its socket.
pub(super) type Driver =
    tokio_postgres::Connection<Socket, <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream>;

pub(super) struct Server {
    pub(super) name: String,
    config: tokio_postgres::Config,
    tls: MakeRustlsConnect,
    pub(super) timeout: Duration,
}

impl Server {
    pub(super) fn new(settings: &PostgresConfig) -> Result<Self> {
        // The driver has no word for it, because with rustls `require` verifies in full.
        let url = store::unambiguous("postgres.url", &settings.url)?
            .replace("sslmode=verify-full", "sslmode=require");
        let mut config: tokio_postgres::Config = url.parse().map_err(|error| {
            Error::internal(format!("`postgres.url` is wrong: {}", Error::internal(error)))
        })?;
        if config.get_tcp_user_timeout().is_none() {
            config.tcp_user_timeout(SILENCE_LIMIT);
        }
        config.keepalives_idle(config.get_keepalives_idle().min(SILENCE_LIMIT));
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(pem::authorities(settings.ca_file.as_deref())?);
        let tls = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        Ok(Self {
            name: name(&config),
            config,
            tls: MakeRustlsConnect::new(tls.with_no_client_auth()),
            timeout: settings.connect_timeout,
        })
    }

    pub(super) async fn connect(&self) -> Result<(Client, Driver)> {
        // Boxed, since it is large and would be part of every query's future.
        match Box::pin(timeout(self.timeout, self.config.connect(self.tls.clone()))).await {
            Ok(connected) => connected.map_err(|error| store::unreachable(&self.name, error)),
            Err(_) => {
                Err(store::unreachable(&self.name, format!("no answer in {:?}", self.timeout)))
            }
        }
    }

    /// Cancels whatever the connection is running, and closes it, which rolls its transaction back.
    pub(super) async fn end(&self, connection: Connection) {
        let canceller = connection.client.cancel_token();
        // Without its client, the driver ends once the server has answered all that was asked.
        let mut driver = connection.into_driver();
        // A cancel that overtakes its query is ignored, so one is not enough.
        let cancel_for_ever = async {
            loop {
                let _ = canceller.cancel_query(self.tls.clone()).await;
                tokio::time::sleep(CANCEL_INTERVAL).await;
            }
        };
        tokio::select! {
            biased;
            _ = &mut driver => {}
            _ = timeout(self.timeout, cancel_for_ever) => {
                tracing::warn!("{} was not seen to stop a cancelled query", self.name);
            }
        }
    }
}

fn name(config: &tokio_postgres::Config) -> String {
    let ports = config.get_ports().iter().chain(&[5432]).cycle();
    let hosts = config.get_hosts().iter().zip(ports).map(|(host, port)| match host {
        Host::Tcp(name) => format!("{name}:{port}"),
        #[cfg(unix)]
        Host::Unix(folder) => folder.display().to_string(),
    });
    format!("PostgreSQL at {}", hosts.collect::<Vec<_>>().join(", "))
}
