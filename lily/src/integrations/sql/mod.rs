//! What `lily::postgres` and `lily::sqlx` have in common.

// Each uses only a part, and either may be built alone.
#![cfg_attr(
    not(all(
        feature = "postgres",
        feature = "sqlx-postgres",
        feature = "sqlx-mysql",
        feature = "sqlx-sqlite"
    )),
    allow(dead_code)
)]

pub(crate) mod defaults;
mod dialect;
pub(crate) mod idle;
#[cfg(feature = "migrations")]
pub(crate) mod migrations;
pub(crate) mod postgres;
pub(crate) mod queue;

pub(crate) use dialect::Dialect;

/// Why a statement such as `COMMIT` is refused in a request's transaction.
pub(crate) const ENDS_BY_ITSELF: &str =
    "a request's transaction begins and ends by itself; return an error to roll it back";
