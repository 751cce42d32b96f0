//! Installs the global `tracing` subscriber, and the panic hook that logs through it.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::time::Duration;
use std::{panic, thread};

use tracing::subscriber::NoSubscriber;
use tracing::{Level, field};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::{Layer, Registry, fmt};

use super::text::{Clock, Fields};
use super::writer::WRITER;
use crate::settings::{LogFormat, LogSettings};

/// A layer of the `tracing` subscriber that Lily installs.
pub type LogLayer = Box<dyn Layer<Registry> + Send + Sync>;

/// Installs a subscriber that logs to standard error and to `layers`. Returns false if the process already has one.
pub(super) fn install(settings: &LogSettings, mut layers: Vec<LogLayer>) -> bool {
    // `has_been_set` would stay true after a scoped subscriber has ended.
    if !tracing::dispatcher::get_default(|current| current.is::<NoSubscriber>()) {
        return false;
    }
    // A wrong filter fails the build, and that failure should be logged like any other.
    let filter =
        settings.filter.parse().unwrap_or_else(|_| Targets::new().with_default(LevelFilter::INFO));
    let console = fmt::layer().with_ansi(false).log_internal_errors(false).with_writer(|| &WRITER);
    let console = match settings.format {
        LogFormat::Text => console.with_target(false).with_timer(Clock).fmt_fields(Fields).boxed(),
        LogFormat::Json => console.json().flatten_event(true).with_current_span(false).boxed(),
    };
    let layers = if layers.is_empty() {
        console.and_then(filter).boxed()
    } else {
        // Each layer has its own filter. Joined by `and_then`, one layer's level would cap the others'.
        layers.insert(0, console.with_filter(filter).boxed());
        layers.boxed()
    };
    let is_installed =
        tracing::subscriber::set_global_default(Registry::default().with(layers)).is_ok();
    if is_installed {
        WRITER.queue();
    }
    is_installed
}

/// Sends the panics of a serving app to the log. Rust's own hook would block a worker on a full pipe.
pub(crate) fn log_panics() {
    let usual = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if !WRITER.is_buffering() || !tracing::enabled!(Level::ERROR) {
            return usual(panic);
        }
        let trace =
            Some(Backtrace::capture()).filter(|trace| trace.status() == BacktraceStatus::Captured);
        tracing::error!(
            panic = panic.payload_as_str(),
            location = panic.location().map(field::display),
            backtrace = trace.map(field::display),
            "a thread panicked"
        );
        // The process is about to end, so write the buffered lines now.
        if cfg!(panic = "abort") || thread::current().name() == Some("main") {
            WRITER.flush(Duration::from_secs(1));
        }
    }));
}

/// Whether standard error has stopped accepting output, so that a write could block indefinitely.
pub(crate) fn is_blocked() -> bool {
    WRITER.is_stalled()
}
