//! The error of starting and running an app.

use std::error::Error as StdError;
use std::sync::Arc;
use std::{fmt, io};

use crate::error::Error;
use crate::runtime::supervision::ShutdownError;

/// Why an app did not start, or did not end well.
#[derive(Clone)]
#[non_exhaustive]
pub enum StartError {
    /// The app was already started, perhaps through a clone. The first start is not affected.
    AlreadyStarted,
    /// The app's shutdown had already begun.
    Closed,
    /// The listener could not be opened. The app has closed itself.
    Bind {
        /// The address as it was given.
        address: String,
        /// The operating system's error.
        cause: Arc<io::Error>,
    },
    /// The signal handlers could not be installed. The app has closed itself.
    Signals(Arc<io::Error>),
    /// The app serves connections that the caller accepts, so it has no address.
    NoAddress,
    /// A background service failed or panicked. The app has shut down.
    Background {
        /// The service's name.
        service: String,
        /// The service's error, or its panic.
        cause: Arc<Error>,
    },
    /// The app's shutdown was not clean.
    Shutdown(ShutdownError),
}

impl fmt::Display for StartError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AlreadyStarted => f.write_str("the app was already started; an app starts once"),
            Self::Closed => f.write_str("the app is closed; build another to start again"),
            Self::Bind { address, cause } => write!(f, "cannot listen on {address}: {cause}"),
            Self::Signals(cause) => write!(f, "cannot watch for signals: {cause}"),
            Self::NoAddress => {
                f.write_str("the app serves the caller's connections, and has no address")
            }
            Self::Background { service, cause } => {
                write!(f, "the background service {service} failed: {cause}")
            }
            Self::Shutdown(unclean) => write!(f, "{unclean}"),
        }
    }
}

/// The same text as `Display`, because `main` and `unwrap` print errors this way.
impl fmt::Debug for StartError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl StdError for StartError {}
