//! Redis, through the [`redis`] driver. Needs the `redis` feature.

mod cluster;
mod commands;
mod connection;
mod dialer;
mod node;
mod sentinel;
mod server;
mod socket;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ::redis::Client;
pub use ::redis::{self, AsyncTypedCommands};
use lily::database::before;
use lily::integration::{ErrorAdapter, register};
use lily::{
    CancellationToken, CleanupCancellation, ExecutionCancellation, Result, Secret, ServiceTrait,
    client, database,
};
use serde::Deserialize;
use tokio_util::task::AbortOnDropHandle;

pub use self::connection::Connection;
use self::server::{Server, Topology};

// Keep data out of the log: these two phrases are where the driver's and the server's errors begin to quote it.
register!(
    ErrorAdapter::<::redis::RedisError>::new()
        .trim_text(|text| before(text, &[" (value was ", ", with args beginning with"]))
);

/// The `[redis]` table.
#[lily::config("redis", library)]
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RedisConfig {
    /// `redis://user:password@host/0`, or `rediss://` for TLS.
    pub url: Secret,
    /// More nodes of a cluster, or more sentinels, each as `host:port`.
    #[serde(default)]
    pub nodes: Vec<String>,
    /// The primary's name, if the URL and `nodes` are those of sentinels. The URL's password is the primary's.
    pub sentinel: Option<String>,
    /// The sentinels' own password.
    pub sentinel_password: Option<Secret>,
    /// The timeout for opening a connection, and for the answer to a ping. The default is 5 s.
    #[serde(default = "client::connect_timeout", deserialize_with = "client::timeout")]
    pub connect_timeout: Duration,
    /// A PEM file with the certificate authorities to trust in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// Whether the app's readiness check includes this server. The default is false.
    #[serde(default)]
    pub readiness: bool,
}

impl RedisConfig {
    /// The default settings for the server at `url`.
    pub fn new(url: impl Into<Secret>) -> Self {
        Self {
            url: url.into(),
            nodes: Vec::new(),
            sentinel: None,
            sentinel_password: None,
            connect_timeout: client::connect_timeout(),
            ca_file: None,
            readiness: false,
        }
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
    /// The driver's client for the URL's own node, which `client` returns for a cluster.
    first: Client,
    heartbeat: AbortOnDropHandle<()>,
    is_checked: bool,
}

#[lily::service(library)]
impl Redis {
    /// Connects. Lily calls this; call it yourself only for a second server.
    ///
    /// # Errors
    /// If the URL, `nodes` or `ca_file` is invalid, or the server, the sentinels or the cluster cannot be reached or
    /// refuse the login.
    ///
    /// # Cancel safety
    /// Cancel safe: dropping the future abandons the attempt to connect.
    pub async fn new(config: Arc<RedisConfig>) -> Result<Self> {
        let (server, sentinels) = Server::connect(&config).await?;
        let first = server.dialer.client(server.dialer.nodes[0].clone())?;
        let heartbeat = tokio::spawn(Arc::clone(&server).keep_connected(sentinels));
        Ok(Self {
            server,
            first,
            heartbeat: AbortOnDropHandle::new(heartbeat),
            is_checked: config.readiness,
        })
    }

    /// A connection on which every command stops waiting when `token` is cancelled. It is cheap to make.
    pub fn connection(&self, token: &CancellationToken) -> Connection {
        Connection::new(Arc::clone(&self.server), token.clone())
    }

    /// The driver's client, for what needs a connection of another kind, such as `SUBSCRIBE`. Under Sentinel
    /// it is for the current primary, so ask again after a failure. In a cluster it is for the URL's node.
    pub fn client(&self) -> Client {
        match &self.server.topology {
            Topology::Single(single) => single.client(),
            Topology::Cluster(_) => self.first.clone(),
        }
    }

    /// Whether the last ping was answered within half a second. One is sent twice a second, so code that can do
    /// without Redis need not wait for it during an outage.
    pub fn is_answering(&self) -> bool {
        self.server.is_answering.load(Ordering::Relaxed)
    }
}

impl ServiceTrait for Redis {
    async fn check(&self, cancellation: ExecutionCancellation) -> Result<()> {
        if self.is_checked
            && let Err(error) = cancellation.run(self.server.ping()).await?
        {
            return Err(database::unreachable(&self.server.name, error.to_string()));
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
