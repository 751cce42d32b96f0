//! How a server is told what to serve, and how it says where.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// Starts the line of standard output that holds a server's address.
pub const ANNOUNCEMENT: &str = "serving at http://";

/// How long an equipped server gives a request.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// Lily's default, to which the peers' limits are raised.
pub const BODY_LIMIT: usize = 8 << 20;

/// How long the `/slow` route takes.
pub const SLOW: Duration = Duration::from_secs(2);

/// Serves one benchmark app on the loopback interface.
#[derive(Clone, Parser)]
pub struct Options {
    pub app: App,
    /// Adds a request timeout and panic catching, to a peer
    #[arg(long)]
    pub equipped: bool,
    /// Serves HTTPS
    #[arg(long)]
    pub tls: bool,
    /// Holds the static files, `cert.pem` and `key.pem`
    #[arg(long, default_value = ".")]
    pub folder: PathBuf,
    /// The URL of PostgreSQL, of an OTLP collector, or of another service
    #[arg(long, default_value = "")]
    pub backend: String,
    /// The port to bind; 0 takes any free one
    #[arg(long, default_value_t = 0)]
    port: u16,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum App {
    /// One small JSON object, with no middleware
    Json,
    /// An order, priced behind CORS, three middleware and a guard
    Api,
    /// A route for each kind of body, with no middleware
    Bodies,
    /// `json`, behind ten middleware
    Middleware,
    /// `json`, with ten services that are made and disposed for each request
    Scoped,
    /// A thousand routes
    Routes,
    /// 100 KB of JSON, compressed
    Compression,
    /// A route behind a JSON Web Token
    Jwt,
    /// The same, signed with RSA
    Rs256,
    /// The same, signed with an elliptic curve
    Es256,
    /// A token, validation, one row, a line in the log and a metric, with sqlx
    ServiceSqlx,
    /// The same, with tokio-postgres
    ServiceDeadpool,
    /// A folder's script, compressed
    Scripts,
    /// A query and a transaction
    Database,
    /// The same, through sqlx
    Sqlx,
    /// `json`, fetched from another service
    Upstream,
    /// The same, with reqwest alone
    Reqwest,
    /// `json`, with an access log
    Logged,
    /// `json`, with traces and metrics
    Traced,
    /// An action that computes, and a liveness route
    Computing,
    /// The same, with a concurrency limit that refuses the excess
    Limited,
}

impl Options {
    pub fn from_command_line() -> Self {
        Self::parse()
    }

    /// The PEM file with the key that checks the app's tokens, unless that is a secret.
    pub fn public_key(&self) -> Option<PathBuf> {
        match self.app {
            App::Rs256 | App::ServiceSqlx | App::ServiceDeadpool => {
                Some(self.folder.join("rs256.pem"))
            }
            App::Es256 => Some(self.folder.join("es256.pem")),
            _ => None,
        }
    }

    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port).into()
    }

    /// rustls's defaults, offering HTTP/2 and HTTP/1.1.
    pub fn tls_config(&self) -> ServerConfig {
        let certificate = CertificateDer::from_pem_file(self.folder.join("cert.pem")).unwrap();
        let key = PrivateKeyDer::from_pem_file(self.folder.join("key.pem")).unwrap();
        let builder = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth();
        let mut config = builder.with_single_cert(vec![certificate], key).unwrap();
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        config
    }
}

/// Tells the runner that the server is ready.
pub fn announce(address: SocketAddr) {
    println!("{ANNOUNCEMENT}{address}");
}
