//! The operating system's termination signals, behind one type for Unix and Windows.

use std::io;

/// Listens for SIGINT and SIGTERM, or for Ctrl-C and Ctrl-Close on Windows.
pub(super) struct Signals {
    #[cfg(unix)]
    both: (tokio::signal::unix::Signal, tokio::signal::unix::Signal),
    #[cfg(windows)]
    both: (tokio::signal::windows::CtrlC, tokio::signal::windows::CtrlClose),
}

impl Signals {
    #[cfg(unix)]
    pub(super) fn install() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self { both: (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?) })
    }

    #[cfg(windows)]
    pub(super) fn install() -> io::Result<Self> {
        use tokio::signal::windows::{ctrl_c, ctrl_close};
        Ok(Self { both: (ctrl_c()?, ctrl_close()?) })
    }

    pub(super) async fn next(&mut self) {
        tokio::select! {
            _ = self.both.0.recv() => {}
            _ = self.both.1.recv() => {}
        }
    }
}
