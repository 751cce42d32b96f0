//! The traits that a service may implement: lifecycle hooks, and background work.

use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use crate::error::{Error, Result};
use crate::runtime::cancellation::{CleanupCancellation, ExecutionCancellation};
use crate::runtime::supervision::{Outcome, supervise};

/// A service's lifecycle hooks. The trait is optional, and `#[service]` detects whether it is implemented.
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
    /// Runs after the constructor, before the service is injected anywhere.
    ///
    /// # Errors
    /// An error fails the build, or the request or job that needed the service. The service is still disposed.
    fn initialize(&self) -> impl Future<Output = Result<()>> + Send {
        NothingToDo::<Self>(PhantomData)
    }

    /// Tells whether a singleton can do its work now. The readiness route of
    /// [`AppBuilder::health`](crate::AppBuilder::health) asks every singleton that has started.
    ///
    /// # Errors
    /// An error is logged, and makes the readiness route answer 503. So does a check that takes more than 2 s.
    fn check(
        &self,
        cancellation: ExecutionCancellation,
    ) -> impl Future<Output = Result<()>> + Send {
        let _ = cancellation;
        async { Ok(()) }
    }

    /// Runs on a scoped or transient service once its scope's work has ended, to commit that work or to roll it back.
    ///
    /// In a request, it runs when the action has returned, before any middleware or client sees the response, and
    /// `has_succeeded` says whether the action's status is below 400. In a job, it runs when the closure has returned,
    /// and `has_succeeded` says whether the closure returned `Ok`.
    ///
    /// It runs under the request's deadline. It gets `false` after a failed extractor, when a guard or a middleware has
    /// answered in the action's place, and at once on a service that is created later. It does not run if the action
    /// panics or is dropped, so `dispose` must undo what was never completed.
    ///
    /// # Errors
    /// If `has_succeeded` was true, the error replaces the successful result, and the services created before this one
    /// get `has_succeeded = false`. Otherwise the error is only logged.
    fn complete_scope(&self, has_succeeded: bool) -> impl Future<Output = Result<()>> + Send {
        let _ = has_succeeded;
        NothingToDo::<Self>(PhantomData)
    }

    /// Runs once, after all work that uses the service has ended, and before the service's dependencies are disposed.
    /// The client's response does not wait for it, so commit in `complete_scope` and not here.
    ///
    /// # Errors
    /// An error is logged and counted, and disposal continues. During shutdown it also makes the report unclean.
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
    /// Starts once the listener is open. During shutdown, `cancellation` fires after the requests have ended or run out
    /// of time.
    ///
    /// # Errors
    /// An error or a panic shuts the app down, and `App::start` returns it. Returning `Ok`, or `Cancelled` after
    /// `cancellation` has fired, does not.
    fn run(&self, cancellation: ExecutionCancellation) -> impl Future<Output = Result<()>> + Send;
}
impl ExecutionCancellation {
    /// Runs `job` at once, and again after each `pause`, until this signal fires. It is the usual body of a
    /// [`BackgroundService`]: a run that fails or panics is logged and the next one still happens, so an outage does not
    /// shut the app down. The signal interrupts a pause, but not a running `job`.
    ///
    /// # Errors
    /// Returns only when the signal has fired, and always with an error made from `Cancelled`.
    ///
    /// # Cancel safety
    /// Dropping the future drops the running `job`, if there is one.
    pub async fn every<F>(&self, pause: Duration, mut job: impl FnMut() -> F) -> Result<()>
    where
        F: Future<Output = Result<()>>,
    {
        loop {
            let round = match supervise(async { job().await }, |_| Poll::Pending).await {
                Outcome::Returned(result) => result,
                Outcome::Panicked(panic) => Err(Error::internal(panic)),
                Outcome::Dropped => unreachable!("a round has no time limit"),
            };
            if let Err(error) = round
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
