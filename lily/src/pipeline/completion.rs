//! Calls `complete_scope` on a request's services, as soon as its action or something in its place has answered. An app
//! with no such service runs none of this.

use std::sync::Arc;

use super::middleware::AnyMiddleware;
use super::protocol::{NextProtocol, may_switch};
use super::{AnyGuard, Exchange, Guard, Next, Route, Step, TerminationContext};
use crate::container::Key;
use crate::error::Result;
use crate::runtime::cancellation::{CleanupCancellation, ExecutionCancellation};
use crate::support::sync::BoxFuture;
use crate::web::request::Request;
use crate::web::response::{Body, Response};

/// The same chain for an app that has such a service.
pub(crate) fn completing_scope(steps: Vec<Step>) -> Vec<Step> {
    let wrap = |step| match step {
        Step::Guard(guard) => Step::Guard(Arc::new(Completing(guard))),
        Step::Middleware(middleware) => Step::Middleware(Arc::new(Completing(middleware))),
        other => other,
    };
    steps.into_iter().map(wrap).chain([Step::CompleteScope]).collect()
}

/// Calls the action, and then completes the scope. A status below 400 counts as success.
pub(super) async fn call_and_complete(route: &Route, exchange: &mut Exchange) -> Result<Response> {
    let request = &mut exchange.request;
    let (controller, call) = match (exchange.answer.take(), &route.action) {
        (Some(answer), _) => return complete(request, false).await.and(*answer),
        (None, action) => action.as_ref().expect("a request with no action is given its answer"),
    };
    let result = match call(controller, request).await {
        Ok(stand_in) if stand_in.body().is_deferred() => Body::complete(stand_in, request).await,
        result => result,
    };
    let has_succeeded = result.as_ref().is_ok_and(|response| match response.status().as_u16() {
        // Any other 1xx is replaced by an error before it is sent.
        101 => may_switch(request) && response.extensions().get::<NextProtocol>().is_some(),
        status => (200..400).contains(&status),
    });
    complete(request, has_succeeded).await.and(result)
}

async fn complete(request: &mut Request, has_succeeded: bool) -> Result<()> {
    request.scope.complete(&request.endpoint().instances, has_succeeded).await
}

/// A guard or a middleware that fails the scope if it answers in the action's place. An outer middleware could
/// otherwise give the services work that nothing would commit.
struct Completing<T: ?Sized>(Arc<T>);

impl Guard for Completing<dyn AnyGuard> {
    async fn can_activate(&self, request: &mut Request, _: ExecutionCancellation) -> Result<()> {
        match self.0.check(request).await {
            Ok(()) => Ok(()),
            refusal => complete(request, false).await.and(refusal),
        }
    }
}

impl AnyMiddleware for Completing<dyn AnyMiddleware> {
    fn invoke<'a>(
        &'a self,
        exchange: &'a mut Exchange,
        next: Next<'a>,
    ) -> BoxFuture<'a, Result<Response>> {
        Box::pin(async move {
            let result = self.0.invoke(exchange, next).await;
            complete(&mut exchange.request, false).await.and(result)
        })
    }

    fn terminate<'a>(
        &'a self,
        context: TerminationContext<'a>,
        cleanup: CleanupCancellation,
    ) -> BoxFuture<'a, Result<()>> {
        self.0.terminate(context, cleanup)
    }

    fn key(&self) -> Key {
        self.0.key()
    }
}
