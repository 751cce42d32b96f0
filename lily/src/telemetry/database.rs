//! What a store tells of its operations and its pool, under OpenTelemetry's conventions for databases.

#![cfg_attr(not(feature = "otlp"), expect(dead_code))]

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use tracing::field::Empty;
use tracing::{Level, Span};

#[cfg(feature = "otlp")]
use super::otlp::databases;
use crate::lifecycle::Gauge;

/// One store of the process.
pub(crate) struct Monitor {
    pub(super) system: &'static str,
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) namespace: String,
    /// The most connections, if there is a limit.
    pub(super) size: Option<usize>,
    pub(crate) open: Arc<Gauge>,
    pub(crate) used: Gauge,
    pub(super) waiting: Gauge,
    /// Waits that ended without a connection.
    pub(super) timeouts: AtomicU64,
}

/// An operation's name, its collection, and its text without values.
type Description = (String, Option<String>, Option<String>);

impl Monitor {
    pub(crate) fn new(
        system: &'static str,
        host: &str,
        port: u16,
        namespace: &str,
        size: Option<usize>,
    ) -> Arc<Self> {
        let monitor = Arc::new(Self {
            system,
            host: host.to_owned(),
            port,
            namespace: namespace.to_owned(),
            size,
            open: Arc::default(),
            used: Gauge::default(),
            waiting: Gauge::default(),
            timeouts: AtomicU64::new(0),
        });
        #[cfg(feature = "otlp")]
        databases::register(&monitor);
        monitor
    }

    /// Its span is at `info` while Lily exports, and otherwise at `debug`, where it costs nothing by default.
    #[inline]
    pub(crate) fn operation(self: &Arc<Self>, describe: impl FnOnce() -> Description) -> Operation {
        let is_wanted = is_exported() || tracing::span_enabled!(Level::DEBUG);
        Operation(is_wanted.then(|| self.begin(describe())))
    }

    fn begin(self: &Arc<Self>, (name, collection, text): Description) -> Box<Running> {
        let target = collection.as_deref().or(text.is_some().then_some(&self.namespace));
        let title = target.map_or(name.clone(), |target| format!("{name} {target}"));
        macro_rules! span_at {
            ($level:expr) => {
                tracing::span!(
                    $level,
                    "database",
                    otel.name = title,
                    otel.kind = "client",
                    otel.status_code = Empty,
                    db.system.name = self.system,
                    db.namespace = self.namespace,
                    db.operation.name = name,
                    db.collection.name = collection,
                    db.query.text = text,
                    db.response.status_code = Empty,
                    server.address = self.host,
                    server.port = i64::from(self.port),
                    "error.type" = Empty,
                )
            };
        }
        let span = if is_exported() { span_at!(Level::INFO) } else { span_at!(Level::DEBUG) };
        let (monitor, error) = (Arc::clone(self), Some(CANCELLED.to_owned()));
        Box::new(Running { monitor, span, name, began: Instant::now(), error })
    }

    /// Counts a wait for a connection.
    #[inline]
    pub(crate) fn wait(self: &Arc<Self>) -> Wait {
        Wait(is_exported().then(|| {
            self.waiting.enter();
            Box::new(Waiting { monitor: Arc::clone(self), began: Instant::now(), is_served: false })
        }))
    }
}

#[inline]
fn is_exported() -> bool {
    #[cfg(feature = "otlp")]
    return databases::are_exported();
    #[cfg(not(feature = "otlp"))]
    false
}

const CANCELLED: &str = "cancelled";
/// The `error.type` of a failure that has no code from the server.
pub(crate) const OTHER: &str = "_OTHER";

/// One that is dropped before its end counts as cancelled.
pub(crate) struct Operation(Option<Box<Running>>);

impl Operation {
    /// `error` gives the server's code, or [`OTHER`].
    #[inline]
    pub(crate) fn end(self, error: impl FnOnce() -> Option<String>) {
        if let Some(mut running) = self.0 {
            running.error = error();
        }
    }
}

struct Running {
    monitor: Arc<Monitor>,
    span: Span,
    name: String,
    began: Instant,
    error: Option<String>,
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(error) = self.error.as_deref() {
            self.span.record("error.type", error).record("otel.status_code", "error");
            if ![CANCELLED, OTHER].contains(&error) {
                self.span.record("db.response.status_code", error);
            }
        }
        #[cfg(feature = "otlp")]
        databases::record_operation(
            &self.monitor,
            std::mem::take(&mut self.name),
            self.error.take(),
            self.began.elapsed(),
        );
    }
}

/// One that is dropped before its end counts as having timed out.
pub(crate) struct Wait(Option<Box<Waiting>>);

impl Wait {
    #[inline]
    pub(crate) fn end(self) {
        if let Some(mut waiting) = self.0 {
            waiting.is_served = true;
        }
    }
}

struct Waiting {
    monitor: Arc<Monitor>,
    began: Instant,
    is_served: bool,
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.monitor.waiting.leave();
        if self.is_served {
            #[cfg(feature = "otlp")]
            databases::record_wait(&self.monitor, self.began.elapsed());
        } else {
            self.monitor.timeouts.fetch_add(1, Ordering::Relaxed);
        }
    }
}
