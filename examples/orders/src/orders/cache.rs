use std::time::Duration;

use lily::prelude::*;
use lily::redis::redis::{ExistenceCheck, SetExpiry, SetOptions};
use lily::redis::{AsyncTypedCommands, Redis};
use lily::tokio::time::timeout;

use super::Order;

/// How long a cancellation can go unseen, if the cache failed to take it.
const LIFETIME_SECONDS: u64 = 30;
/// A cache that is slower than this is no help.
const PATIENCE: Duration = Duration::from_millis(200);

/// Orders that were read lately. It never fails: a failure is a miss.
#[async_trait]
pub trait OrderCache: Send + Sync {
    /// The order, if it is there.
    async fn get(&self, tenant: &str, id: i64, token: &CancellationToken) -> Option<Order>;

    /// Keeps the order for a while.
    async fn put(&self, tenant: &str, order: &Order, token: &CancellationToken);
}

#[service(provides = dyn OrderCache)]
struct RedisCache {
    redis: Arc<Redis>,
}

fn key(tenant: &str, id: i64) -> String {
    format!("order:{id}:{tenant}")
}

#[async_trait]
impl OrderCache for RedisCache {
    async fn get(&self, tenant: &str, id: i64, token: &CancellationToken) -> Option<Order> {
        let text = timeout(PATIENCE, self.redis.connection(token).get(key(tenant, id))).await;
        serde_json::from_str(&text.ok()?.ok()??).ok()
    }

    async fn put(&self, tenant: &str, order: &Order, token: &CancellationToken) {
        let Ok(text) = serde_json::to_string(order) else { return };
        let mut options = SetOptions::default().with_expiration(SetExpiry::EX(LIFETIME_SECONDS));
        if !order.is_cancelled {
            // A reader that was overtaken by the cancellation must not undo it.
            options = options.conditional_set(ExistenceCheck::NX);
        }
        let mut redis = self.redis.connection(token);
        let _ = timeout(PATIENCE, redis.set_options(key(tenant, order.id), text, options)).await;
    }
}
