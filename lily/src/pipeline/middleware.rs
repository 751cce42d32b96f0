//! The `Middleware` trait, and `Next`, which runs a route's CORS check, guards, middleware and action in order.

use std::fmt;

use http::StatusCode;

use super::completion::call_and_complete;
use super::route::{Route, Step};
use super::{Exchange, TerminationContext};
use crate::error::Result;
use crate::runtime::cancellation::{CleanupCancellation, ExecutionCancellation};
use crate::support::sync::BoxFuture;
use crate::web::response::{Body, Response};

/// Code that runs around the rest of a request's pipeline.
///
/// ```
/// use lily::http::HeaderValue;
/// use lily::prelude::*;
///
/// #[middleware]
/// struct NoStore;
///
/// impl Middleware for NoStore {
///     async fn handle(&self, exchange: &mut Exchange, next: Next<'_>, _: ExecutionCancellation) -> Result<Response> {
///         let mut response = next.run(exchange).await;
///         response.headers_mut().insert("cache-control", HeaderValue::from_static("no-store"));
///         Ok(response)
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a middleware",
    label = "this is used as a middleware",
    note = "add `impl Middleware for {Self}` with a `handle` method; a guard goes in `#[guard(..)]`"
)]
pub trait Middleware: Send + Sync + 'static {
    /// Handles one request, by calling `next` or by returning a response of its own.
    ///
    /// # Errors
    ///
    /// An error is rendered as a response, which the outer middleware gets from `Next::run`.
    fn handle(
        &self,
        exchange: &mut Exchange,
        next: Next<'_>,
        cancellation: ExecutionCancellation,
    ) -> impl Future<Output = Result<Response>> + Send;

    /// Runs for each invocation of `handle` that was polled and never returned: it was dropped after
    /// a cancellation or by an outer middleware, or a panic unwound it.
    ///
    /// This is not a `finally`: an invocation that returned `Ok` or `Err` gets no call. Hooks run innermost first,
    /// after the response and the request's helper tasks have ended, and before the request's scope is disposed.
    ///
    /// # Errors
    ///
    /// An error is recorded as a failed cleanup. The remaining hooks and the disposal of the scope still run.
    fn on_request_termination(
        &self,
        context: &mut TerminationContext<'_>,
        cleanup: CleanupCancellation,
    ) -> impl Future<Output = Result<()>> + Send {
        let _ = (context, cleanup);
        async { Ok(()) }
    }
}

pub(crate) trait AnyMiddleware: Send + Sync {
    fn invoke<'a>(
        &'a self,
        exchange: &'a mut Exchange,
        next: Next<'a>,
    ) -> BoxFuture<'a, Result<Response>>;

    fn terminate<'a>(
        &'a self,
        context: TerminationContext<'a>,
        cleanup: CleanupCancellation,
    ) -> BoxFuture<'a, Result<()>>;

    fn key(&self) -> crate::container::Key;
}

impl<M: Middleware> AnyMiddleware for M {
    fn invoke<'a>(
        &'a self,
        exchange: &'a mut Exchange,
        next: Next<'a>,
    ) -> BoxFuture<'a, Result<Response>> {
        let cancellation = exchange.request.cancellation.clone();
        Box::pin(self.handle(exchange, next, cancellation))
    }

    fn terminate<'a>(
        &'a self,
        mut context: TerminationContext<'a>,
        cleanup: CleanupCancellation,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move { self.on_request_termination(&mut context, cleanup).await })
    }

    fn key(&self) -> crate::container::Key {
        crate::container::Key::of::<M>()
    }
}

/// The rest of the pipeline, which can be run once.
pub struct Next<'a> {
    pub(super) route: &'a Route,
    pub(super) position: usize,
}

impl Next<'_> {
    /// Runs the guards, the middleware and the action that are still to come. Their errors come back
    /// rendered as responses.
    ///
    /// # Cancel safety
    ///
    /// The future may be dropped, which drops the running guard, middleware or action at its current `.await`. Each
    /// inner middleware that was entered and has not returned gets its termination hook after the response.
    pub async fn run(self, exchange: &mut Exchange) -> Response {
        let Self { route, mut position } = self;
        let mut caller = InvocationGuard {
            position: exchange.invocations.current,
            unfinished: Some(position),
            exchange,
        };
        let exchange = &mut *caller.exchange;
        let result = loop {
            match route.steps.get(position) {
                Some(Step::Guard(guard)) => {
                    if let Err(refusal) = guard.check(&mut exchange.request).await {
                        break Err(refusal);
                    }
                    position += 1;
                }
                Some(Step::Cors(cors)) => {
                    if !cors.decide_by_list(&mut exchange.request)
                        && let Some(answer) = Box::pin(cors.check(&mut exchange.request)).await
                    {
                        break answer;
                    }
                    position += 1;
                }
                Some(Step::Middleware(middleware)) => {
                    exchange.invocations.enter(position);
                    let result =
                        middleware.invoke(exchange, Next { route, position: position + 1 }).await;
                    exchange.invocations.leave(position);
                    break result;
                }
                Some(Step::CompleteScope) => {
                    break Box::pin(call_and_complete(route, exchange)).await;
                }
                None => match (exchange.answer.take(), &route.action) {
                    (Some(answer), _) => break *answer,
                    (None, Some((controller, call))) => {
                        break call(controller, &mut exchange.request).await;
                    }
                    (None, None) => unreachable!("a request with no action is given its answer"),
                },
            }
        };
        caller.unfinished = None;
        let exchange = &mut *caller.exchange;
        let completing = match result {
            Ok(response) if !response.body().is_deferred() => {
                return exchange.keep_protocol(response);
            }
            Ok(stand_in) => Box::pin(Body::complete(stand_in, &mut exchange.request)),
            Err(error) => return route.render(error, &exchange.request),
        };
        match completing.await {
            Ok(response) => caller.exchange.keep_protocol(response),
            Err(error) => route.render(error, &caller.exchange.request),
        }
    }
}

impl Exchange {
    /// Moves the protocol of a 101 to the exchange, because a middleware may replace the response with a new 101.
    #[inline(always)]
    fn keep_protocol(&mut self, mut response: Response) -> Response {
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            self.next_protocol = response.extensions_mut().remove().or(self.next_protocol.take());
        }
        response
    }
}

/// A drop guard for `Next::run`. It makes the calling middleware the current invocation again, however `run` ends. If
/// `run` is dropped without a cancellation or a panic, it marks the inner invocations as abandoned.
struct InvocationGuard<'a> {
    position: usize,
    /// The position of the step at which `run` began. `None` once the steps have returned.
    unfinished: Option<usize>,
    exchange: &'a mut Exchange,
}

impl Drop for InvocationGuard<'_> {
    fn drop(&mut self) {
        let Exchange { invocations, request, .. } = self.exchange;
        invocations.current = self.position;
        if let Some(position) = self.unfinished
            && request.cancellation.raised().is_none()
            && !std::thread::panicking()
        {
            invocations.abandon_from(position);
        }
    }
}

impl fmt::Debug for Next<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Next").finish_non_exhaustive()
    }
}
