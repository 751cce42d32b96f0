use std::thread;

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::{Layer, Registry, fmt};

use super::writer::WRITER;
use crate::settings::{LogFormat, LogSettings};

pub(super) type BoxLayer = Box<dyn Layer<Registry> + Send + Sync>;

/// Logs to standard error, and to `exporter`. It fails if the process has a subscriber.
pub(super) fn install(settings: &LogSettings, exporter: Option<BoxLayer>) -> bool {
    // A wrong filter fails the build, and that failure should be logged like any other.
    let filter =
        settings.filter.parse().unwrap_or_else(|_| Targets::new().with_default(LevelFilter::INFO));
    let console = fmt::layer().with_ansi(false).log_internal_errors(false).with_writer(|| &WRITER);
    let console = match settings.format {
        LogFormat::Text => console.with_target(false).boxed(),
        LogFormat::Json => console.json().flatten_event(true).with_current_span(false).boxed(),
    };
    let layers = match exporter {
        // A quiet console must not switch the traces off.
        Some(exporter) => console.with_filter(filter).and_then(exporter).boxed(),
        None => console.and_then(filter).boxed(),
    };
    let is_installed =
        tracing::subscriber::set_global_default(Registry::default().with(layers)).is_ok();
    if is_installed {
        let thread = thread::Builder::new().name("lily-log".to_owned());
        thread.spawn(|| WRITER.run()).expect("the system refused Lily's log thread");
    }
    is_installed
}
