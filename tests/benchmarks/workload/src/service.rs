//! The `service` app: what its requests hold, and its statements.

use garde::Validate;
use serde::Deserialize;

pub const ROUTE: &str = "/accounts/{id}";

pub const READ: &str = "SELECT id, name FROM accounts WHERE id = $1 AND $2 > 0";
pub const WRITE: &str = "INSERT INTO sales VALUES ($1, $2) RETURNING account, 'Ada ' || account";

/// The query of a read.
#[derive(Deserialize, Validate)]
pub struct View {
    #[garde(length(min = 2, max = 2))]
    pub country: String,
    #[garde(range(min = 1, max = 100))]
    pub limit: i32,
}

/// The body of a write.
#[derive(Deserialize, Validate)]
pub struct Sale {
    #[garde(length(min = 1, max = 200))]
    pub note: String,
    #[garde(range(min = 1))]
    pub cents: i32,
}
