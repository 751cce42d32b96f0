//! Opens sockets, with the credentials and the TLS that the configuration gives.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use ::redis::aio::MultiplexedConnection;
use ::redis::io::tcp::socket2::TcpKeepalive;
use ::redis::{
    AsyncConnectionConfig, AsyncTypedCommands, Client, ConnectionAddr, ConnectionInfo,
    IntoConnectionInfo, RedisResult, TlsCertificates,
};
use lily::client::{self, Names};
use lily::{Error, Result, database};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::RedisConfig;
use super::socket::Socket;

/// The TCP keepalive time. Without keepalive, a blocking command would never notice that the server has vanished.
const KEEPALIVE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(super) struct Dialer {
    /// The URL's server, and then the other nodes.
    pub(super) nodes: Vec<ConnectionInfo>,
    pub(super) time_limit: Duration,
    certificates: Option<TlsCertificates>,
    /// Set with a `ca_file`. Lily then does the TLS handshake, since the driver refuses most self-signed certificates.
    tls: Option<TlsConnector>,
}

impl Dialer {
    pub(super) fn new(config: &RedisConfig) -> Result<Self> {
        let wrong = |error| Error::internal(format!("`redis.url` is wrong: {error}"));
        let url = database::unambiguous("redis.url", &config.url)?;
        let first = url.into_connection_info().map_err(wrong)?;
        let keepalive = TcpKeepalive::new().with_time(KEEPALIVE);
        let tcp = first.tcp_settings().clone().set_nodelay(true).set_keepalive(keepalive);
        let first = first.set_tcp_settings(tcp);
        if matches!(first.addr(), ConnectionAddr::TcpTls { .. }) {
            // The driver uses the process's default crypto provider, and rustls panics if there is none and two are
            // compiled in. A provider that is already installed stays.
            let _ = aws_lc_rs::default_provider().install_default();
        }
        let time_limit = config.connect_timeout;
        let mut dialer = Self { nodes: vec![first], time_limit, certificates: None, tls: None };
        if let Some(ca_file) = &config.ca_file {
            let root_cert = Some(client::read_pem(ca_file)?.into_bytes());
            dialer.certificates = Some(TlsCertificates { client_tls: None, root_cert });
            let tls = client::tls(Some(ca_file), Names::Checked, rustls::DEFAULT_VERSIONS)?;
            dialer.tls = Some(Arc::new(tls.with_no_client_auth()).into());
        }
        dialer.client(dialer.nodes[0].clone()).map_err(wrong)?;
        for node in &config.nodes {
            let (host, port) = database::split_port(node.trim());
            let port = port.parse().map_err(|_| {
                Error::internal(
                    "each of `redis.nodes` must be a host and a port, such as redis-2:6379",
                )
            })?;
            dialer.nodes.push(dialer.node_at(host, port));
        }
        Ok(dialer)
    }

    /// The host and port of each node, except for a Unix socket.
    pub(super) fn addresses(&self) -> Vec<(String, u16)> {
        let address = |node: &ConnectionInfo| match node.addr() {
            ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
                Some((host.clone(), *port))
            }
            _ => None,
        };
        self.nodes.iter().filter_map(address).collect()
    }

    /// The URL's settings, for another address.
    pub(super) fn node_at(&self, host: &str, port: u16) -> ConnectionInfo {
        let (first, host) = (self.nodes[0].clone(), host.to_owned());
        let address = match *first.addr() {
            ConnectionAddr::TcpTls { insecure, .. } => {
                ConnectionAddr::TcpTls { host, port, insecure, tls_params: None }
            }
            _ => ConnectionAddr::Tcp(host, port),
        };
        first.set_addr(address)
    }

    pub(super) fn client(&self, node: ConnectionInfo) -> RedisResult<Client> {
        match self.certificates.clone() {
            Some(certificates) => Client::build_with_tls(node, certificates),
            None => Client::open(node),
        }
    }

    /// Connects, and waits for the server to answer a `PING`.
    pub(super) async fn open(&self, client: &Client) -> RedisResult<Socket> {
        let open = async {
            let mut socket = self.connect(client).await?;
            socket.connection.ping().await.map(|_| socket)
        };
        timeout(self.time_limit, Box::pin(open)).await.map_err(io::Error::from)?
    }

    async fn connect(&self, client: &Client) -> RedisResult<Socket> {
        // Turn the driver's timeouts off. `open` limits connecting, and the caller's cancellation token limits a
        // command.
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let node = client.get_connection_info();
        let (Some(tls), ConnectionAddr::TcpTls { host, port, insecure: false, .. }) =
            (&self.tls, node.addr())
        else {
            return client
                .get_multiplexed_async_connection_with_config(&config)
                .await
                .map(Socket::new);
        };
        let stream = TcpStream::connect((host.as_str(), *port)).await?;
        stream.set_nodelay(true)?;
        let keepalive = socket2::TcpKeepalive::new().with_time(KEEPALIVE);
        socket2::SockRef::from(&stream).set_tcp_keepalive(&keepalive)?;
        let name = ServerName::try_from(host.clone()).map_err(io::Error::other)?;
        let stream = tls.connect(name, stream).await?;
        let (connection, driver) =
            MultiplexedConnection::new_with_config(node.redis_settings(), stream, config).await?;
        Ok(Socket::new(connection).with_task(driver))
    }
}
