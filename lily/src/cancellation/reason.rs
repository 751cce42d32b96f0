use std::error::Error;
use std::fmt;

/// Why work was asked to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CancelReason {
    /// Its deadline passed.
    DeadlineExceeded,
    /// The app is shutting down.
    Shutdown,
    /// The client went away.
    ClientDisconnected,
    /// The request panicked or its response stream failed, so its helpers should stop.
    RequestFailed,
}

impl fmt::Display for CancelReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::DeadlineExceeded => "the deadline passed",
            Self::Shutdown => "the app is shutting down",
            Self::ClientDisconnected => "the client went away",
            Self::RequestFailed => "the request failed",
        })
    }
}

impl Error for CancelReason {}

/// The error of work that stopped at a signal.
///
/// When it reaches Lily, by itself or as the source of another error, the client gets 504 for the
/// deadline and 503 for shutdown or a disconnect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cancelled(pub(crate) CancelReason);

impl Cancelled {
    /// Why the work stopped.
    pub fn reason(&self) -> CancelReason {
        self.0
    }
}

impl fmt::Display for Cancelled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("cancelled")
    }
}

impl Error for Cancelled {
    // Wrappers such as `anyhow` hide an error's type but keep its source.
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&self.0)
    }
}
