//! Constructs services in a scope, and disposes them in reverse order of creation.
//!
//! Lock order: `Scope::making` (async), then `Scope::made`. Synchronous constructors run with `made` locked, but it is
//! never held across an await. A scope hands out at most one instance of each scoped service.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};

use super::graph::eager;
use super::{Arguments, Built, Instance, Instances, Lifetime, Locals, Recipe};
use crate::error::Result;
use crate::runtime::cancellation::ExecutionCancellation;
use crate::runtime::supervision::Cleanup;
use crate::runtime::time::Timeline;
use crate::support::sync::{BoxFuture, lock};

/// The values of a request or a job that its scoped services can have injected.
#[derive(Clone, Copy)]
pub(crate) struct ScopeContext<'a> {
    pub(crate) locals: &'a Locals,
    pub(crate) cancellation: &'a ExecutionCancellation,
}

/// A service that was constructed, and must be disposed.
pub(super) struct Created {
    pub(super) node: usize,
    pub(super) instance: Instance,
    /// Whether `initialize` has succeeded. Until then the instance is not injected anywhere, but is still disposed.
    is_ready: bool,
}

/// The services made for one request, one job or the container itself, in order of creation.
#[derive(Default)]
pub(crate) struct Scope {
    pub(super) made: Mutex<Vec<Created>>,
    /// Held during async construction, so that concurrent callers share one scoped instance.
    making: tokio::sync::Mutex<()>,
    /// Whether `complete` has listed the services. It changes and is read only with `made` locked.
    is_complete: AtomicBool,
}

impl Scope {
    fn made_mut(&mut self) -> &mut Vec<Created> {
        self.made.get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    /// Readies an empty scope for the connection's next request.
    #[inline]
    pub(crate) fn reopen(&mut self) {
        *self.is_complete.get_mut() = false;
    }

    pub(crate) fn is_empty(&mut self) -> bool {
        self.made_mut().is_empty()
    }

    /// Whether any of its services has a `dispose`.
    pub(crate) fn needs_disposal(&mut self, instances: &Instances) -> bool {
        self.made_mut().iter().any(|made| instances.graph.component(made.node).hooks.is_some())
    }

    /// Calls each service's `complete_scope`, last created first. Once a call fails, the remaining services get
    /// `has_succeeded = false`. Returns that first error only if the work had succeeded. Other errors are logged, since
    /// failed work already has an error to return. A second call does nothing.
    pub(crate) async fn complete(&self, instances: &Instances, has_succeeded: bool) -> Result<()> {
        let completing = |made: &Created| {
            let component = instances.graph.component(made.node);
            let hooks = component.hooks.filter(|_| made.is_ready && component.completes_scope())?;
            Some((component.key, hooks, Arc::clone(&made.instance)))
        };
        let services: Vec<_> = {
            let made = lock(&self.made);
            if self.is_complete.swap(true, Ordering::Relaxed) {
                return Ok(());
            }
            made.iter().rev().filter_map(completing).collect()
        };
        let mut result = Ok(());
        for (key, hooks, instance) in services {
            let has_succeeded = has_succeeded && result.is_ok();
            match (hooks.complete_scope)(instance, has_succeeded).await {
                Err(error) if !has_succeeded => {
                    tracing::error!(
                        error = error.to_string(),
                        "the `complete_scope` of {key} failed"
                    );
                }
                completed => result = result.and(completed),
            }
        }
        result
    }

    /// Disposes and drops each service, last created first.
    pub(crate) async fn dispose(&mut self, instances: &Instances, cleanup: &mut Cleanup<'_>) {
        while let Some(made) = self.made_mut().pop() {
            let component = instances.graph.component(made.node);
            if let Some(hooks) = component.hooks {
                instances.slots[made.node].undisposed.fetch_sub(1, Ordering::Relaxed);
                let what = std::fmt::from_fn(|f| write!(f, "the dispose of {}", component.key));
                cleanup.run(what, |signal| (hooks.dispose)(&made.instance, signal)).await;
            }
            instances.release(made, cleanup.alarm.timeline());
        }
    }

    /// Drops each service of a scope that needs no disposal, last created first.
    pub(crate) fn release(&mut self, instances: &Instances, timeline: &Timeline) {
        while let Some(made) = self.made_mut().pop() {
            instances.release(made, timeline);
        }
    }
}

/// The future of `Instances::resolve`. It is kept small, since it is part of the future of every action that takes a
/// service.
pub(crate) enum Resolving<'a> {
    Now(Option<Result<Instance>>),
    Later(BoxFuture<'a, Result<Instance>>),
}

impl Future for Resolving<'_> {
    type Output = Result<Instance>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.get_mut() {
            Self::Now(made) => made.take().map_or(Poll::Pending, Poll::Ready),
            Self::Later(making) => making.as_mut().poll(cx),
        }
    }
}

