//! The optional parts of Lily. Each uses only what any other crate could, and the core names none of them.

#[cfg(feature = "compression")]
pub(crate) mod compression;
#[cfg(feature = "files")]
pub(crate) mod files;
#[cfg(feature = "jwt")]
pub mod jwt;
#[cfg(feature = "mongodb")]
pub mod mongodb;
#[cfg(feature = "postgres")]
pub mod postgres;
#[cfg(feature = "rate-limit")]
pub(crate) mod rate_limit;
#[cfg(feature = "redis")]
pub mod redis;
#[cfg(feature = "testing")]
pub mod testing;
#[cfg(feature = "tower")]
pub(crate) mod tower;
#[cfg(feature = "websocket")]
pub(crate) mod websocket;
