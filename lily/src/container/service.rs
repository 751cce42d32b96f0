use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use crate::error::Result;
use crate::runtime::cancellation::{CleanupCancellation, ExecutionCancellation};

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

    /// Runs on a scoped service once its scope's work has ended, to commit what it has done or to roll it back.
    ///
    /// In a request that is when the action has returned, before any middleware or client sees the response.
    /// `has_succeeded` then says whether the action gave a status below 400. In a job it is when the closure has
    /// returned, and says whether that gave `Ok`. An error takes the place of a success, and the services that were
    /// created before this one are then told of a failure.
    ///
    /// It runs under the request's deadline. It does not run if the action was never called, panicked or was
    /// dropped, or on a service that is created later. So `dispose` must undo what was never completed.
    fn complete_scope(&self, has_succeeded: bool) -> impl Future<Output = Result<()>> + Send {
        let _ = has_succeeded;
        NothingToDo::<Self>(PhantomData)
    }

    /// Runs once, after everything that uses the service has ended, and before what it depends on
    /// is disposed. A client does not wait for it, so it is no place to commit.
    fn dispose(&self, cleanup: CleanupCancellation) -> impl Future<Output = Result<()>> + Send {
        let _ = cleanup;
        async { Ok(()) }
    }
}

/// The future of a default method. Its type tells that a service has not overridden the method, which is then skipped.
pub(super) struct NothingToDo<T: ?Sized>(PhantomData<fn(&T)>);

impl<T: ?Sized> Future for NothingToDo<T> {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Result<()>> {
        Poll::Ready(Ok(()))
    }
}

/// Work that runs beside the server, for a singleton marked `#[service(background)]`.
///
/// ```
/// use std::time::Duration;
/// use lily::prelude::*;
///
/// #[service(background)]
/// struct Sweeper;
/// # impl Sweeper { async fn sweep(&self) -> Result<()> { Ok(()) } }
///
/// impl BackgroundService for Sweeper {
///     async fn run(&self, cancellation: ExecutionCancellation) -> Result<()> {
///         cancellation.every(Duration::from_secs(60), || self.sweep()).await
///     }
/// }
/// ```
pub trait BackgroundService: Send + Sync + 'static {
    /// Starts once the listener is open, and is signalled once the last request has ended.
    ///
    /// An error or a panic shuts the app down. `Ok`, or `Cancelled` after the signal, does not.
    fn run(&self, cancellation: ExecutionCancellation) -> impl Future<Output = Result<()>> + Send;
}
impl ExecutionCancellation {
    /// Runs `job` at once, and again after each `pause`, until the signal. It is the usual body of a
    /// [`BackgroundService`]: a round that fails is logged and the next one still runs, so an outage does not
    /// shut the app down.
    pub async fn every<F>(&self, pause: Duration, mut job: impl FnMut() -> F) -> Result<()>
    where
        F: Future<Output = Result<()>>,
    {
        loop {
            if let Err(error) = job().await
                && !error.is_cancelled()
            {
                tracing::warn!(
                    error = error.to_string(),
                    ?pause,
                    "a periodic job failed, and will run again"
                );
            }
            self.run(tokio::time::sleep(pause)).await?;
        }
    }
}