impl Instances {
    /// The instance of a service for this scope, made now if need be.
    #[inline]
    pub(crate) fn resolve<'a>(
        self: &'a Arc<Self>,
        node: usize,
        scope: &'a Scope,
        context: ScopeContext<'a>,
    ) -> Resolving<'a> {
        if !self.graph.nodes[node].is_awaited {
            return Resolving::Now(Some(self.make_now(
                node,
                &mut lock(&scope.made),
                Some(context),
            )));
        }
        Resolving::Later(Box::pin(async move {
            let _making = scope.making.lock().await;
            self.make_awaited(node, scope, Some(context)).await
        }))
    }

    /// Returns or constructs a service synchronously. The node must not be `is_awaited`, and most are not.
    pub(super) fn make_now(
        self: &Arc<Self>,
        node: usize,
        scope: &mut Vec<Created>,
        context: Option<ScopeContext<'_>>,
    ) -> Result<Instance> {
        let recipe = &self.graph.nodes[node].recipe;
        if recipe.component.lifetime() == Lifetime::Singleton {
            return self.singleton(node);
        }
        if let Some(instance) = self.shared(node, scope) {
            return Ok(instance);
        }
        let Built::Now(instance) = self.call(recipe, Vec::new(), scope, context)? else {
            unreachable!("a service with an async constructor is awaited");
        };
        scope.push(Created { node, instance: Arc::clone(&instance), is_ready: true });
        if recipe.component.hooks.is_some() {
            self.slots[node].undisposed.fetch_add(1, Ordering::Relaxed);
        }
        Ok(instance)
    }

    fn make_awaited<'a>(
        self: &'a Arc<Self>,
        node: usize,
        scope: &'a Scope,
        context: Option<ScopeContext<'a>>,
    ) -> BoxFuture<'a, Result<Instance>> {
        Box::pin(async move {
            let shared = self.shared(node, &lock(&scope.made));
            match shared {
                Some(instance) => Ok(instance),
                None => self.create(node, scope, context).await,
            }
        })
    }

    /// The scope's initialized instance of `node`, if that is a scoped service. A transient is never reused.
    fn shared(&self, node: usize, scope: &[Created]) -> Option<Instance> {
        if self.graph.component(node).lifetime() != Lifetime::Scoped {
            return None;
        }
        let made = scope.iter().find(|made| made.node == node && made.is_ready)?;
        Some(Arc::clone(&made.instance))
    }

    /// Constructs and initializes a service. The instance is added to the scope before `initialize` runs, so it is
    /// disposed even if `initialize` fails or is dropped.
    pub(super) async fn create(
        self: &Arc<Self>,
        node: usize,
        scope: &Scope,
        context: Option<ScopeContext<'_>>,
    ) -> Result<Instance> {
        let recipe = &self.graph.nodes[node].recipe;
        let instance = self.construct(recipe, scope, context).await?;
        let index = {
            let mut made = lock(&scope.made);
            made.push(Created { node, instance: Arc::clone(&instance), is_ready: false });
            made.len() - 1
        };
        if let Some(hooks) = recipe.component.hooks {
            self.slots[node].undisposed.fetch_add(1, Ordering::Relaxed);
            (hooks.initialize)(Arc::clone(&instance)).await?;
        }
        let is_late = {
            let mut made = lock(&scope.made);
            made.get_mut(index).into_iter().for_each(|made| made.is_ready = true);
            scope.is_complete.load(Ordering::Relaxed)
        };
        // Nothing will commit its work, so tell it now, before it accepts any.
        if let Some(hooks) = recipe.component.hooks.filter(|_| is_late) {
            (hooks.complete_scope)(Arc::clone(&instance), false).await?;
        }
        Ok(instance)
    }

    pub(super) async fn construct(
        self: &Arc<Self>,
        recipe: &Recipe,
        scope: &Scope,
        context: Option<ScopeContext<'_>>,
    ) -> Result<Instance> {
        let mut awaited = Vec::new();
        let is_awaited = |node: &usize| self.graph.nodes[*node].is_awaited;
        for node in eager(&recipe.links).filter(is_awaited).collect::<Vec<_>>() {
            awaited.push(self.make_awaited(node, scope, context).await?);
        }
        let built = self.call(recipe, awaited, &mut lock(&scope.made), context)?;
        match built {
            Built::Now(instance) => Ok(instance),
            Built::Later(construction) => construction.await,
        }
    }

    fn call(
        self: &Arc<Self>,
        recipe: &Recipe,
        awaited: Vec<Instance>,
        scope: &mut Vec<Created>,
        context: Option<ScopeContext<'_>>,
    ) -> Result<Built> {
        let (links, awaited) = (recipe.links.iter(), awaited.into_iter());
        (recipe.component.constructor)(&mut Arguments {
            instances: self,
            owner: recipe,
            links,
            scope,
            context,
            awaited,
        })
    }

    fn release(&self, made: Created, timeline: &Timeline) {
        self.supervisor.cleanup_log.release(
            made.instance,
            &self.graph.component(made.node).key,
            timeline,
        );
    }
}
