//! The three stores, against real servers. Those in `own_server` start and stop theirs.

mod mongodb;
mod own_server;
mod postgres;
mod postgres_storm;
#[cfg(feature = "operations")]
mod rate_limit;
mod redis;
