//! The settings of the PostgreSQL pool.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use lily::{Secret, client};
use serde::Deserialize;

use crate::integrations::sql::defaults::{max_age, max_idle, pool_size};

/// The `[postgres]` table.
#[lily::config("postgres", library)]
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct PostgresConfig {
    /// `postgres://user:password@host/database`, or `key=value` pairs, as psql takes them.
    pub url: Secret,
    /// The maximum number of connections in the pool. The default is 16.
    #[serde(default = "pool_size")]
    pub pool_size: NonZeroUsize,
    /// The timeout for connecting to one address, and for the server to stop a cancelled query. The default is 5 s.
    #[serde(default = "client::connect_timeout", deserialize_with = "client::timeout")]
    pub connect_timeout: Duration,
    /// The age at which a connection is replaced, once it is free. The default is 30 min.
    #[serde(default = "max_age", deserialize_with = "client::timeout")]
    pub max_age: Duration,
    /// How long a connection that no one uses is kept. The default is 10 min.
    #[serde(default = "max_idle", deserialize_with = "client::timeout")]
    pub max_idle: Duration,
    /// A PEM file with the certificate authorities to trust in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// Whether the app's readiness check includes this database. The default is false.
    #[serde(default)]
    pub readiness: bool,
}

impl PostgresConfig {
    /// The default settings for the server at `url`.
    pub fn new(url: impl Into<Secret>) -> Self {
        let connect_timeout = client::connect_timeout();
        Self {
            url: url.into(),
            pool_size: pool_size(),
            connect_timeout,
            max_age: max_age(),
            max_idle: max_idle(),
            ca_file: None,
            readiness: false,
        }
    }
}
