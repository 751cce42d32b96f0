//! The process-wide part of `#[lily::main]`: builds the runtime, exits within `shutdown.timeout` of a signal, and sets
//! the exit status.

use std::io::{self, Write};
use std::process::{self, ExitCode, Termination};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use tokio::runtime::Builder;
use tokio_util::sync::CancellationToken;

use super::signals::Signals;
use crate::runtime::load;
use crate::runtime::supervision::Workers;
use crate::support::sync::lock;
use crate::telemetry;

/// How long blocking work outside any request, such as a file write, may delay a clean exit.
const BLOCKING_GRACE: Duration = Duration::from_secs(1);

/// Set only under `#[lily::main]`. Without that macro, Lily never exits the process.
static PROCESS: OnceLock<Process> = OnceLock::new();

#[derive(Default)]
pub(super) struct Process {
    main_returned: CancellationToken,
    had_unclean_shutdown: AtomicBool,
    is_exiting: AtomicBool,
    /// The longest `shutdown.timeout` among the apps.
    budget: Mutex<Duration>,
    /// How many apps have begun to watch signals, and how many have stopped. Both counts only grow.
    watchers_come: AtomicUsize,
    watchers_gone: AtomicUsize,
}

pub(super) struct Watching(&'static Process);

/// tokio never removes a signal handler, so once the last app has stopped watching, a signal would be ignored. A thread
/// is therefore started that exits the process at the next signal, unless another app has begun to watch.
impl Drop for Watching {
    fn drop(&mut self) {
        let process = self.0;
        let gone = process.watchers_gone.fetch_add(1, Ordering::SeqCst) + 1;
        let is_unwatched = move || process.watchers_come.load(Ordering::SeqCst) == gone;
        let stand_in = move || -> io::Result<()> {
            let runtime = Builder::new_current_thread().enable_io().build()?;
            let _inside = runtime.enter();
            runtime.block_on(Signals::install()?.next());
            if is_unwatched() { process::exit(1) } else { Ok(()) }
        };
        if is_unwatched() {
            let _ = thread::Builder::new().name("lily-signals".to_owned()).spawn(stand_in);
        }
    }
}

impl Process {
    pub(super) fn current() -> Option<&'static Self> {
        PROCESS.get()
    }

    /// Resolves when `main` has returned, so that apps which it left open can close. Never resolves without
    /// `#[lily::main]`.
    pub(super) async fn main_returned() {
        match Self::current() {
            Some(process) => process.main_returned.cancelled().await,
            None => std::future::pending().await,
        }
    }

    pub(super) fn note_unclean_shutdown(&self) {
        self.had_unclean_shutdown.store(true, Ordering::Relaxed);
    }

    /// Counts an app as watching signals, until the returned guard is dropped.
    pub(super) fn watching(&'static self, budget: Duration) -> Watching {
        self.allow_for_shutdown(budget);
        self.watchers_come.fetch_add(1, Ordering::SeqCst);
        Watching(self)
    }

    pub(super) fn allow_for_shutdown(&self, budget: Duration) {
        let mut longest = lock(&self.budget);
        *longest = budget.max(*longest);
    }

    /// Starts a watchdog thread that exits with status 1 just before `budget` runs out, in case stuck work keeps `main`
    /// from returning.
    pub(super) fn exit_on_time(&self) {
        if self.is_exiting.swap(true, Ordering::Relaxed) {
            return;
        }
        let budget = *lock(&self.budget);
        let _ = thread::Builder::new().name("lily-exit".to_owned()).spawn(move || {
            thread::sleep(budget - budget / 100);
            // Printed from another thread, since a full pipe or a held stderr lock must not delay the exit.
            let _ = thread::Builder::new().spawn(|| {
                writeln!(
                    std::io::stderr(),
                    "Error: `main` did not return within `shutdown.timeout` of the signal"
                )
            });
            thread::sleep(budget / 200);
            process::exit(1);
        });
    }
}

/// Runs `main` on a multi-thread runtime. An error is printed as text and gives status 1.
pub fn run_main<T: Termination>(main: impl Future<Output = T>) -> ExitCode {
    let process = PROCESS.get_or_init(Process::default);
    telemetry::log_panics();
    load::raise_descriptor_limit();
    let mut runtime = Builder::new_multi_thread();
    // Under heavy load, tasks overflow into tokio's global queue. At the default interval they wait there for seconds.
    let runtime = match runtime.global_queue_interval(3).enable_all().build() {
        Ok(runtime) => runtime,
        Err(error) => {
            return Err::<(), _>(format_args!("cannot start the runtime: {error}")).report();
        }
    };
    let status = report(runtime.block_on(main));
    process.main_returned.cancel();
    runtime.block_on(Workers::control_threads_ended());
    // Dropping the runtime would wait for stuck work without limit.
    if process.had_unclean_shutdown.load(Ordering::Relaxed) {
        runtime.shutdown_background();
        return ExitCode::FAILURE;
    }
    let budget = *lock(&process.budget);
    runtime.shutdown_timeout(if budget.is_zero() {
        BLOCKING_GRACE
    } else {
        BLOCKING_GRACE.min(budget / 50)
    });
    status
}

/// Turns the output of `main` into an exit status, which prints any error. If stderr is blocked, a watchdog thread
/// exits the process after `BLOCKING_GRACE`, so that the printing cannot hang it.
fn report(output: impl Termination) -> ExitCode {
    let (_reported, watched) = mpsc::channel::<()>();
    if telemetry::is_blocked() {
        let _ = thread::Builder::new().spawn(move || {
            if watched.recv_timeout(BLOCKING_GRACE) == Err(mpsc::RecvTimeoutError::Timeout) {
                process::exit(1);
            }
        });
    }
    output.report()
}
