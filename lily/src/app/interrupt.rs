//! Lets SIGTERM or SIGINT interrupt `build()`, under `#[lily::main]`.
//!
//! A signal handler cannot be removed once it is installed. So outside a build, the handler emulates the signal's
//! default action, unless something else in the program listens for signals.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{LazyLock, Once};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::process::Process;

static BUILDS: AtomicUsize = AtomicUsize::new(0);
static INTERRUPTED: LazyLock<CancellationToken> = LazyLock::new(CancellationToken::new);

struct Building;

impl Drop for Building {
    fn drop(&mut self) {
        BUILDS.fetch_sub(1, SeqCst);
    }
}

/// Runs `work`, or drops it and returns `None` if a signal arrives first. After a signal the process has `budget` to
/// exit.
pub(super) async fn unless_signalled<F: Future>(budget: Duration, work: F) -> Option<F::Output> {
    static WATCH: Once = Once::new();
    let Some(process) = Process::current() else { return Some(work.await) };
    process.allow_for_shutdown(budget);
    BUILDS.fetch_add(1, SeqCst);
    let building = Building;
    WATCH.call_once(|| {
        #[cfg(unix)]
        if let Err(error) = unix::watch(process) {
            tracing::warn!(%error, "cannot watch for signals during the build");
        }
    });
    let output = INTERRUPTED.run_until_cancelled(work).await;
    drop(building);
    output.filter(|_| !INTERRUPTED.is_cancelled())
}

#[cfg(unix)]
mod unix {
    use std::sync::Arc;
    use std::sync::atomic::AtomicBool;
    use std::{fs, io, process, thread};

    use signal_hook::consts::{SIGINT, SIGTERM};
    use signal_hook::iterator::Signals;
    use signal_hook::low_level::{emulate_default_handler, unregister};

    use super::{BUILDS, INTERRUPTED, Process, SeqCst};

    pub(super) fn watch(process: &'static Process) -> io::Result<()> {
        let (ignored, caught) = (mask("SigIgn:").unwrap_or(0), mask("SigCgt:").unwrap_or(u64::MAX));
        let has = |mask: u64, signal: i32| mask >> (signal - 1) & 1 == 1;
        let mut signals =
            Signals::new([SIGINT, SIGTERM].into_iter().filter(|&it| !has(ignored, it)))?;
        let own = registrations();
        let watch = move || {
            for signal in signals.forever() {
                if BUILDS.load(SeqCst) > 0 {
                    INTERRUPTED.cancel();
                } else if !has(caught, signal)
                    && own.is_some_and(|own| registrations() == Some(own + 1))
                {
                    // PID 1 has no default signal actions, so it cannot end itself by raising a signal.
                    if process::id() != 1 {
                        let _ = emulate_default_handler(signal);
                    }
                    process::exit(128 + signal);
                }
                process.exit_on_time();
            }
        };
        thread::Builder::new().name("lily-interrupt".to_owned()).spawn(watch).map(drop)
    }

    /// Reads a signal mask from `/proc/self/status`: `SigIgn:` for ignored signals, `SigCgt:` for those with a handler.
    fn mask(name: &str) -> Option<u64> {
        let status = fs::read_to_string("/proc/self/status").ok()?;
        u64::from_str_radix(status.lines().find_map(|line| line.strip_prefix(name))?.trim(), 16)
            .ok()
    }

    /// Registers and removes a dummy handler, and returns its serial number. tokio's handlers get their numbers from
    /// the same registry, so a gap between two calls shows that something else has registered a handler. The registry
    /// exposes the number only in its `Debug` text.
    fn registrations() -> Option<u64> {
        let id = signal_hook::flag::register(SIGTERM, Arc::<AtomicBool>::default()).ok()?;
        unregister(id);
        format!("{id:?}")
            .rsplit(|c: char| !c.is_ascii_digit())
            .find_map(|number| number.parse().ok())
    }
}
