//! `Scoped<T>` and `Job`: run work outside a request, in a fresh scope that is disposed however the work ends.

use std::fmt;
use std::marker::PhantomData;
use std::sync::{Arc, Weak};

use tokio::task::JoinHandle;

use super::{Activity, Binding, Instances, Key, Locals, Scope, ScopeContext};
use crate::error::{Error, Result};
use crate::runtime::cancellation::ExecutionCancellation;
use crate::runtime::supervision::{Cleanup, Entry};
use crate::runtime::time::{Stage, Timeline};

/// Lets a singleton, a controller, a guard or a middleware use a scoped service: in a request's scope with
/// [`get`](Self::get), or in a fresh one with [`run`](Self::run).
///
/// ```
/// use lily::prelude::*;
///
/// #[service(scoped)]
/// struct Sender;
/// # impl Sender { async fn send_due(&self) -> Result<usize> { Ok(0) } }
///
/// #[service]
/// struct Outbox {
///     sender: Scoped<Sender>,
/// }
///
/// impl Outbox {
///     async fn flush(&self, cancellation: &ExecutionCancellation) -> Result<usize> {
///         self.sender.run(cancellation, async |sender| sender.send_due().await).await
///     }
/// }
/// ```
pub struct Scoped<T: ?Sized> {
    /// Weak to avoid a reference cycle: the container owns the service that holds this handle.
    pub(crate) instances: Weak<Instances>,
    pub(crate) binding: Binding,
    service: PhantomData<fn() -> Arc<T>>,
}

impl<T: ?Sized + 'static> Scoped<T> {
    pub(super) fn new(instances: &Arc<Instances>, binding: Binding) -> Self {
        Self { instances: Arc::downgrade(instances), binding, service: PhantomData }
    }

    /// Opens a scope, constructs the service in it, runs `work`, and disposes the scope before it returns. The scope's
    /// services can inject `cancellation`. `work` is not dropped when that signal fires.
    ///
    /// If `work` panics, the scope is disposed in a task of its own, and shutdown waits for that task.
    ///
    /// # Errors
    /// Returns the error of a constructor, an `initialize`, `work` or a `complete_scope`. Fails with a 500 once the
    /// container has begun to dispose its services. An error of `dispose` is logged and not returned.
    ///
    /// # Cancel safety
    /// Dropping the future drops `work`, and skips each `complete_scope` that has not run. The scope is still disposed
    /// in a task of its own, and shutdown waits for that task.
    pub async fn run<R>(
        &self,
        cancellation: &ExecutionCancellation,
        work: impl AsyncFnOnce(Arc<T>) -> Result<R>,
    ) -> Result<R> {
        Job { scoped: self, locals: Locals::default() }.run(cancellation, work).await
    }

    /// Prepares a job whose scoped services need a [`Local`](super::Local) of this type.
    pub fn with_local<L: Send + Sync + 'static>(&self, value: L) -> Job<'_, T> {
        Job { scoped: self, locals: Locals::default() }.with_local(value)
    }
}

impl<T: ?Sized> Clone for Scoped<T> {
    fn clone(&self) -> Self {
        Self {
            instances: self.instances.clone(),
            binding: self.binding.clone(),
            service: PhantomData,
        }
    }
}

impl<T: ?Sized + 'static> fmt::Debug for Scoped<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Scoped<{}>", Key::of::<T>())
    }
}

/// A scope that is yet to be opened, with its locals. See [`Scoped::with_local`].
///
/// ```
/// use lily::prelude::*;
/// # struct Tenant(u64);
/// # struct Invoicer;
/// # impl Invoicer { async fn bill(&self) -> Result<()> { Ok(()) } }
///
/// async fn bill(invoicer: &Scoped<Invoicer>, cancellation: &ExecutionCancellation) -> Result<()> {
///     invoicer.with_local(Tenant(7)).run(cancellation, async |invoicer| invoicer.bill().await).await
/// }
/// ```
#[derive(Debug)]
#[must_use = "a job does nothing until it is run"]
pub struct Job<'a, T: ?Sized + 'static> {
    scoped: &'a Scoped<T>,
    locals: Locals,
}

impl<T: ?Sized + 'static> Job<'_, T> {
    /// Supplies one more local.
    pub fn with_local<L: Send + Sync + 'static>(mut self, value: L) -> Self {
        self.locals.insert(value);
        self
    }

    /// Runs the job as [`Scoped::run`] does.
    ///
    /// # Errors
    /// The same as for [`Scoped::run`]. A service that needs a local which was not supplied fails with a 500.
    ///
    /// # Cancel safety
    /// As for [`Scoped::run`]: dropping the future drops `work`, and the scope is still disposed.
    pub async fn run<R>(
        self,
        cancellation: &ExecutionCancellation,
        work: impl AsyncFnOnce(Arc<T>) -> Result<R>,
    ) -> Result<R> {
        let binding = &self.scoped.binding;
        let mut open = OpenScope::new(&self.scoped.instances, binding.node, cancellation)?;
        let context = ScopeContext { locals: &self.locals, cancellation };
        let result = match open.instances.resolve(binding.node, &open.scope, context).await {
            Ok(instance) => work(binding.cast(instance)).await,
            Err(error) => Err(error),
        };
        let result = open.scope.complete(&open.instances, result.is_ok()).await.and(result);
        if let Some(disposal) = open.close() {
            disposal.await?;
        }
        result
    }
}

/// A job's scope, which is disposed however the job ends.
struct OpenScope {
    instances: Arc<Instances>,
    timeline: Arc<Timeline>,
    scope: Scope,
    running: Option<Entry>,
}

impl OpenScope {
    fn new(
        instances: &Weak<Instances>,
        node: usize,
        cancellation: &ExecutionCancellation,
    ) -> Result<Self> {
        let closed = || Error::internal("no job can start, because the container is closed");
        let instances = instances.upgrade().ok_or_else(closed)?;
        let track = || {
            let name = format!("a job of {}", instances.graph.name(node));
            instances.activities.add(Activity::new(name, [node], []).into_job())
        };
        // Count first, then check the stage: either disposal sees the count, or this check sees that disposal has
        // begun.
        let running = instances.slots[node].jobs.get_or_init(track).running.entry();
        if instances.supervisor.timeline.stage() >= Stage::Disposing {
            return Err(closed());
        }
        let timeline =
            Arc::clone(cancellation.timeline().unwrap_or(&instances.supervisor.timeline));
        Ok(Self { instances, timeline, scope: Scope::default(), running: Some(running) })
    }

    /// Disposal gets a task of its own, so that dropping the job cannot interrupt it.
    fn close(&mut self) -> Option<JoinHandle<()>> {
        if !self.scope.needs_disposal(&self.instances) {
            self.scope.release(&self.instances, &self.timeline);
            return None;
        }
        let (mut scope, running) = (std::mem::take(&mut self.scope), self.running.take());
        let (instances, timeline) = (Arc::clone(&self.instances), Arc::clone(&self.timeline));
        Some(self.instances.supervisor.workers.spawn(tracing::Instrument::in_current_span(
            async move {
                scope
                    .dispose(
                        &instances,
                        &mut Cleanup::new(&instances.supervisor.cleanup_log, timeline),
                    )
                    .await;
                drop(running);
            },
        )))
    }
}

impl Drop for OpenScope {
    fn drop(&mut self) {
        self.close();
    }
}
