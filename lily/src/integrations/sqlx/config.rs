//! The settings of an sqlx pool.

use std::any::Any;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use lily::{Error, Result, Secret, client};
use serde::Deserialize;

use super::Database;
use crate::integrations::sql::defaults::{max_age, max_idle, pool_size};

/// The `[sqlx]` table.
#[lily::config("sqlx", library)]
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SqlxConfig {
    /// `sqlite:file.db`, `postgres://user:password@host/database` or `mysql://user:password@host/database`.
    pub url: Secret,
    /// Whether `build()` runs the app's [`Migrations`](super::Migrations). An app that has any must say.
    pub migrate: Option<bool>,
    /// The maximum number of connections that statements use. The default is 16.
    #[serde(default = "pool_size")]
    pub pool_size: NonZeroUsize,
    /// The timeout for connecting, and for the server to stop a cancelled statement. The default is 5 s.
    #[serde(default = "client::connect_timeout", deserialize_with = "client::timeout")]
    pub connect_timeout: Duration,
    /// The age at which a connection is replaced, once it is free. The default is 30 min.
    #[serde(default = "max_age", deserialize_with = "client::timeout")]
    pub max_age: Duration,
    /// How long a connection that no one uses is kept. The default is 10 min.
    #[serde(default = "max_idle", deserialize_with = "client::timeout")]
    pub max_idle: Duration,
    /// A PEM file with certificate authorities to trust beside the system's. It makes TLS a must.
    pub ca_file: Option<PathBuf>,
    /// Whether the app's readiness check includes this database. The default is false.
    #[serde(default)]
    pub readiness: bool,
    /// Removes a test's database when it is dropped.
    #[serde(skip)]
    pub(super) test_database: Option<Arc<dyn Any + Send + Sync>>,
}

impl SqlxConfig {
    /// The default settings for the database at `url`.
    pub fn new(url: impl Into<Secret>) -> Self {
        Self {
            url: url.into(),
            migrate: None,
            pool_size: pool_size(),
            connect_timeout: client::connect_timeout(),
            max_age: max_age(),
            max_idle: max_idle(),
            ca_file: None,
            readiness: false,
            test_database: None,
        }
    }

    /// These settings, for a new and empty database: on the same server, or for SQLite in a temporary folder. It
    /// is removed once the settings, their clones and their pools have been dropped.
    ///
    /// # Errors
    /// If the database cannot be created, or tokio's clock is paused.
    ///
    /// # Cancel safety
    /// Dropping the future may leave the database behind.
    pub async fn for_test<DB: Database>(&self) -> Result<Self> {
        let before = tokio::time::Instant::now();
        std::thread::sleep(Duration::from_micros(1));
        if before.elapsed().is_zero() {
            return Err(Error::internal(
                "a paused clock would jump to each deadline while the database works; write `#[lily::test(real_time)]`",
            ));
        }
        let (url, guard) = DB::create_temporary(self).await?;
        Ok(Self { url: url.into(), test_database: Some(guard), ..self.clone() })
    }
}
