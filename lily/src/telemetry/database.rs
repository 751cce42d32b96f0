//! What a store tells of its operations and its pool, under OpenTelemetry's conventions for databases.

#![cfg_attr(not(feature = "otlp"), expect(dead_code))]

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use tracing::field::Empty;
use tracing::{Level, Span};

#[cfg(feature = "otlp")]
use super::otlp::databases;
use crate::runtime::supervision::Gauge;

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

/// What a span says of its operation.
#[derive(Default)]
pub(crate) struct Description {
    pub(crate) name: String,
    pub(crate) collection: Option<String>,
    /// Without values.
    pub(crate) text: Option<String>,
    /// The host, the port and the namespace, if they may differ from the store's.
    pub(crate) place: Option<(String, u16, String)>,
}

impl Description {
    pub(crate) fn named(name: String) -> Self {
        Self { name, ..Self::default() }
    }
}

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
    pub(crate) fn operation(&self, describe: impl FnOnce() -> Description) -> Operation {
        let is_wanted = is_exported() || tracing::span_enabled!(Level::DEBUG);
        Operation(is_wanted.then(|| self.begin(describe())))
    }

    fn begin(&self, description: Description) -> Box<Running> {
        let Description { name, collection, text, place } = description;
        let (host, port, namespace) =
            place.unwrap_or_else(|| (self.host.clone(), self.port, self.namespace.clone()));
        let target = collection.as_deref().or(text.is_some().then_some(&namespace));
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
                    db.namespace = namespace,
                    db.operation.name = name,
                    db.collection.name = collection,
                    db.query.text = text,
                    db.response.status_code = Empty,
                    server.address = host,
                    server.port = i64::from(port),
                    "error.type" = Empty,
                )
            };
        }
        let span = if is_exported() { span_at!(Level::INFO) } else { span_at!(Level::DEBUG) };
        let mut attributes = vec![
            ("db.system.name", self.system.to_owned()),
            ("db.namespace", namespace),
            ("db.operation.name", name),
            ("server.address", host),
        ];
        attributes.extend(collection.map(|collection| ("db.collection.name", collection)));
        let error = Some(CANCELLED.to_owned());
        Box::new(Running { span, attributes, port, began: Instant::now(), error })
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
    span: Span,
    /// Those of the duration metric, but for the port.
    attributes: Vec<(&'static str, String)>,
    port: u16,
    began: Instant,
    error: Option<String>,
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(error) = self.error.take() {
            self.span.record("otel.status_code", "error");
            let is_code = ![CANCELLED, OTHER].contains(&error.as_str());
            for key in
                ["error.type"].into_iter().chain(is_code.then_some("db.response.status_code"))
            {
                self.span.record(key, error.as_str());
                self.attributes.push((key, error.clone()));
            }
        }
        #[cfg(feature = "otlp")]
        databases::record_operation(
            std::mem::take(&mut self.attributes),
            self.port,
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
