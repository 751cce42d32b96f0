use lily::postgres::{Connection, Row};
use lily::prelude::*;

use super::{Bell, OrderEvent, Warehouse};
use crate::database::Database;

/// The advisory lock that makes replicas take turns with the outbox.
const OUTBOX_LOCK: i64 = 2;

/// Where events are kept.
#[async_trait]
pub trait EventLog: Send + Sync {
    /// The number of the tenant's last event.
    async fn last(&self, tenant: &str, cancellation: &ExecutionCancellation) -> Result<i64>;

    /// The next few of the tenant's events after this number.
    async fn after(
        &self,
        tenant: &str,
        number: i64,
        cancellation: &ExecutionCancellation,
    ) -> Result<Vec<OrderEvent>>;

    /// Rings `bell` for each new event, of any replica, until it fails.
    async fn watch(&self, bell: &Bell, cancellation: &ExecutionCancellation) -> Result<()>;

    /// Gives the warehouse the next few events that it may lack, and tells how many.
    async fn relay(
        &self,
        warehouse: &dyn Warehouse,
        cancellation: &ExecutionCancellation,
    ) -> Result<usize>;
}

/// Adds an event in the caller's transaction. The tenant's row stays locked until the commit, so events
/// appear in the order of their numbers, and a reader never steps over one.
pub(crate) async fn record(db: &Connection, tenant: &str, order: i64, kind: &str) -> Result<()> {
    let record = "WITH counted AS (
            UPDATE tenants SET last_event = last_event + 1 WHERE name = $1 RETURNING last_event
        )
        INSERT INTO events SELECT $1, last_event, $2, $3 FROM counted RETURNING pg_notify('events', $1)";
    db.query_one(record, &[&tenant, &order, &kind]).await?;
    Ok(())
}

#[service(provides = dyn EventLog)]
struct PostgresEvents {
    db: Arc<Database>,
}

fn event(row: Row) -> OrderEvent {
    OrderEvent {
        tenant: row.get("tenant"),
        number: row.get("number"),
        order: row.get("order_id"),
        kind: row.get("kind"),
    }
}

#[async_trait]
impl EventLog for PostgresEvents {
    async fn last(&self, tenant: &str, cancellation: &ExecutionCancellation) -> Result<i64> {
        let last = "SELECT last_event FROM tenants WHERE name = $1";
        Ok(self.db.query_opt(cancellation, last, &[&tenant]).await?.map_or(0, |row| row.get(0)))
    }

    async fn after(
        &self,
        tenant: &str,
        number: i64,
        cancellation: &ExecutionCancellation,
    ) -> Result<Vec<OrderEvent>> {
        let after = "SELECT tenant, number, order_id, kind FROM events
            WHERE tenant = $1 AND number > $2 ORDER BY number LIMIT 100";
        Ok(self
            .db
            .query(cancellation, after, &[&tenant, &number])
            .await?
            .into_iter()
            .map(event)
            .collect())
    }

    async fn watch(&self, bell: &Bell, cancellation: &ExecutionCancellation) -> Result<()> {
        let mut listener = self.db.listen(cancellation, "events").await?;
        // Anything may have happened while no one was listening.
        bell.ring(None);
        loop {
            bell.ring(Some(listener.recv().await?.payload()));
        }
    }

    async fn relay(
        &self,
        warehouse: &dyn Warehouse,
        cancellation: &ExecutionCancellation,
    ) -> Result<usize> {
        let take = "WITH taken AS (
                UPDATE events SET is_relayed = true WHERE (tenant, number) IN
                    (SELECT tenant, number FROM events WHERE NOT is_relayed ORDER BY number LIMIT 100)
                RETURNING tenant, number, order_id, kind
            )
            SELECT * FROM taken ORDER BY number";
        self.db
            .transaction(cancellation, async |db| {
                // One replica at a time, so that a tenant's events stay in order.
                let turn =
                    db.query_one("SELECT pg_try_advisory_xact_lock($1)", &[&OUTBOX_LOCK]).await?;
                if !turn.get::<_, bool>(0) {
                    return Ok(0);
                }
                let events: Vec<_> = db.query(take, &[]).await?.into_iter().map(event).collect();
                if !events.is_empty() {
                    // Before the commit, so that a failure in between repeats them, and loses none.
                    warehouse.send(&events, &cancellation.bridge()).await?;
                }
                Ok(events.len())
            })
            .await
    }
}
