use std::any::TypeId;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::{Instance, concrete};
use crate::cancellation::{CleanupCancellation, ExecutionCancellation};
use crate::error::Result;
use crate::sync::BoxFuture;

/// The start and the end of a service. It is optional, and `#[service]` finds it by itself.
///
/// ```
/// use lily::prelude::*;
/// # struct Link; impl Link { async fn flush(&self) -> std::io::Result<()> { Ok(()) } }
///
/// #[service]
/// struct Mailer {
///     #[init(Link)]
///     link: Link,
/// }
///
/// impl ServiceTrait for Mailer {
///     async fn dispose(&self, cleanup: CleanupCancellation) -> Result<()> {
///         Ok(cleanup.run(self.link.flush()).await??)
///     }
/// }
/// ```
pub trait ServiceTrait: Send + Sync + 'static {
    /// Runs after the constructor, before anything else sees the service. If it fails, the service
    /// is still disposed.
    fn initialize(&self) -> impl Future<Output = Result<()>> + Send {
        NothingToDo::<Self>(PhantomData)
    }

    /// Tells whether a singleton can do its work now. The readiness route of
    /// [`AppBuilder::health`](crate::AppBuilder::health) asks every singleton that has started.
    fn check(
        &self,
        cancellation: ExecutionCancellation,
    ) -> impl Future<Output = Result<()>> + Send {
        let _ = cancellation;
        async { Ok(()) }
    }

    /// Runs once, after everything that uses the service has ended, and before what it depends on
    /// is disposed. A client does not wait for it, so it is no place to commit.
    fn dispose(&self, cleanup: CleanupCancellation) -> impl Future<Output = Result<()>> + Send {
        let _ = cleanup;
        async { Ok(()) }
    }
}

/// The future of the default `initialize`. By its type, a service with none is made without waiting.
struct NothingToDo<T: ?Sized>(PhantomData<fn(&T)>);

impl<T: ?Sized> Future for NothingToDo<T> {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Result<()>> {
        Poll::Ready(Ok(()))
    }
}

fn is_overridden<T: 'static, F: 'static>(_initialize: fn(&'static T) -> F) -> bool {
    TypeId::of::<F>() != TypeId::of::<NothingToDo<T>>()
}

/// Work that runs beside the server, for a singleton marked `#[service(background)]`.
///
/// ```
/// use std::time::Duration;
/// use lily::prelude::*;
///
/// #[service(background)]
/// struct Sweeper;
///
/// impl BackgroundService for Sweeper {
///     async fn run(&self, cancellation: ExecutionCancellation) -> Result<()> {
///         loop {
///             cancellation.run(lily::tokio::time::sleep(Duration::from_secs(60))).await?;
///             // Sweep.
///         }
///     }
/// }
/// ```
pub trait BackgroundService: Send + Sync + 'static {
    /// Starts once the listener is open, and is signalled once the last request has ended.
    ///
    /// An error or a panic shuts the app down. `Ok`, or `Cancelled` after the signal, does not.
    fn run(&self, cancellation: ExecutionCancellation) -> impl Future<Output = Result<()>> + Send;
}

/// A service's [`ServiceTrait`], without its type.
#[derive(Clone, Copy)]
pub struct Hooks {
    pub(super) initialize: fn(Instance) -> BoxFuture<'static, Result<()>>,
    pub(super) has_initialize: fn() -> bool,
    pub(super) check: Run,
    pub(super) dispose: fn(&Instance, CleanupCancellation) -> BoxFuture<'_, Result<()>>,
}

/// A service's [`BackgroundService::run`], without its type.
pub(crate) type Run = fn(Instance, ExecutionCancellation) -> BoxFuture<'static, Result<()>>;

/// Finds the optional traits of a concrete type: an inherent constant, which exists only where its
/// bound holds, is preferred to the one from [`NotImplemented`].
pub struct Probe<T>(PhantomData<T>);

impl<T: ServiceTrait> Probe<T> {
    /// `T` implements [`ServiceTrait`].
    pub const HOOKS: Option<Hooks> = Some(Hooks {
        initialize: |service| Box::pin(async move { concrete::<T>(service).initialize().await }),
        has_initialize: || is_overridden(T::initialize),
        check: |service, cancellation| {
            Box::pin(async move { concrete::<T>(service).check(cancellation).await })
        },
        dispose: |service, cleanup| {
            let service: &T =
                service.downcast_ref().expect("hooks are called with their own service");
            // Inside the block, so that a `dispose` which is no `async fn` is supervised too.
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

/// The answers of a [`Probe`] for a type without the trait.
pub trait NotImplemented {
    /// No [`ServiceTrait`].
    const HOOKS: Option<Hooks> = None;
    /// No [`BackgroundService`].
    const RUN: Option<Run> = None;
}

impl<T> NotImplemented for Probe<T> {}
