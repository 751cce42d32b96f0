//! What the clients of other servers share.

#[cfg(any(feature = "jwt", feature = "otlp"))]
pub(crate) mod http;
#[cfg(any(feature = "jwt", feature = "mongodb", feature = "postgres", feature = "redis"))]
pub(crate) mod limits;
#[cfg(any(feature = "jwt", feature = "otlp", feature = "postgres", feature = "redis"))]
pub(crate) mod pem;
#[cfg(any(feature = "mongodb", feature = "postgres", feature = "redis"))]
pub(crate) mod store;
#[cfg(any(feature = "postgres", feature = "redis"))]
pub(crate) mod verifier;
