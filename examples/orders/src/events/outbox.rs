use std::time::{Duration, SystemTime};

use lily::prelude::*;
use lily::redis::{Redis, redis};
use lily::schedule::{Schedule, ScheduledJob};

use super::{EventLog, OrderEvent};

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
        Ok(commands.atomic().exec_async(&mut self.redis.connection(token)).await?)
    }
}

#[service]
pub(crate) struct Outbox {
    log: Arc<dyn EventLog>,
    warehouse: Arc<dyn Warehouse>,
}

impl Outbox {
    /// The timeout also bounds how long a silent warehouse holds a transaction open.
    pub(crate) fn schedule() -> Schedule {
        Schedule::every(Duration::from_millis(500)).timeout(Duration::from_secs(10))
    }
}

impl ScheduledJob for Outbox {
    async fn run(&self, _: SystemTime, cancellation: ExecutionCancellation) -> Result<()> {
        while self.log.relay(&*self.warehouse, &cancellation).await? > 0 {}
        Ok(())
    }
}
