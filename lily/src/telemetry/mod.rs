//! An app's telemetry: the console log, and the observers that record metrics and traces.

mod console;
mod observation;
mod observer;
mod text;
mod writer;

use std::time::{Duration, Instant};

pub use console::LogLayer;
pub(crate) use console::{is_blocked, log_panics};
pub(crate) use observation::Observation;
pub(crate) use observer::{BoxObserver, Erased};
pub use observer::{Delivered, Interest, Observer, Statistics};
use writer::WRITER;

use crate::container::Container;
use crate::runtime::supervision::catch_panic;
use crate::settings::LogSettings;

/// The part of the process's telemetry that one app owns.
pub(crate) struct Telemetry {
    /// The first `watching_requests` of these are the observers that watch requests.
    observers: Vec<BoxObserver>,
    watching_requests: usize,
    is_traced: bool,
    logs_access: bool,
    gives_ids: bool,
}

/// While this guard lives, logging does not wait for each line to be written.
pub(crate) struct Buffering(());

impl Drop for Buffering {
    fn drop(&mut self) {
        WRITER.app_ended();
    }
}

impl Telemetry {
    /// Installs the log with the observers' layers, unless the process has a subscriber, which is then left alone.
    pub(crate) fn start(settings: &LogSettings, observers: Vec<BoxObserver>) -> Self {
        let is_installed =
            console::install(settings, observers.iter().filter_map(|it| it.log_layer()).collect());
        let telemetry = Self {
            observers,
            watching_requests: 0,
            is_traced: false,
            logs_access: settings.access,
            gives_ids: settings.request_id,
        };
        telemetry.tell(|observer| observer.log_started(is_installed));
        telemetry
    }

    /// Shows the observers the app's services, and asks what they need of requests.
    pub(crate) fn connect(mut self, services: &Container) -> Self {
        self.observers.iter_mut().for_each(|observer| observer.connect(services));
        let mut observers: Vec<_> =
            self.observers.drain(..).map(|it| (it.interest(), it)).collect();
        observers.sort_by_key(|(interest, _)| *interest == Interest::None);
        Self {
            watching_requests: observers
                .partition_point(|(interest, _)| *interest != Interest::None),
            is_traced: observers.iter().any(|(interest, _)| *interest == Interest::Spans),
            observers: observers.into_iter().map(|(_, observer)| observer).collect(),
            ..self
        }
    }

    /// Whether anything is recorded of a request.
    pub(crate) fn watches_requests(&self) -> bool {
        self.logs_access || self.gives_ids || self.watching_requests > 0
    }

    fn of_requests(&self) -> &[BoxObserver] {
        &self.observers[..self.watching_requests]
    }

    pub(crate) fn tell(&self, call: impl Fn(&BoxObserver)) {
        self.observers.iter().for_each(|observer| _ = contained(|| call(observer)));
    }

    pub(crate) fn buffer(&self) -> Buffering {
        WRITER.app_began();
        Buffering(())
    }

    /// Flushes the observers and then the log. It blocks, for no longer than `limit`.
    pub(crate) fn flush(&self, limit: Duration) {
        let began = Instant::now();
        // The last quarter of `limit` is kept for the log, where observers report what they could not send.
        self.tell(|observer| observer.flush((limit * 3 / 4).saturating_sub(began.elapsed())));
        WRITER.flush(limit.saturating_sub(began.elapsed()));
    }
}

/// Calls an observer, and logs its panic so that it cannot unwind into the task that runs the request.
fn contained<T>(call: impl FnOnce() -> T) -> Option<T> {
    catch_panic(call)
        .inspect_err(|panic| tracing::error!(error = panic.to_string(), "an observer failed"))
        .ok()
}
