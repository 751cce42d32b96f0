//! The report of a shutdown, and the error that wraps an unclean one.

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// Which work ended during shutdown, and which did not. It prints as a few plain lines.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ShutdownReport {
    /// How long shutdown took.
    pub elapsed: Duration,
    /// Requests that ended during shutdown without being cancelled by it.
    pub requests_finished: usize,
    /// Requests that shutdown cancelled, and that then ended. They do not make the shutdown unclean.
    pub requests_cancelled: usize,
    /// Background services that returned after their cancellation signal.
    pub background_stopped: Vec<String>,
    /// Background services that ignored their cancellation signal and were dropped. They do not make the shutdown
    /// unclean.
    pub background_dropped: Vec<String>,
    /// Services whose `dispose` succeeded, in the order of their disposal.
    pub disposed: Vec<String>,
    /// Routes, tasks and services that were still running when shutdown stopped waiting for them.
    pub still_running: Vec<String>,
    /// Services that were left undisposed, because work that is still running can reach them.
    pub undisposed: Vec<String>,
    /// What failed, panicked or overran during shutdown.
    pub failures: Vec<String>,
    /// The cleanup that went wrong over the app's whole life.
    pub cleanup: CleanupCounts,
}

/// How many termination hooks, `dispose` calls and destructors went wrong, by kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CleanupCounts {
    /// Returned an error.
    pub failed: u64,
    /// Panicked.
    pub panicked: u64,
    /// Ran out of time, and then returned or were dropped.
    pub overran: u64,
}

impl ShutdownReport {
    /// Whether everything ended, and nothing failed on the way.
    pub fn is_clean(&self) -> bool {
        self.still_running.is_empty() && self.undisposed.is_empty() && self.failures.is_empty()
    }
}

impl fmt::Display for ShutdownReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = if self.is_clean() { "clean" } else { "not clean" };
        write!(f, "shutdown was {verdict} and took {:.1?}", self.elapsed)?;
        let (finished, cancelled) = (self.requests_finished, self.requests_cancelled);
        if finished + cancelled > 0 {
            write!(f, "\n  requests: {finished} finished, {cancelled} cancelled")?;
        }
        for (label, names) in [
            ("background services stopped", &self.background_stopped),
            ("background services dropped", &self.background_dropped),
            ("disposed", &self.disposed),
            ("still running", &self.still_running),
            ("left undisposed", &self.undisposed),
        ] {
            if !names.is_empty() {
                write!(f, "\n  {label}: {}", names.join(", "))?;
            }
        }
        for failure in &self.failures {
            // An error's text may come from a client, and must not be able to forge a log line.
            write!(f, "\n  {}", failure.replace(char::is_control, " "))?;
        }
        let CleanupCounts { failed, panicked, overran } = self.cleanup;
        if failed + panicked + overran > 0 {
            write!(
                f,
                "\n  cleanup since the build: {failed} failed, {panicked} panicked, {overran} overran"
            )?;
        }
        Ok(())
    }
}

/// A shutdown that was not clean: work did not end, or cleanup went wrong.
#[derive(Clone, PartialEq, Eq)]
pub struct ShutdownError(pub(super) Arc<ShutdownReport>);

impl ShutdownError {
    /// What ended, and what did not.
    pub fn report(&self) -> &ShutdownReport {
        &self.0
    }
}

impl fmt::Display for ShutdownError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

/// The same text as `Display`, because `main` and `unwrap` print errors this way.
impl fmt::Debug for ShutdownError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Error for ShutdownError {}
