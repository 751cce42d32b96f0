//! Redis, through the [`redis`] driver. Needs the `redis` feature.

mod connection;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ::redis::aio::{ConnectionManager, ConnectionManagerConfig};
pub use ::redis::{self, AsyncTypedCommands};
use ::redis::{AsyncConnectionConfig, Client, IntoConnectionInfo, TlsCertificates};
use serde::Deserialize;
use tokio::time::timeout;

pub use self::connection::Connection;
use crate::outbound::{limits, pem, store};
use crate::{
    CancellationToken, CleanupCancellation, Error, ExecutionCancellation, Result, Secret,
    ServiceTrait,
};

/// The driver learns of a lost connection only from a command that fails, which should not be a request's.
const HEARTBEAT: Duration = Duration::from_secs(1);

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
}

impl RedisConfig {
    /// The defaults, for this server.
    pub fn new(url: impl Into<Secret>) -> Self {
        Self { url: url.into(), connect_timeout: limits::connect_timeout(), ca_file: None }
    }

    fn client(&self) -> Result<Client> {
        let wrong = |error| Error::internal(format!("`redis.url` is wrong: {error}"));
        let url = store::unambiguous("redis.url", &self.url)?;
        let server = url.into_connection_info().map_err(wrong)?;
        let tcp = server.tcp_settings().clone().set_nodelay(true);
        // Otherwise a server that vanishes without a word stalls the shared connection for minutes.
        #[cfg(target_os = "linux")]
        let tcp = tcp.set_user_timeout(self.connect_timeout * 2);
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
    shared: ConnectionManager,
    heartbeat: tokio::task::AbortHandle,
}

/// What opening another connection takes.
struct Server {
    name: String,
    client: Client,
    config: AsyncConnectionConfig,
}

#[crate::service(on_demand, crate = crate)]
impl Redis {
    /// Connects. Lily calls this; call it yourself only for a second server.
    pub async fn new(config: Arc<RedisConfig>) -> Result<Self> {
        let client = config.client()?;
        let name = format!("Redis at {}", client.get_connection_info().addr());
        let limit = config.connect_timeout;
        // The token bounds the wait for an answer, and the heartbeat does the retrying.
        let managed = ConnectionManagerConfig::new()
            .set_connection_timeout(Some(limit))
            .set_response_timeout(None)
            .set_number_of_retries(0);
        let connect = async {
            let mut shared = client.get_connection_manager_with_config(managed).await?;
            shared.ping().await.map(|_| shared)
        };
        let shared = (timeout(limit, connect).await)
            .map_err(|_| store::unreachable(&name, format!("no answer in {limit:?}")))?
            .map_err(|error| store::unreachable(&name, error.to_string()))?;
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(limit))
            .set_response_timeout(None);
        let heartbeat = tokio::spawn(keep_connected(shared.clone())).abort_handle();
        Ok(Self { server: Arc::new(Server { name, client, config }), shared, heartbeat })
    }

    /// A connection on which every command stops waiting when `token` is cancelled. It is cheap to make.
    pub fn connection(&self, token: &CancellationToken) -> Connection {
        Connection::new(Arc::clone(&self.server), self.shared.clone(), token.clone())
    }

    /// The driver's client, for what needs a connection of another kind, such as `SUBSCRIBE`.
    pub fn client(&self) -> &Client {
        &self.server.client
    }
}

async fn keep_connected(mut shared: ConnectionManager) {
    loop {
        tokio::time::sleep(HEARTBEAT).await;
        let _ = shared.ping().await;
    }
}

impl ServiceTrait for Redis {
    async fn check(&self, cancellation: ExecutionCancellation) -> Result<()> {
        let answer = self.connection(&cancellation.bridge()).ping().await;
        answer.map(drop).map_err(|error| store::unreachable(&self.server.name, error.to_string()))
    }

    async fn dispose(&self, _: CleanupCancellation) -> Result<()> {
        self.heartbeat.abort();
        Ok(())
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.heartbeat.abort();
    }
}

impl fmt::Debug for Redis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Redis").field(&self.server.name).finish()
    }
}
