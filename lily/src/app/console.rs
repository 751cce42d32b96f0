use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::SubscriberExt;

use crate::settings::LogSettings;

/// Logs to standard error, unless the process has a subscriber, which is then the caller's.
/// Each line is written as it happens, so shutdown has nothing to flush.
pub(super) fn install(settings: &LogSettings) {
    if tracing::dispatcher::has_been_set() {
        return;
    }
    // A wrong filter fails the build, and that failure should be logged like any other.
    let filter =
        settings.filter.parse().unwrap_or_else(|_| Targets::new().with_default(LevelFilter::INFO));
    let console = tracing_subscriber::fmt::layer()
        .with_ansi(false)
        .with_target(false)
        .log_internal_errors(false);
    let subscriber =
        tracing_subscriber::registry().with(filter).with(console.with_writer(std::io::stderr));
    // Another app that is being built at the same time may win, and its log serves as well.
    let _ = tracing::subscriber::set_global_default(subscriber);
}
