//! Placing, reading and cancelling orders.

mod cache;
mod controller;
mod idempotency;
mod store;

use lily::validated;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::cache::OrderCache;
pub use self::store::OrderStore;

/// An order.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub struct Order {
    /// Later orders have higher ids.
    pub id: i64,
    /// What was ordered.
    pub lines: Vec<Line>,
    /// Whether a clerk has cancelled it.
    pub is_cancelled: bool,
}

/// One article of an order.
#[validated]
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub struct Line {
    /// The article's code.
    #[garde(pattern("^[A-Za-z0-9-]{1,64}$"))]
    #[schemars(example = &"TEA-1")]
    pub sku: String,
    /// How many.
    #[garde(range(min = 1, max = 1000))]
    pub quantity: i32,
}
