//! The optional parts of Lily. Each reaches the core as `lily::…`, and so uses only what any other crate could.
//! `tests/integrations` compiles this folder again outside the crate to show that.

#[cfg(any(feature = "jwt", feature = "otlp"))]
mod blocking_http;
#[cfg(any(feature = "compression", feature = "files", feature = "jwt"))]
mod cache;
#[cfg(feature = "client")]
pub mod client;
#[cfg(feature = "compression")]
pub(crate) mod compression;
#[cfg(feature = "database")]
pub mod database;
#[cfg(feature = "etag")]
pub(crate) mod etag;
#[cfg(feature = "files")]
pub(crate) mod files;
#[cfg(feature = "hub")]
pub mod hub;
#[cfg(feature = "jwt")]
pub mod jwt;
#[cfg(feature = "metrics")]
pub mod metrics;
#[cfg(feature = "mongodb")]
pub mod mongodb;
#[cfg(feature = "otlp")]
pub(crate) mod otlp;
#[cfg(feature = "postgres")]
pub mod postgres;
#[cfg(feature = "rate-limit")]
pub(crate) mod rate_limit;
#[cfg(feature = "redis")]
pub mod redis;
#[cfg(feature = "schedule")]
pub mod schedule;
#[cfg(any(feature = "postgres", feature = "sqlx"))]
mod sql;
#[cfg(feature = "sqlx")]
pub mod sqlx;
#[cfg(feature = "testing")]
pub mod testing;
#[cfg(feature = "tower")]
pub(crate) mod tower;
#[cfg(feature = "uploads")]
pub(crate) mod uploads;
#[cfg(feature = "upstream")]
pub mod upstream;
#[cfg(feature = "websocket")]
pub(crate) mod websocket;

// By itself the feature only brings the crate, for `Postgres::migrate`.
#[cfg(feature = "migrations")]
use ::sqlx as _;
