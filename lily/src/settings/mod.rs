//! Lily's own settings: the defaults, then `lily.toml`, then the environment, then code.

mod cgroup;
mod files;
mod key_files;
mod keys;
mod redact;
mod secret;
mod sources;
mod tls;

use std::time::Duration;

pub(crate) use keys::{OWN_TABLES, load};
pub use secret::Secret;
pub(crate) use sources::{Sources, warn_of_near_misses};
pub use tls::Tls;
pub(crate) use tls::{Pem, TlsChoice};

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// Every setting of an app, as [`AppBuilder::settings`](crate::AppBuilder::settings) shows them.
///
/// `settings.request.timeout` is `timeout` in the `[request]` table of `lily.toml`, and
/// `LILY__REQUEST__TIMEOUT` in the environment. A service reads them by injecting `Arc<Settings>`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The limits of one request.
    pub request: RequestSettings,
    /// The listener, and the limits over all requests.
    pub server: ServerSettings,
    /// The time that shutdown has.
    pub shutdown: ShutdownSettings,
    /// The console log.
    pub log: LogSettings,
    /// The export of traces and metrics.
    pub otlp: OtlpSettings,
    pub(crate) tls: TlsChoice,
}

/// The `[request]` table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RequestSettings {
    /// A request's deadline, from its parsed head to the last byte written. `#[timeout]` overrides it.
    pub timeout: Duration,
    /// In place of `timeout`, for a `Folder` and for an action that returns a `Download`.
    pub file_timeout: Duration,
    /// Whether a caller's `X-Request-Timeout-Ms` shortens the deadline. It can never lengthen it.
    pub accept_deadline: bool,
    /// How long cancelled work may go on before it is dropped.
    pub cooperation: Duration,
    /// The timeout of each termination hook and each scoped `dispose`.
    pub cleanup: Duration,
    /// The most bytes in a body that is read whole. `#[body_limit]` overrides it.
    pub body_limit: usize,
    /// The most bytes in a streamed body. `#[body_limit]` overrides it.
    pub upload_limit: u64,
    /// The most fields in a form or a query string, and the most parts in a multipart body.
    pub max_fields: usize,
    /// The most bytes in a WebSocket message.
    pub message_limit: usize,
}

/// The `[server]` table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ServerSettings {
    /// Where to listen: a host or an IP address, and a port.
    pub address: String,
    /// A second address, for health, the OpenAPI document and the admin group. Empty for none, which is the default.
    pub admin_address: String,
    /// The most bytes held for all clients together. Under a cgroup memory limit, the default is at most a quarter of
    /// that limit.
    pub buffered_bodies: usize,
    /// How long a body or a response may wait for its client without progress.
    pub stall_timeout: Duration,
    /// The most requests in flight, counting those that are cleaning up.
    pub max_in_flight: usize,
    /// The most open connections.
    pub max_connections: usize,
    /// The most bytes in a request's head.
    pub head_limit: usize,
    /// The timeout for a request's head to arrive, and for a TLS handshake.
    pub head_timeout: Duration,
    /// How long a connection may stay open with no request.
    pub idle_timeout: Duration,
    /// The proxies whose `X-Forwarded-*` headers are trusted: addresses, or networks such as `10.0.0.0/8`.
    pub trusted_proxies: Vec<String>,
    /// How often the certificate's files are read again.
    pub tls_reload: Duration,
}

/// The `[shutdown]` table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ShutdownSettings {
    /// The timeout of the whole shutdown, including the delay.
    pub timeout: Duration,
    /// How long to keep serving before the drain, so that a load balancer can notice. If unset, it is 5 s (at most a
    /// fifth of `timeout`) in Kubernetes or while something polls readiness, and otherwise zero.
    pub delay: Duration,
    /// The delay while something polls readiness.
    pub(crate) delay_if_polled: Duration,
}

/// The `[log]` table. `filter` and `format` apply only where Lily installs the console log.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LogSettings {
    /// A level, with exceptions by module: `info`, or `warn,my_app=debug`.
    pub filter: String,
    /// How each line is written.
    pub format: LogFormat,
    /// Whether each request gets a line, with the target `lily::access`.
    pub access: bool,
    /// Whether each request gets an `X-Request-Id`, which its response and its log lines carry.
    pub request_id: bool,
}

/// How the console log is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LogFormat {
    /// For people: `"text"`.
    Text,
    /// One object a line: `"json"`.
    Json,
}

/// The `[otlp]` table. It needs the `otlp` feature.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OtlpSettings {
    /// The collector's HTTP address, such as `http://localhost:4318`. If it is empty, the standard
    /// `OTEL_EXPORTER_OTLP_ENDPOINT` is used, and without that nothing is exported.
    pub endpoint: String,
    /// The service name in exported data. If it is empty, `OTEL_SERVICE_NAME` is used.
    pub service_name: String,
    /// The fraction of new traces that is sampled, from 0 to 1.
    pub sample_ratio: f64,
    /// How many traces a second, beyond `sample_ratio`, are sampled because a caller's `traceparent` asks for it.
    pub extra_traces: usize,
    /// Which spans and events are exported, written as `log.filter` is.
    pub filter: String,
    /// How often metrics are sent.
    pub interval: Duration,
    /// The path of a PEM file with the certificate authorities to trust in place of the system's.
    pub ca_file: String,
}

impl Settings {
    /// Whether the app itself serves HTTPS.
    pub fn has_tls(&self) -> bool {
        matches!(self.tls, TlsChoice::Enabled(_))
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            request: RequestSettings {
                timeout: Duration::from_secs(30),
                file_timeout: Duration::from_secs(3600),
                cooperation: Duration::from_millis(500),
                cleanup: Duration::from_secs(5),
                body_limit: 8 * MIB,
                upload_limit: 256 * MIB as u64,
                max_fields: 1000,
                message_limit: MIB,
                accept_deadline: false,
            },
            server: ServerSettings {
                address: "127.0.0.1:8080".to_owned(),
                admin_address: String::new(),
                buffered_bodies: 512 * MIB,
                stall_timeout: Duration::from_secs(60),
                max_in_flight: 20_000,
                max_connections: 100_000,
                head_limit: 64 * KIB,
                head_timeout: Duration::from_secs(10),
                idle_timeout: Duration::from_secs(75),
                trusted_proxies: Vec::new(),
                tls_reload: Duration::from_secs(10),
            },
            shutdown: ShutdownSettings {
                timeout: Duration::from_secs(25),
                delay: Duration::ZERO,
                delay_if_polled: Duration::ZERO,
            },
            log: LogSettings {
                filter: "info".to_owned(),
                format: LogFormat::Text,
                access: false,
                request_id: false,
            },
            otlp: OtlpSettings {
                endpoint: String::new(),
                service_name: String::new(),
                sample_ratio: 1.0,
                extra_traces: 10,
                filter: "info".to_owned(),
                interval: Duration::from_secs(60),
                ca_file: String::new(),
            },
            tls: TlsChoice::Undecided,
        }
    }
}
