//! What has happened to orders. An event is stored with its change, so every replica sees the same
//! history: clients follow it over SSE, and the outbox relays it to the warehouse.

mod feed;
mod log;
mod outbox;

use serde::Serialize;

pub use self::feed::Bell;
pub use self::log::EventLog;
pub(crate) use self::log::record;
pub(crate) use self::outbox::Outbox;
pub use self::outbox::Warehouse;

/// One change to an order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct OrderEvent {
    /// Whose order it is.
    pub tenant: String,
    /// Counts the tenant's events from 1, with no gap.
    pub number: i64,
    /// The order's id.
    pub order: i64,
    /// `placed` or `cancelled`.
    pub kind: String,
}
