use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use crate::Secret;
use crate::outbound::{limits, store};

/// The `[postgres]` table.
#[crate::config("postgres", crate = crate)]
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct PostgresConfig {
    /// `postgres://user:password@host/database`. Add `?sslmode=require` to insist on TLS.
    pub url: Secret,
    /// The most connections that queries use. The default is 16.
    #[serde(default = "pool_size")]
    pub pool_size: NonZeroUsize,
    /// For opening a connection, and for the server to stop a cancelled query. The default is 5 s.
    #[serde(default = "limits::connect_timeout", deserialize_with = "limits::timeout")]
    pub connect_timeout: Duration,
    /// The authorities to trust in place of the system's, as PEM.
    pub ca_file: Option<PathBuf>,
    /// Whether the app is ready only while the server answers. The default is true.
    #[serde(default = "store::readiness")]
    pub readiness: bool,
}

impl PostgresConfig {
    /// The defaults, for this server.
    pub fn new(url: impl Into<Secret>) -> Self {
        let connect_timeout = limits::connect_timeout();
        Self {
            url: url.into(),
            pool_size: pool_size(),
            connect_timeout,
            ca_file: None,
            readiness: store::readiness(),
        }
    }
}

const fn pool_size() -> NonZeroUsize {
    NonZeroUsize::new(16).unwrap()
}
