use std::time::Duration;

use async_trait::async_trait;
use lily::prelude::*;
use lily::redis::{Redis, redis};
use lily::tokio::time::{sleep, timeout};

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
        loop {
            match self.log.relay(&*self.warehouse, &cancellation).await {
                Ok(1..) => continue,
                // An error from `run` would shut the app down, and an outage passes.
                Err(error) if !error.is_cancelled() => {
                    lily::tracing::warn!(error = error.to_string(), "the outbox will try again");
                }
                _ => {}
            }
            cancellation.run(sleep(PAUSE)).await?;
        }
    }
}
