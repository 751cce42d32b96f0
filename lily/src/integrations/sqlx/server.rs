//! A database as a whole: its address, and the one connection outside the pool that stops statements and checks health.

use std::sync::Arc;
use std::time::Duration;

use lily::database::{Monitor, unreachable};
use lily::{Error, Result};
use sqlx::{ConnectOptions, Connection};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::drivers::{Fate, Options, run};
use super::{Database, SqlxConfig};

/// How long a session that is idle may take to go. After that it is taken for a pooler's, which outlives its client.
const IDLE_LIMIT: Duration = Duration::from_millis(300);

pub(super) struct Server<DB: Database> {
    pub(super) config: SqlxConfig,
    pub(super) options: Options<DB>,
    /// For messages. It has no password.
    pub(super) name: String,
    pub(super) monitor: Arc<Monitor>,
    control: Mutex<Option<DB::Connection>>,
}

impl<DB: Database> Server<DB> {
    /// Reads the URL, and connects once to see that it is right.
    pub(super) async fn reach(config: &SqlxConfig) -> Result<Self> {
        // sqlx would log a slow statement with its literals.
        let options = DB::options(config).await?.disable_statement_logging();
        let (host, port, database) = DB::address(&options);
        let size = Some(config.pool_size.get());
        let server = Self {
            config: config.clone(),
            options,
            name: match port {
                0 => format!("{} at {database}", DB::NAME),
                _ => format!("{} at {host}:{port}", DB::NAME),
            },
            monitor: Monitor::new(DB::SYSTEM, &host, port, &database, size),
            control: Mutex::new(None),
        };
        let _ = server.connect().await?.close().await;
        Ok(server)
    }

    /// Opens a connection outside the pool.
    pub(super) async fn connect(&self) -> Result<DB::Connection> {
        self.connecting(Box::pin(DB::connect(&self.options))).await
    }

    /// Gives an attempt to connect its time limit and its error.
    pub(super) async fn connecting<T>(
        &self,
        attempt: impl Future<Output = sqlx::Result<T>>,
    ) -> Result<T> {
        match timeout(self.config.connect_timeout, attempt).await {
            Ok(result) => result.map_err(|error| unreachable(&self.name, error)),
            Err(_) => {
                Err(unreachable(&self.name, "it has not let Lily in within `connect_timeout`"))
            }
        }
    }

    /// Whether the database answers. A full pool has no part in that.
    pub(super) async fn check(&self) -> Result<()> {
        let mut control = self.control.lock().await;
        let mut connection = self.revive(control.take()).await?;
        run::<DB>(&mut connection, "SELECT 1").await?;
        *control = Some(connection);
        Ok(())
    }

    /// Ends the session that is called `name`, and waits until it has gone.
    pub(super) async fn end_session(&self, name: &str) -> Result<()> {
        let (began, mut pause) = (Instant::now(), Duration::from_millis(1));
        loop {
            let mut control = self.control.lock().await;
            let mut connection = self.revive(control.take()).await?;
            let fate = DB::end_session(&mut connection, name).await.map_err(Error::from)?;
            *control = Some(connection);
            drop(control);
            match fate {
                Fate::Gone => return Ok(()),
                Fate::Idle if began.elapsed() > IDLE_LIMIT => return Ok(()),
                Fate::Idle | Fate::Ending => sleep(pause).await,
            }
            pause = (pause * 2).min(Duration::from_millis(100));
        }
    }

    /// The control connection if it still answers, or else a new one.
    async fn revive(&self, connection: Option<DB::Connection>) -> Result<DB::Connection> {
        if let Some(mut connection) = connection
            && let Ok(Ok(())) = timeout(self.config.connect_timeout / 10, connection.ping()).await
        {
            return Ok(connection);
        }
        self.connect().await
    }

    /// Closes the control connection, unless it is in use. The next use opens another.
    pub(super) async fn close_control(&self) {
        if let Some(connection) = self.control.try_lock().ok().and_then(|mut it| it.take()) {
            let _ = timeout(self.config.connect_timeout, connection.close()).await;
        }
    }
}
