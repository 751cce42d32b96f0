//! The metrics of database clients. A client can be made outside any app, so these metrics belong to the process. Like
//! spans, they are exported by the oldest app that is still open.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use lily::database::{Monitor, Recorder, Recording, monitors};
use opentelemetry::KeyValue;
use opentelemetry::metrics::Meter;
use smallvec::SmallVec;

use super::timings::Timings;
use crate::support::sync::lock;

/// The buckets that the conventions advise, in seconds.
const BUCKETS: [f64; 9] = [0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1.0, 5.0, 10.0];

static OPEN: Mutex<Vec<Arc<Histograms>>> = Mutex::new(Vec::new());

struct Histograms {
    operations: Timings,
    waits: Timings,
    /// Whether it is the first of `OPEN`.
    is_oldest: AtomicBool,
}

/// Registers an app as a candidate to export the database metrics, until this is closed or dropped.
pub(super) struct Export {
    histograms: Arc<Histograms>,
    recording: Mutex<Option<Recording>>,
}

impl Export {
    pub(super) fn new(meter: &Meter) -> Self {
        let histogram = |name, description| Timings::new(meter, name, description, &BUCKETS);
        let histograms = Arc::new(Histograms {
            operations: histogram("db.client.operation.duration", "A statement or a command"),
            waits: histogram("db.client.connection.wait_time", "The wait for a connection"),
            is_oldest: AtomicBool::new(false),
        });
        observe_pools(meter, &Arc::downgrade(&histograms));
        edit_open(|open| open.push(Arc::clone(&histograms)));
        let recording = Mutex::new(Some(Recording::start(Arc::clone(&histograms) as _)));
        Self { histograms, recording }
    }

    pub(super) fn close(&self) {
        drop(lock(&self.recording).take());
        edit_open(|open| open.retain(|other| !Arc::ptr_eq(other, &self.histograms)));
    }
}

fn edit_open(edit: impl FnOnce(&mut Vec<Arc<Histograms>>)) {
    let mut open = lock(&OPEN);
    let before = open.first().cloned();
    edit(&mut open);
    for app in before.iter().chain(open.first()) {
        app.is_oldest.store(open.first().is_some_and(|first| Arc::ptr_eq(first, app)), Relaxed);
    }
}

impl Drop for Export {
    fn drop(&mut self) {
        self.close();
    }
}

type Read = fn(&Monitor) -> Vec<(Option<&'static str>, usize)>;

fn observe_pools(meter: &Meter, app: &Weak<Histograms>) {
    let level = |name, description, unit, read: Read| {
        let app = app.clone();
        let counter = meter.i64_observable_up_down_counter(name).with_description(description);
        let counter = counter.with_unit(unit).with_callback(move |counter| {
            for monitor in monitors_of(&app) {
                for (state, count) in read(&monitor) {
                    let state = state.map(|it| KeyValue::new("db.client.connection.state", it));
                    let attributes: Vec<_> = state.into_iter().chain([pool(&monitor)]).collect();
                    counter.observe(count as i64, &attributes);
                }
            }
        });
        counter.build();
    };
    level("db.client.connection.count", "Open connections", "{connection}", |pool| {
        let used = pool.used.get();
        vec![(Some("used"), used), (Some("idle"), pool.open.get().saturating_sub(used))]
    });
    level("db.client.connection.max", "The most connections", "{connection}", |pool| {
        pool.size.map(|size| (None, size)).into_iter().collect()
    });
    level(
        "db.client.connection.pending_requests",
        "Calls that wait for one",
        "{request}",
        |pool| vec![(None, pool.waiting.get())],
    );
    let app = app.clone();
    meter
        .u64_observable_counter("db.client.connection.timeouts")
        .with_description("Waits that ended without a connection")
        .with_unit("{timeout}")
        .with_callback(move |counter| {
            for monitor in monitors_of(&app) {
                counter.observe(monitor.timeouts.get() as u64, &[pool(&monitor)]);
            }
        })
        .build();
}

fn monitors_of(app: &Weak<Histograms>) -> Vec<Arc<Monitor>> {
    if app.upgrade().is_some_and(|app| app.is_oldest.load(Relaxed)) {
        monitors()
    } else {
        Vec::new()
    }
}

fn pool(monitor: &Monitor) -> KeyValue {
    KeyValue::new("db.client.connection.pool.name", Arc::clone(&monitor.pool_name))
}

impl Recorder for Histograms {
    fn operation(&self, attributes: &[(&'static str, String)], port: u16, time: Duration) {
        if self.is_oldest.load(Relaxed) {
            let attributes =
                attributes.iter().map(|(key, value)| KeyValue::new(*key, value.clone()));
            let attributes: SmallVec<[_; 8]> =
                attributes.chain([KeyValue::new("server.port", i64::from(port))]).collect();
            self.operations.record(time, &attributes);
        }
    }

    fn wait(&self, monitor: &Monitor, time: Duration) {
        if self.is_oldest.load(Relaxed) {
            self.waits.record(time, &[pool(monitor)]);
        }
    }
}
