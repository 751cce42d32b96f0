//! Helpers for clients of other servers: timeouts in their settings, and the certificates that they trust over TLS.
//!
//! ```
//! use std::path::PathBuf;
//! use std::time::Duration;
//!
//! #[lily::config("search", library)]
//! #[derive(serde::Deserialize)]
//! struct SearchConfig {
//!     #[serde(default = "lily::client::connect_timeout", deserialize_with = "lily::client::timeout")]
//!     connect_timeout: Duration,
//!     ca_file: Option<PathBuf>,
//! }
//!
//! fn tls(config: &SearchConfig) -> lily::Result<lily::client::rustls::ClientConfig> {
//!     let builder = lily::client::tls(config.ca_file.as_deref(), lily::client::Names::Checked, lily::client::rustls::DEFAULT_VERSIONS)?;
//!     Ok(builder.with_no_client_auth())
//! }
//! ```

mod limits;
mod pem;
mod verifier;

pub use limits::{connect_timeout, duration, size, timeout};
pub use pem::{authorities, certificates, read_pem};
pub use rustls;
pub use verifier::{Names, tls};
