//! Type-erased function pointers to a service's `ServiceTrait` and `BackgroundService` methods.

use std::any::TypeId;

use super::service::NothingToDo;
use super::{BackgroundService, Instance, ServiceTrait, concrete};
use crate::error::Result;
use crate::runtime::cancellation::{CleanupCancellation, ExecutionCancellation};
use crate::support::probe::Probe;
use crate::support::sync::BoxFuture;

/// A service's [`ServiceTrait`] methods, type-erased.
#[derive(Clone, Copy)]
pub struct Hooks {
    pub(super) initialize: fn(Instance) -> BoxFuture<'static, Result<()>>,
    pub(super) has_initialize: fn() -> bool,
    pub(super) complete_scope: fn(Instance, bool) -> BoxFuture<'static, Result<()>>,
    pub(super) has_complete_scope: fn() -> bool,
    pub(super) check: Run,
    pub(super) dispose: Dispose,
}

pub(super) type Dispose = fn(&Instance, CleanupCancellation) -> BoxFuture<'_, Result<()>>;

impl Hooks {
    /// Hooks that do nothing, to which a factory adds its own.
    pub(super) const NONE: Self = Self {
        initialize: |_| Box::pin(async { Ok(()) }),
        has_initialize: || false,
        complete_scope: |_, _| Box::pin(async { Ok(()) }),
        has_complete_scope: || false,
        check: |_, _| Box::pin(async { Ok(()) }),
        dispose: |_, _| Box::pin(async { Ok(()) }),
    };
}

/// A service's [`BackgroundService::run`], type-erased.
pub(crate) type Run = fn(Instance, ExecutionCancellation) -> BoxFuture<'static, Result<()>>;

impl<T: ServiceTrait> Probe<T> {
    /// `T` implements [`ServiceTrait`].
    pub const HOOKS: Option<Hooks> = Some(Hooks {
        initialize: |service| Box::pin(async move { concrete::<T>(service).initialize().await }),
        has_initialize: || is_overridden(|service: &'static T| service.initialize()),
        complete_scope: |service, has_succeeded| {
            Box::pin(async move { concrete::<T>(service).complete_scope(has_succeeded).await })
        },
        has_complete_scope: || is_overridden(|service: &'static T| service.complete_scope(true)),
        check: |service, cancellation| {
            Box::pin(async move { concrete::<T>(service).check(cancellation).await })
        },
        dispose: |service, cleanup| {
            let service: &T =
                service.downcast_ref().expect("hooks are called with their own service");
            // Called inside the async block, so that a panic is caught even if `dispose` is a plain function that
            // returns a future.
            Box::pin(async move { service.dispose(cleanup).await })
        },
    });
}

impl<T: BackgroundService> Probe<T> {
    /// `T` implements [`BackgroundService`].
    pub const RUN: Option<Run> = Some(|service, cancellation| {
        Box::pin(async move { concrete::<T>(service).run(cancellation).await })
    });
}

/// The fallback constants of a [`Probe`]. Name resolution picks them when `T` lacks the trait that the inherent
/// constant needs.
pub trait NotImplemented {
    /// No [`ServiceTrait`].
    const HOOKS: Option<Hooks> = None;
    /// No [`BackgroundService`].
    const RUN: Option<Run> = None;
}

impl<T> NotImplemented for Probe<T> {}

/// Whether `T` overrides a `ServiceTrait` method, judged by its future's type: the default returns `NothingToDo`.
fn is_overridden<T: 'static, F: 'static>(_method: fn(&'static T) -> F) -> bool {
    TypeId::of::<F>() != TypeId::of::<NothingToDo<T>>()
}
