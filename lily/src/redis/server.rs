//! The connection that the whole app shares, and how another is opened.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use ::redis::aio::MultiplexedConnection;
use ::redis::{AsyncConnectionConfig, AsyncTypedCommands, Client, RedisResult};
use tokio::time::{sleep, timeout};

use crate::Result;
use crate::outbound::store;
use crate::sync::lock;

const HEARTBEAT: Duration = Duration::from_millis(500);

pub(super) struct Server {
    pub(super) name: String,
    pub(super) client: Client,
    patience: Duration,
    shared: Mutex<MultiplexedConnection>,
}

impl Server {
    pub(super) async fn connect(client: Client, patience: Duration) -> Result<Arc<Self>> {
        let name = format!("Redis at {}", client.get_connection_info().addr());
        let shared = open(&client, patience)
            .await
            .map_err(|error| store::unreachable(&name, error.to_string()))?;
        Ok(Arc::new(Self { name, client, patience, shared: Mutex::new(shared) }))
    }

    pub(super) fn shared(&self) -> MultiplexedConnection {
        lock(&self.shared).clone()
    }

    pub(super) async fn open_own(&self) -> RedisResult<MultiplexedConnection> {
        Box::pin(open(&self.client, self.patience)).await
    }

    /// Replaces the shared connection when it breaks or falls silent. The driver's own manager learns of that
    /// only from a request's command, and gives up for good after a refused `AUTH`.
    pub(super) async fn keep_connected(self: Arc<Self>) {
        loop {
            sleep(HEARTBEAT).await;
            if !matches!(timeout(self.patience, self.shared().ping()).await, Ok(Ok(_)))
                && let Ok(fresh) = self.open_own().await
            {
                *lock(&self.shared) = fresh;
            }
        }
    }
}

async fn open(client: &Client, patience: Duration) -> RedisResult<MultiplexedConnection> {
    // The token bounds the wait for an answer.
    let config =
        AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    let open = async {
        let mut connection = client.get_multiplexed_async_connection_with_config(&config).await?;
        connection.ping().await.map(|_| connection)
    };
    timeout(patience, open).await.map_err(std::io::Error::from)?
}
