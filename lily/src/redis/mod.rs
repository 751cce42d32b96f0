//! Redis, through the [`redis`] driver. Needs the `redis` feature.

mod connection;
mod server;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ::redis::io::tcp::socket2::TcpKeepalive;
pub use ::redis::{self, AsyncTypedCommands};
use ::redis::{Client, IntoConnectionInfo, TlsCertificates};
use serde::Deserialize;
use tokio_util::task::AbortOnDropHandle;

pub use self::connection::Connection;
use self::server::Server;
use crate::outbound::{limits, pem, store};
use crate::{
    CancellationToken, CleanupCancellation, Error, ExecutionCancellation, Result, Secret,
    ServiceTrait,
};

/// The `[redis]` table.
#[crate::config("redis", crate = crate)]
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RedisConfig {
    /// `redis://user:password@host/0`, or `rediss://` for TLS.
    pub url: Secret,
    /// For opening a connection. The default is 5 s.
    #[serde(default = "limits::connect_timeout", deserialize_with = "limits::timeout")]
    pub connect_timeout: Duration,
    /// The authorities to trust in place of the system's, as PEM.
    pub ca_file: Option<PathBuf>,
    /// Whether the app is ready only while the server answers. The default is true.
    #[serde(default = "store::readiness")]
    pub readiness: bool,
}

impl RedisConfig {
    /// The defaults, for this server.
    pub fn new(url: impl Into<Secret>) -> Self {
        Self {
            url: url.into(),
            connect_timeout: limits::connect_timeout(),
            ca_file: None,
            readiness: store::readiness(),
        }
    }

    fn client(&self) -> Result<Client> {
        let wrong = |error| Error::internal(format!("`redis.url` is wrong: {error}"));
        let url = store::unambiguous("redis.url", &self.url)?;
        let server = url.into_connection_info().map_err(wrong)?;
        // A command that blocks would otherwise never learn of a server that has vanished.
        let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(30));
        let tcp = server.tcp_settings().clone().set_nodelay(true).set_keepalive(keepalive);
        let server = server.set_tcp_settings(tcp);
        match &self.ca_file {
            Some(ca_file) => {
                let root_cert = Some(pem::read(ca_file)?.into_bytes());
                Client::build_with_tls(server, TlsCertificates { client_tls: None, root_cert })
            }
            None => Client::open(server),
        }
        .map_err(wrong)
    }
}

/// The server that `[redis]` names. It starts when something injects it.
///
/// ```
/// use lily::prelude::*;
/// use lily::redis::{AsyncTypedCommands, Redis};
///
/// #[service]
/// struct Visits {
///     redis: Arc<Redis>,
/// }
///
/// impl Visits {
///     async fn add(&self, page: &str, cancellation: &ExecutionCancellation) -> Result<isize> {
///         Ok(self.redis.connection(&cancellation.bridge()).incr(page, 1).await?)
///     }
/// }
/// ```
pub struct Redis {
    server: Arc<Server>,
    heartbeat: AbortOnDropHandle<()>,
    is_checked: bool,
}

#[crate::service(on_demand, crate = crate)]
impl Redis {
    /// Connects. Lily calls this; call it yourself only for a second server.
    pub async fn new(config: Arc<RedisConfig>) -> Result<Self> {
        let server = Server::connect(config.client()?, config.connect_timeout).await?;
        let heartbeat = AbortOnDropHandle::new(tokio::spawn(Arc::clone(&server).keep_connected()));
        Ok(Self { server, heartbeat, is_checked: config.readiness })
    }

    /// A connection on which every command stops waiting when `token` is cancelled. It is cheap to make.
    pub fn connection(&self, token: &CancellationToken) -> Connection {
        Connection::new(Arc::clone(&self.server), token.clone())
    }

    /// The driver's client, for what needs a connection of another kind, such as `SUBSCRIBE`.
    pub fn client(&self) -> &Client {
        &self.server.client
    }
}

impl ServiceTrait for Redis {
    async fn check(&self, cancellation: ExecutionCancellation) -> Result<()> {
        if self.is_checked
            && let Err(error) = self.connection(&cancellation.bridge()).ping().await
        {
            return Err(store::unreachable(&self.server.name, error.to_string()));
        }
        Ok(())
    }

    async fn dispose(&self, _: CleanupCancellation) -> Result<()> {
        self.heartbeat.abort();
        Ok(())
    }
}

impl fmt::Debug for Redis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Redis").field(&self.server.name).finish()
    }
}
