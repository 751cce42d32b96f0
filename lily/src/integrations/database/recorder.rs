//! Hands the measurements of every [`Monitor`] to whatever exports them. A client can be made outside any app, so
//! monitors and recorders belong to the process.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use arc_swap::ArcSwapOption;

use super::Monitor;
use crate::support::opaque_debug;
use crate::support::sync::lock;

static MONITORS: Mutex<Vec<Weak<Monitor>>> = Mutex::new(Vec::new());
static RECORDERS: Mutex<Vec<Arc<dyn Recorder>>> = Mutex::new(Vec::new());
/// A copy of `RECORDERS`, and two facts about it, which are read without a lock.
static CURRENT: ArcSwapOption<Vec<Arc<dyn Recorder>>> = ArcSwapOption::const_empty();
static IS_RECORDING: AtomicBool = AtomicBool::new(false);
static EXPORTS_SPANS: AtomicBool = AtomicBool::new(false);

/// Takes the timings of all databases, for an exporter of metrics. Its methods must not block. For the current use of
/// each pool, read [`monitors`].
pub trait Recorder: Send + Sync + 'static {
    /// Records a statement or a command. The `attributes` are OpenTelemetry's, except for `server.port`.
    fn operation(&self, attributes: &[(&'static str, String)], port: u16, time: Duration);

    /// Records a wait that ended with a connection.
    fn wait(&self, monitor: &Monitor, time: Duration);

    /// Whether it stands for an export of spans. Operations then have theirs at `info`, and not at `debug`.
    fn exports_spans(&self) -> bool {
        false
    }
}

/// Keeps a [`Recorder`] registered until it is dropped.
pub struct Recording(Arc<dyn Recorder>);

impl Recording {
    /// Registers `recorder`.
    pub fn start(recorder: Arc<dyn Recorder>) -> Self {
        edit_recorders(|recorders| recorders.push(Arc::clone(&recorder)));
        Self(recorder)
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        edit_recorders(|recorders| recorders.retain(|other| !Arc::ptr_eq(other, &self.0)));
    }
}

opaque_debug!(Recording);

fn edit_recorders(edit: impl FnOnce(&mut Vec<Arc<dyn Recorder>>)) {
    let mut recorders = lock(&RECORDERS);
    edit(&mut recorders);
    CURRENT.store(Some(Arc::new(recorders.clone())));
    IS_RECORDING.store(!recorders.is_empty(), Ordering::Relaxed);
    EXPORTS_SPANS.store(recorders.iter().any(|it| it.exports_spans()), Ordering::Relaxed);
}

/// Every monitor of the process that is still in use.
pub fn monitors() -> Vec<Arc<Monitor>> {
    lock(&MONITORS).iter().filter_map(Weak::upgrade).collect()
}

pub(super) fn register(monitor: &Arc<Monitor>) {
    let mut monitors = lock(&MONITORS);
    monitors.retain(|monitor| monitor.strong_count() > 0);
    monitors.push(Arc::downgrade(monitor));
}

#[inline]
pub(super) fn is_recording() -> bool {
    IS_RECORDING.load(Ordering::Relaxed)
}

#[inline]
pub(super) fn exports_spans() -> bool {
    EXPORTS_SPANS.load(Ordering::Relaxed)
}

pub(super) fn record(record: impl Fn(&dyn Recorder)) {
    CURRENT.load().as_deref().into_iter().flatten().for_each(|it| record(&**it));
}
