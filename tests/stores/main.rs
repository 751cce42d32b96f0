//! The stores, against real servers. A test that starts and stops its own has `own_server` in its path.

mod common;
mod mongodb;
mod own_server;
mod postgres;
mod postgres_errors;
mod postgres_migrations;
mod postgres_pooler;
mod postgres_storm;
mod postgres_transaction;
#[cfg(feature = "operations")]
mod rate_limit;
mod redis;
mod schedule;
mod sqlx;
