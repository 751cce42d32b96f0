//! `sslmode` and the other TLS keys of a connection string.

use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use lily::client::{self, Names};
use lily::{Error, Result};
use rustls::ClientConfig;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::version::{TLS12, TLS13};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_postgres::tls::{ChannelBinding, MakeTlsConnect, TlsConnect, TlsStream};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::conninfo::{ConnInfo, wrong};
use super::endpoint::Socket;
use crate::support::address::is_private;

const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Disable,
    /// Plain text is allowed to any address.
    Allow,
    /// Plain text is allowed to a loopback or private address.
    Prefer,
    Require(Names),
}

const MODES: [(&str, Mode); 6] = [
    ("disable", Mode::Disable),
    ("allow", Mode::Allow),
    ("prefer", Mode::Prefer),
    ("require", Mode::Require(Names::Checked)),
    ("verify-ca", Mode::Require(Names::Ignored)),
    ("verify-full", Mode::Require(Names::Checked)),
];

pub(super) struct Tls {
    mode: Mode,
    /// The handshake begins at once, without asking the server first.
    is_direct: bool,
    connector: MakeRustlsConnect,
}

impl Tls {
    pub(super) fn new(info: &mut ConnInfo, ca_file: Option<&Path>) -> Result<Self> {
        let root = info.take("sslrootcert");
        let is_direct = info.choice("sslnegotiation", &[("postgres", false), ("direct", true)])?;
        let is_direct = is_direct.unwrap_or(false);
        let expects_tls = ca_file.is_some() || root.is_some() || is_direct;
        let mode = match info.choice("sslmode", &MODES)?.unwrap_or(Mode::Prefer) {
            Mode::Disable if ca_file.is_some() => {
                return Err(wrong("it has `sslmode=disable`, and yet `postgres.ca_file` is set"));
            }
            Mode::Allow | Mode::Prefer if expects_tls => Mode::Require(Names::Checked),
            mode => mode,
        };
        let root = root.filter(|root| root != "system" && mode != Mode::Disable).map(PathBuf::from);
        let ca_file = ca_file.or(root.as_deref());
        let names = match mode {
            Mode::Require(Names::Ignored) if ca_file.is_none() => {
                // Anyone can get a certificate for some name from a public authority.
                return Err(wrong("`sslmode=verify-ca` needs `sslrootcert` or `postgres.ca_file`"));
            }
            Mode::Require(names) => names,
            _ => Names::Checked,
        };

        let versions = [("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];
        let allowed = info.choice("ssl_min_protocol_version", &versions)?.unwrap_or(2)
            ..=info.choice("ssl_max_protocol_version", &versions[2..])?.unwrap_or(3);
        let versions = [(2, &TLS12), (3, &TLS13)].into_iter();
        let versions: Vec<_> =
            versions.filter(|(minor, _)| allowed.contains(minor)).map(|(_, it)| it).collect();
        let builder = client::tls(ca_file, names, &versions)?;
        let mut config = match (info.take("sslcert"), info.take("sslkey")) {
            (Some(certificate), key) => {
                let key = Path::new(key.as_ref().unwrap_or(&certificate));
                let missing = |_| {
                    Error::internal(format!("{} holds no unencrypted key in PEM", key.display()))
                };
                let key = PrivateKeyDer::from_pem_slice(client::read_pem(key)?.as_bytes());
                let chain = client::certificates(Path::new(&certificate))?;
                builder.with_client_auth_cert(chain, key.map_err(missing)?)?
            }
            (None, Some(_)) => return Err(wrong("`sslkey` needs `sslcert`")),
            (None, None) => builder.with_no_client_auth(),
        };
        configure(&mut config, info, is_direct)?;
        Ok(Self { mode, is_direct, connector: MakeRustlsConnect::new(config) })
    }

    pub(super) async fn negotiate(
        &self,
        mut socket: TcpStream,
        host: &str,
        address: IpAddr,
    ) -> io::Result<(Socket, ChannelBinding)> {
        let has_tls = match self.mode {
            Mode::Disable => false,
            _ if self.is_direct => true,
            _ => {
                socket.write_all(&SSL_REQUEST).await?;
                socket.read_u8().await? == b'S'
            }
        };
        if has_tls {
            let mut connector = self.connector.clone();
            let Ok(tls) = MakeTlsConnect::<TcpStream>::make_tls_connect(&mut connector, host);
            let socket = tls.connect(socket).await?;
            let binding = socket.channel_binding();
            return Ok((Box::new(socket), binding));
        }
        match self.mode {
            Mode::Require(_) => Err(io::Error::other("the server declines TLS")),
            Mode::Prefer if !is_private(address) => Err(io::Error::other(
                "the server declines TLS, and its address is public. For plain text, say sslmode=disable",
            )),
            _ => Ok((Box::new(socket), ChannelBinding::none())),
        }
    }
}

fn configure(config: &mut ClientConfig, info: &mut ConnInfo, is_direct: bool) -> Result<()> {
    config.enable_sni = info.choice("sslsni", &[("0", false), ("1", true)])?.unwrap_or(true);
    if is_direct {
        config.alpn_protocols = vec![b"postgresql".to_vec()];
    }
    // Accept the values of these keys that match what Lily does anyway. No server compresses TLS any more.
    info.take("sslcompression");
    info.choice("sslcertmode", &[("allow", ())])?;
    info.choice("gssencmode", &[("disable", ()), ("prefer", ())])?;
    Ok(())
}
