//! Reports a database's operations and pool as spans and metrics, under OpenTelemetry's conventions for databases.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use tracing::field::Empty;
use tracing::{Level, Span};

use super::recorder::{exports_spans, is_recording, record, register};

/// A number of connections or of waits.
#[derive(Debug, Default)]
pub struct Count(AtomicUsize);

impl Count {
    /// Counts one more.
    pub fn increment(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }

    /// Counts one less.
    pub fn decrement(&self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }

    /// The current count.
    pub fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

/// Reports the operations and the connections of one database.
#[derive(Debug)]
#[non_exhaustive]
pub struct Monitor {
    /// OpenTelemetry's `db.system.name`.
    pub system: &'static str,
    /// The server's host.
    pub host: String,
    /// The server's port.
    pub port: u16,
    /// The database's name or number.
    pub namespace: String,
    /// `host:port/namespace`.
    pub pool_name: Arc<str>,
    /// The most connections, if there is a limit.
    pub size: Option<usize>,
    /// The connections that are open.
    pub open: Count,
    /// The open connections that are in use.
    pub used: Count,
    /// The calls that wait for a connection. They are counted only while there is a [`Recorder`](super::Recorder).
    pub waiting: Count,
    /// Waits that ended without a connection.
    pub timeouts: Count,
}

/// What a span says of its operation.
#[derive(Debug, Default)]
pub struct Description {
    /// Such as `SELECT`.
    pub name: String,
    /// The table or the collection.
    pub collection: Option<String>,
    /// The statement, without any value.
    pub text: Option<String>,
    /// The host, the port and the namespace, if they may differ from the `Monitor`'s.
    pub place: Option<(String, u16, String)>,
}

impl Description {
    /// A description with only a name.
    pub fn named(name: String) -> Self {
        Self { name, ..Self::default() }
    }
}

impl Monitor {
    /// Creates the monitor of one database. `system` is OpenTelemetry's `db.system.name`, such as `postgresql`, and
    /// `size` is the maximum number of connections if there is one.
    pub fn new(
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
            pool_name: format!("{host}:{port}/{namespace}").into(),
            size,
            open: Count::default(),
            used: Count::default(),
            waiting: Count::default(),
            timeouts: Count::default(),
        });
        register(&monitor);
        monitor
    }

    /// Begins an operation, and calls `describe` only if something records it.
    ///
    /// Its span is at `info` while spans are exported, and otherwise at `debug`, where it costs nothing by default.
    #[inline]
    pub fn operation(&self, describe: impl FnOnce() -> Description) -> Operation {
        let is_wanted = is_recording() || Self::makes_spans();
        Operation(is_wanted.then(|| self.begin(describe())))
    }

    /// Whether an operation has a span. If not, its [`Description`] needs no text.
    #[inline]
    pub fn makes_spans() -> bool {
        exports_spans() || tracing::span_enabled!(Level::DEBUG)
    }

    fn begin(&self, description: Description) -> Box<Running> {
        let Description { name, collection, text, place } = description;
        let (host, port, namespace) =
            place.unwrap_or_else(|| (self.host.clone(), self.port, self.namespace.clone()));
        let target = collection.as_deref().or(text.is_some().then_some(&namespace));
        let title = || target.map_or(name.clone(), |target| format!("{name} {target}"));
        macro_rules! span_at {
            ($level:expr) => {
                tracing::span!(
                    $level,
                    "database",
                    otel.name = title(),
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
        let span = if exports_spans() { span_at!(Level::INFO) } else { span_at!(Level::DEBUG) };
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
    pub fn wait(self: &Arc<Self>) -> Wait {
        Wait(is_recording().then(|| {
            self.waiting.increment();
            Box::new(Waiting { monitor: Arc::clone(self), began: Instant::now(), is_served: false })
        }))
    }
}

const CANCELLED: &str = "cancelled";
/// The `error.type` of a failure that has no code from the server.
pub const OTHER: &str = "_OTHER";

/// A running statement or command. If it is dropped without a call to `end`, it is recorded as cancelled.
#[derive(Debug)]
pub struct Operation(Option<Box<Running>>);

impl Operation {
    /// Ends the operation. `error` returns `None` for a success, and for a failure the server's code or [`OTHER`].
    #[inline]
    pub fn end(self, error: impl FnOnce() -> Option<String>) {
        if let Some(mut running) = self.0 {
            running.error = error();
        }
    }
}

#[derive(Debug)]
struct Running {
    span: Span,
    /// The attributes of the duration metric, except for the port.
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
        record(|recorder| recorder.operation(&self.attributes, self.port, self.began.elapsed()));
    }
}

/// A wait for a connection. If it is dropped without a call to `end`, it is counted as a timeout.
#[derive(Debug)]
pub struct Wait(Option<Box<Waiting>>);

impl Wait {
    /// Records that the wait ended with a connection.
    #[inline]
    pub fn end(self) {
        if let Some(mut waiting) = self.0 {
            waiting.is_served = true;
        }
    }
}

#[derive(Debug)]
struct Waiting {
    monitor: Arc<Monitor>,
    began: Instant,
    is_served: bool,
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.monitor.waiting.decrement();
        if self.is_served {
            record(|recorder| recorder.wait(&self.monitor, self.began.elapsed()));
        } else {
            self.monitor.timeouts.increment();
        }
    }
}
