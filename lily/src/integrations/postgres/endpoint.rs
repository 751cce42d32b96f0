//! Where a server listens, and how a socket to it is opened.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::time::Duration;
use std::{fmt, io};

use lily::Result;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio_postgres::tls::ChannelBinding;

use super::PostgresConfig;
use super::conninfo::{ConnInfo, wrong};
use super::tls::Tls;

/// The default TCP keepalive time and user timeout, which detect a peer that vanished without closing the socket.
const TCP_TIMEOUT: Duration = Duration::from_secs(30);
/// Where libpq's builds look for a socket when no host is named.
const SOCKET_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub(super) type Socket = Box<dyn Stream>;

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Endpoint {
    /// A name, an address, or the folder of a Unix socket.
    pub(super) host: String,
    pub(super) port: u16,
    /// From `hostaddr`, or from resolving the host.
    address: Option<IpAddr>,
}

impl Endpoint {
    pub(super) fn list(info: &mut ConnInfo) -> Result<Vec<Self>> {
        let (hosts, addresses, ports) =
            (info.list("host"), info.list("hostaddr"), info.list("port"));
        let count = hosts.len().max(addresses.len()).max(1);
        if [&hosts, &addresses].iter().any(|list| !list.is_empty() && list.len() != count) {
            return Err(wrong("`host` and `hostaddr` must list as many"));
        }
        if ports.len() > 1 && ports.len() != count {
            return Err(wrong("there must be one port, or one for each host"));
        }
        let endpoint = |index: usize| {
            let item = |list: &[String], index| list.get::<usize>(index).cloned();
            let given = |list, index| item(list, index).filter(|text| !text.is_empty());
            let port = given(&ports, index % ports.len().max(1)).map(|port| port.parse());
            let port = port.unwrap_or(Ok(5432)).map_err(|_| wrong("a port is not a number"))?;
            let address = given(&addresses, index).map(|address| address.parse()).transpose();
            let address = address.map_err(|_| wrong("`hostaddr` must be an IP address"))?;
            let host = given(&hosts, index).or_else(|| given(&addresses, index));
            Ok(Self { host: host.unwrap_or_else(|| local_host(port)), port, address })
        };
        (0..count).map(endpoint).collect()
    }

    /// Whether `other` is this endpoint, or one of its addresses.
    pub(super) fn covers(&self, other: &Self) -> bool {
        (&self.host, self.port) == (&other.host, other.port)
            && self.address.is_none_or(|address| other.address == Some(address))
    }

    /// One endpoint for each of the host's addresses.
    pub(super) async fn resolve(&self) -> io::Result<Vec<Self>> {
        if self.address.is_some() || self.host.starts_with('/') {
            return Ok(vec![self.clone()]);
        }
        let addresses = lookup_host((self.host.as_str(), self.port)).await?;
        Ok(addresses.map(|address| Self { address: Some(address.ip()), ..self.clone() }).collect())
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            folder if folder.starts_with('/') => write!(f, "{folder}/.s.PGSQL.{}", self.port),
            address if address.contains(':') => write!(f, "[{address}]:{}", self.port),
            host => write!(f, "{host}:{}", self.port),
        }
    }
}

fn local_host(port: u16) -> String {
    let has_socket = |folder: &&str| Path::new(&format!("{folder}/.s.PGSQL.{port}")).exists();
    SOCKET_FOLDERS.into_iter().find(has_socket).unwrap_or("localhost").to_owned()
}

pub(super) struct Dialer {
    tls: Tls,
    keepalive: Option<TcpKeepalive>,
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    user_timeout: Duration,
}

impl Dialer {
    pub(super) fn new(info: &mut ConnInfo, config: &PostgresConfig) -> Result<Self> {
        let seconds = |seconds: u32| Duration::from_secs(seconds.into());
        let idle = info.number("keepalives_idle")?.map_or(TCP_TIMEOUT, seconds);
        let mut keepalive = TcpKeepalive::new().with_time(idle.min(TCP_TIMEOUT));
        if let Some(interval) = info.number("keepalives_interval")? {
            keepalive = keepalive.with_interval(seconds(interval));
        }
        // `keepalives_retries` is the driver's name for libpq's `keepalives_count`.
        if let Some(count) = info.number("keepalives_count")?.or(info.number("keepalives_retries")?)
        {
            keepalive = keepalive.with_retries(count);
        }
        let user_timeout = info.number("tcp_user_timeout")?;
        Ok(Self {
            tls: Tls::new(info, config.ca_file.as_deref())?,
            keepalive: (info.take("keepalives").as_deref() != Some("0")).then_some(keepalive),
            user_timeout: user_timeout.map_or(TCP_TIMEOUT, |ms| Duration::from_millis(ms.into())),
        })
    }

    /// Opens a socket to an endpoint that was resolved.
    pub(super) async fn dial(&self, endpoint: &Endpoint) -> io::Result<(Socket, ChannelBinding)> {
        let Some(address) = endpoint.address else {
            // A Unix socket never has TLS, whatever `sslmode` says.
            #[cfg(unix)]
            return Ok((
                Box::new(tokio::net::UnixStream::connect(endpoint.to_string()).await?),
                ChannelBinding::none(),
            ));
            #[cfg(not(unix))]
            return Err(io::Error::other("this system has no Unix sockets"));
        };
        let socket = TcpStream::connect(SocketAddr::new(address, endpoint.port)).await?;
        socket.set_nodelay(true)?;
        if let Some(keepalive) = &self.keepalive {
            SockRef::from(&socket).set_tcp_keepalive(keepalive)?;
        }
        #[cfg(target_os = "linux")]
        SockRef::from(&socket).set_tcp_user_timeout(Some(self.user_timeout))?;
        self.tls.negotiate(socket, &endpoint.host, address).await
    }
}
