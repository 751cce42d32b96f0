//! Helper tasks: tasks that a request spawns, and that its cleanup waits for.
//!
//! A helper is counted in `running` and spawned while `handles` is locked, and `try_close` reads the count under the
//! same lock. So no helper can start once `try_close` has returned `true`.

use std::fmt;
use std::sync::{Arc, Mutex};

use tokio::task::{AbortHandle, JoinHandle};
use tracing::{Instrument, Span};

use crate::runtime::supervision::{Counted, Gauge, Workers};
use crate::support::sync::lock;

/// Spawns the helper tasks of one request.
///
/// Helpers share the request's deadline and may run on after the response. The request's termination hooks and the
/// disposal of its scope wait for them. They are aborted when the cooperation window after the cancellation signal
/// ends.
///
/// ```
/// use lily::prelude::*;
/// # async fn notify_warehouse() {}
///
/// async fn place_order(tasks: Tasks) -> StatusCode {
///     tasks.spawn(notify_warehouse());
///     StatusCode::ACCEPTED
/// }
/// ```
#[derive(Clone)]
pub struct Tasks(Arc<Helpers>);

struct Helpers {
    workers: Workers,
    running: Arc<Gauge>,
    /// `None` once the request takes no more helpers.
    handles: Mutex<Option<Vec<AbortHandle>>>,
}

impl Tasks {
    /// Runs `future` in a task of its own.
    ///
    /// Once the request is over, the future is dropped unpolled and the handle reports it cancelled.
    ///
    /// # Cancel safety
    ///
    /// Dropping the handle detaches the task. It keeps running, and the request's cleanup still waits for it.
    pub fn spawn<F>(&self, future: F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        self.start(future.in_current_span(), |counted| self.0.workers.spawn(counted.run()))
    }

    /// Runs `closure` on a thread where it may block.
    ///
    /// Once the closure has begun, nothing can stop it, and the request stays in flight until it returns. A
    /// long-running closure should check `ExecutionCancellation::is_cancelled` as it goes.
    ///
    /// # Cancel safety
    ///
    /// Dropping the handle does not stop the closure, and the request's cleanup still waits for it.
    pub fn spawn_blocking<R: Send + 'static>(
        &self,
        closure: impl FnOnce() -> R + Send + 'static,
    ) -> JoinHandle<R> {
        let span = Span::current();
        self.start(
            move || span.in_scope(closure),
            |counted| {
                self.0.workers.spawn_blocking(move || {
                    let counted = counted;
                    (counted.work)()
                })
            },
        )
    }

    fn start<W, R: Send + 'static>(
        &self,
        work: W,
        spawn: impl FnOnce(Counted<W>) -> JoinHandle<R>,
    ) -> JoinHandle<R> {
        let mut handles = lock(&self.0.handles);
        let Some(handles) = handles.as_mut() else {
            let refused = self.0.workers.spawn(std::future::pending());
            refused.abort();
            return refused;
        };
        if handles.len() == handles.capacity() {
            handles.retain(|handle| !handle.is_finished());
            handles.reserve(handles.len());
        }
        let task = spawn(Counted { work, _entry: self.0.running.entry() });
        handles.push(task.abort_handle());
        task
    }

    pub(super) fn new(workers: Workers) -> Self {
        Self(Arc::new(Helpers {
            workers,
            running: Arc::default(),
            handles: Mutex::new(Some(Vec::new())),
        }))
    }

    /// Aborts every helper without waiting for it, and refuses new ones.
    pub(crate) fn abort(&self) {
        let handles = lock(&self.0.handles).take();
        handles.iter().flatten().for_each(AbortHandle::abort);
    }

    /// If no helper is running, refuses new ones from now on and returns `true`.
    pub(crate) fn try_close(&self) -> bool {
        let mut handles = lock(&self.0.handles);
        let is_idle = self.0.running.count() == 0;
        let finished = handles.take_if(|_| is_idle);
        drop(handles);
        drop(finished);
        is_idle
    }

    /// Waits until every helper has ended, including those that other helpers spawned, and then refuses new ones.
    pub(crate) async fn ended(&self) {
        while !self.try_close() {
            self.0.running.empty().await;
        }
    }
}

impl fmt::Debug for Tasks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tasks").field("running", &self.0.running.count()).finish()
    }
}
