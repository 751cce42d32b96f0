//! Spawns on the application's tokio runtime, and on separate threads for work that must run while that is blocked.

use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::Duration;

use tokio::runtime::{Builder, Handle, RuntimeFlavor};
use tokio::task::JoinHandle;

use super::Gauge;

/// How long a blocked worker can keep the sleeping ones from noticing I/O and timers.
const NUDGE_INTERVAL: Duration = Duration::from_millis(100);

static CONTROL_THREADS: LazyLock<Arc<Gauge>> = LazyLock::new(Arc::default);

/// A handle to the tokio runtime that application code runs on.
///
/// On a current-thread runtime, `spawn_apart` and `spawn_control_thread` use that runtime too, so that a test's paused clock
/// applies.
#[derive(Clone)]
pub(crate) struct Workers(Handle);

impl Workers {
    pub(crate) fn current() -> Self {
        Self(Handle::current())
    }

    pub(crate) fn spawn<F>(&self, work: F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        self.0.spawn(work)
    }

    pub(crate) fn spawn_blocking<R: Send + 'static>(
        &self,
        work: impl FnOnce() -> R + Send + 'static,
    ) -> JoinHandle<R> {
        self.0.spawn_blocking(work)
    }

    /// Runs application code on a thread of its own, so that it starts even if every worker is blocked.
    pub(crate) fn spawn_apart<F>(&self, work: F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        if self.is_single_threaded() {
            return self.spawn(work);
        }
        let handle = self.0.clone();
        self.spawn_blocking(move || handle.block_on(work))
    }

    /// Runs Lily's own control logic on a new thread with its own runtime, so that application code cannot block its
    /// timers or its signal handling.
    pub(crate) fn spawn_control_thread(&self, control: impl Future<Output = ()> + Send + 'static) {
        if self.is_single_threaded() {
            self.spawn(control);
            return;
        }
        let (workers, entry) = (self.clone(), CONTROL_THREADS.entry());
        let run = move || {
            let _entry = entry;
            let runtime = Builder::new_current_thread().enable_all().build();
            let Ok(runtime) = runtime else {
                // Out of file descriptors. Shutdown must still happen, so run it on the workers, which may block it.
                workers.spawn(control);
                return;
            };
            runtime.spawn(workers.keep_awake());
            runtime.block_on(control);
        };
        let thread = thread::Builder::new().name("lily-control".to_owned());
        thread.spawn(run).expect("the system refused Lily's control thread");
    }

    /// Waits until every shutdown that a control thread oversees has ended.
    pub(crate) async fn control_threads_ended() {
        CONTROL_THREADS.empty().await;
    }

    /// Spawns an empty task periodically. When a task blocks the worker that was polling for I/O, the other workers
    /// stay asleep and nothing polls. A new task wakes one of them, which then takes over.
    async fn keep_awake(self) {
        loop {
            tokio::time::sleep(NUDGE_INTERVAL).await;
            // Awaiting the task keeps these tasks from piling up while every worker is blocked.
            if self.spawn(async {}).await.is_err() {
                return;
            }
        }
    }

    /// Spawns a task that yields once, and awaits it. The time taken is the workers' scheduling delay, including one
    /// poll for I/O.
    pub(crate) async fn turn(&self) {
        let _ = self.spawn(tokio::task::yield_now()).await;
    }

    pub(crate) fn count(&self) -> usize {
        self.0.metrics().num_workers()
    }

    pub(crate) fn is_single_threaded(&self) -> bool {
        self.0.runtime_flavor() == RuntimeFlavor::CurrentThread
    }
}
