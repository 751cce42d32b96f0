use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use tokio::task::JoinHandle;

use super::{Binding, Key, Locals, Scope, ScopeContext, Store};
use crate::error::{Error, Result};
use crate::runtime::cancellation::ExecutionCancellation;
use crate::runtime::supervision::{Cleanup, Entry};
use crate::runtime::time::Timeline;

/// How a long-lived thing reaches a scoped service: in a request's scope with [`get`](Self::get),
/// or in a fresh one with [`run`](Self::run).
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
    /// Weak, because the store owns whoever owns this.
    pub(crate) store: Weak<Store>,
    pub(crate) binding: Binding,
    service: PhantomData<fn() -> Arc<T>>,
}

impl<T: ?Sized + 'static> Scoped<T> {
    pub(super) fn new(store: &Arc<Store>, binding: Binding) -> Self {
        Self { store: Arc::downgrade(store), binding, service: PhantomData }
    }

    /// Opens a scope, makes the service in it, runs `work`, and disposes the scope before it
    /// returns. The scope's services get `cancellation`; `work` is not dropped at its signal.
    ///
    /// If this future is dropped or `work` panics, the scope is disposed in a task of its own, and
    /// shutdown waits for that.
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
        Self { store: self.store.clone(), binding: self.binding.clone(), service: PhantomData }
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
    pub async fn run<R>(
        self,
        cancellation: &ExecutionCancellation,
        work: impl AsyncFnOnce(Arc<T>) -> Result<R>,
    ) -> Result<R> {
        let binding = &self.scoped.binding;
        let mut open = OpenScope::new(&self.scoped.store, binding.node, cancellation)?;
        let context = ScopeContext { locals: &self.locals, cancellation };
        let result = match open.store.resolve(binding.node, &open.scope, context).await {
            Ok(instance) => work(binding.cast(instance)).await,
            Err(error) => Err(error),
        };
        if let Some(disposal) = open.close() {
            disposal.await?;
        }
        result
    }
}

/// A job's scope, which is disposed however the job ends.
struct OpenScope {
    store: Arc<Store>,
    timeline: Arc<Timeline>,
    scope: Scope,
    running: Option<Entry>,
}

impl OpenScope {
    fn new(store: &Weak<Store>, node: usize, cancellation: &ExecutionCancellation) -> Result<Self> {
        let closed = || Error::internal("no job can start, because the container is closed");
        let store = store.upgrade().ok_or_else(closed)?;
        let track = || store.track(format!("a job of {}", store.graph.name(node)), vec![node]);
        let running = store.slots[node].jobs.get_or_init(track).running.entry();
        if store.is_disposing.load(Ordering::SeqCst) {
            return Err(closed());
        }
        let timeline = Arc::clone(cancellation.timeline().unwrap_or(&store.timeline));
        Ok(Self { store, timeline, scope: Scope::default(), running: Some(running) })
    }

    /// Disposal gets a task of its own, so that dropping the job cannot interrupt it.
    fn close(&mut self) -> Option<JoinHandle<()>> {
        if !self.scope.needs_disposal(&self.store) {
            self.scope.release(&self.store, &self.timeline);
            return None;
        }
        let (mut scope, running) = (std::mem::take(&mut self.scope), self.running.take());
        let (store, timeline) = (Arc::clone(&self.store), Arc::clone(&self.timeline));
        Some(self.store.workers.spawn(tracing::Instrument::in_current_span(async move {
            scope.dispose(&store, &mut Cleanup::new(&store.cleanup_log, timeline)).await;
            drop(running);
        })))
    }
}

impl Drop for OpenScope {
    fn drop(&mut self) {
        self.close();
    }
}
