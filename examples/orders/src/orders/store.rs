use lily::postgres::Row;
use lily::prelude::*;

use super::{Line, Order};
use crate::database::Database;
use crate::events::record;

/// Where orders are kept. No method reaches beyond its tenant.
#[async_trait]
pub trait OrderStore: Send + Sync {
    /// Stores an order, or gives the one that already has this key.
    async fn place(
        &self,
        tenant: &str,
        key: &str,
        lines: &[Line],
        cancellation: &ExecutionCancellation,
    ) -> Result<Order>;

    /// One order.
    async fn find(
        &self,
        tenant: &str,
        id: i64,
        cancellation: &ExecutionCancellation,
    ) -> Result<Option<Order>>;

    /// The fifty orders below an id.
    async fn list(
        &self,
        tenant: &str,
        before: i64,
        cancellation: &ExecutionCancellation,
    ) -> Result<Vec<Order>>;

    /// Cancels an order, if there is one.
    async fn cancel(
        &self,
        tenant: &str,
        id: i64,
        cancellation: &ExecutionCancellation,
    ) -> Result<Option<Order>>;
}

#[service(provides = dyn OrderStore)]
struct PostgresOrders {
    db: Arc<Database>,
}

/// A tenant's orders, as `order` reads them.
macro_rules! orders_where {
    ($condition:literal) => {
        concat!(
            "SELECT id, is_cancelled,
                ARRAY(SELECT sku FROM order_lines WHERE order_id = id ORDER BY position),
                ARRAY(SELECT quantity FROM order_lines WHERE order_id = id ORDER BY position)
            FROM orders WHERE tenant = $1 AND ",
            $condition
        )
    };
}

fn order(row: Row) -> Order {
    let (skus, quantities): (Vec<String>, Vec<i32>) = (row.get(2), row.get(3));
    let lines = skus.into_iter().zip(quantities).map(|(sku, quantity)| Line { sku, quantity });
    Order { id: row.get(0), is_cancelled: row.get(1), lines: lines.collect() }
}

#[async_trait]
impl OrderStore for PostgresOrders {
    async fn place(
        &self,
        tenant: &str,
        key: &str,
        lines: &[Line],
        cancellation: &ExecutionCancellation,
    ) -> Result<Order> {
        // If another transaction has the key, this waits for its outcome.
        let claim = "INSERT INTO orders (tenant, idempotency_key) VALUES ($1, $2)
            ON CONFLICT DO NOTHING RETURNING id";
        let add_lines = "INSERT INTO order_lines SELECT $1, position, sku, quantity
            FROM unnest($2::text[], $3::integer[]) WITH ORDINALITY AS line (sku, quantity, position)";
        let (skus, quantities): (Vec<_>, Vec<_>) =
            lines.iter().map(|line| (&line.sku, line.quantity)).unzip();
        self.db
            .transaction(cancellation, async |db| {
                let Some(claimed) = db.query_opt(claim, &[&tenant, &key]).await? else {
                    let earlier = orders_where!("idempotency_key = $2");
                    return Ok(order(db.query_one(earlier, &[&tenant, &key]).await?));
                };
                let id: i64 = claimed.get(0);
                db.execute(add_lines, &[&id, &skus, &quantities]).await?;
                record(db, tenant, id, "placed").await?;
                Ok(Order { id, lines: lines.to_vec(), is_cancelled: false })
            })
            .await
    }

    async fn find(
        &self,
        tenant: &str,
        id: i64,
        cancellation: &ExecutionCancellation,
    ) -> Result<Option<Order>> {
        Ok(self
            .db
            .query_opt(cancellation, orders_where!("id = $2"), &[&tenant, &id])
            .await?
            .map(order))
    }

    async fn list(
        &self,
        tenant: &str,
        before: i64,
        cancellation: &ExecutionCancellation,
    ) -> Result<Vec<Order>> {
        let page = orders_where!("id < $2 ORDER BY id DESC LIMIT 50");
        Ok(self
            .db
            .query(cancellation, page, &[&tenant, &before])
            .await?
            .into_iter()
            .map(order)
            .collect())
    }

    async fn cancel(
        &self,
        tenant: &str,
        id: i64,
        cancellation: &ExecutionCancellation,
    ) -> Result<Option<Order>> {
        let cancel = "UPDATE orders SET is_cancelled = true WHERE tenant = $1 AND id = $2 AND NOT is_cancelled";
        self.db
            .transaction(cancellation, async |db| {
                if db.execute(cancel, &[&tenant, &id]).await? == 1 {
                    record(db, tenant, id, "cancelled").await?;
                }
                Ok(db.query_opt(orders_where!("id = $2"), &[&tenant, &id]).await?.map(order))
            })
            .await
    }
}
