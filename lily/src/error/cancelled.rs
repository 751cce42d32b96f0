//! The error of cancelled work, and the reasons for a cancellation.

use std::error::Error;
use std::fmt;

/// Why work was asked to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CancelReason {
    /// The work's deadline passed.
    DeadlineExceeded,
    /// The app is shutting down.
    Shutdown,
    /// The client went away.
    ClientDisconnected,
    /// The request panicked or its response stream failed, so the tasks that it spawned should stop.
    RequestFailed,
    /// An operation's own `CancellationToken` was cancelled. Lily's cancellation signals never have this reason.
    Token,
}

impl CancelReason {
    /// One word for a log's field or a metric's label: `deadline`, `shutdown`, `disconnect` or `failure`.
    pub fn name(self) -> &'static str {
        match self {
            Self::DeadlineExceeded => "deadline",
            Self::Shutdown => "shutdown",
            Self::ClientDisconnected => "disconnect",
            Self::RequestFailed | Self::Token => "failure",
        }
    }
}

impl fmt::Display for CancelReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::DeadlineExceeded => "the deadline passed",
            Self::Shutdown => "the app is shutting down",
            Self::ClientDisconnected => "the client went away",
            Self::RequestFailed => "the request failed",
            Self::Token => "the operation's token was cancelled",
        })
    }
}

impl Error for CancelReason {}

/// The error of work that stopped because it was cancelled.
///
/// When it reaches Lily, by itself or as the source of another error, the client gets 504 for the
/// deadline and 503 for shutdown or a disconnect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cancelled(pub(crate) CancelReason);

impl Cancelled {
    /// The error of an operation that stopped at a token from
    /// [`bridge`](crate::ExecutionCancellation::bridge). If the request's signal has fired, the client
    /// gets the status of the signal's reason, and otherwise 503.
    pub const BY_TOKEN: Self = Self(CancelReason::Token);

    /// The error of work that stopped for this reason.
    pub fn new(reason: CancelReason) -> Self {
        Self(reason)
    }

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
