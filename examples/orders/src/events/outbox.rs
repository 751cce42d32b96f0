use std::time::Duration;

use lily::prelude::*;
use lily::redis::{Redis, redis};
use lily::tokio::time::timeout;

use super::{EventLog, OrderEvent};

const PAUSE: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(5);

/// Whoever ships the orders. It gets each event at least once, and tells repeats by tenant and number.
#[async_trait]
pub trait Warehouse: Send + Sync {
    /// Hands events over.
    async fn send(&self, events: &[OrderEvent], token: &CancellationToken) -> Result<()>;
}

/// Adds to the Redis stream `warehouse`, which its reader trims.
#[service(provides = dyn Warehouse)]
struct WarehouseStream {
    redis: Arc<Redis>,
}

#[async_trait]
impl Warehouse for WarehouseStream {
    async fn send(&self, events: &[OrderEvent], token: &CancellationToken) -> Result<()> {
        let mut commands = redis::pipe();
        for event in events {
            commands.xadd("warehouse", "*", &[("event", serde_json::to_string(event)?)]);
        }
        // The outbox holds a transaction meanwhile, and its token fires only at shutdown.
        Ok(timeout(PATIENCE, commands.atomic().exec_async(&mut self.redis.connection(token)))
            .await??)
    }
}

#[service(background)]
struct Outbox {
    log: Arc<dyn EventLog>,
    warehouse: Arc<dyn Warehouse>,
}

impl BackgroundService for Outbox {
    async fn run(&self, cancellation: ExecutionCancellation) -> Result<()> {
        let relay_all = || async {
            while self.log.relay(&*self.warehouse, &cancellation).await? > 0 {}
            Ok(())
        };
        cancellation.every(PAUSE, relay_all).await
    }
}
