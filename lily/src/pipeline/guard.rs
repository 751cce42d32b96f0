//! The `Guard` trait, and the type-erased form in which a route stores a guard.

use crate::error::Result;
use crate::openapi::Operation;
use crate::runtime::cancellation::ExecutionCancellation;
use crate::support::sync::BoxFuture;
use crate::web::extract::Needs;
use crate::web::request::Request;

/// Decides whether a request may go on to its route's middleware and action.
///
/// ```
/// use lily::prelude::*;
///
/// struct Caller(String);
///
/// #[guard(sets = Caller)]
/// struct Named;
///
/// impl Guard for Named {
///     async fn can_activate(&self, request: &mut Request, _: ExecutionCancellation) -> Result<()> {
///         let name = request.headers().get("x-caller").and_then(|name| name.to_str().ok());
///         let caller = Caller(name.ok_or_else(|| Error::unauthorized("Say who you are."))?.into());
///         request.local_mut().insert(caller);
///         Ok(())
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a guard",
    label = "this is used as a guard",
    note = "add `impl Guard for {Self}` with a `can_activate` method; a middleware goes in `#[middleware(..)]`"
)]
pub trait Guard: Send + Sync + 'static {
    /// Lets the request pass by returning `Ok`.
    ///
    /// # Errors
    ///
    /// An error becomes the response, and the rest of the route does not run.
    fn can_activate(
        &self,
        request: &mut Request,
        cancellation: ExecutionCancellation,
    ) -> impl Future<Output = Result<()>> + Send;

    /// Declares the services and locals that the guard takes from the request, as an extractor does. A guard that is
    /// given as a value, such as `RequireRole::new("clerk")`, has no other way to get a service.
    fn declare(needs: &mut Needs) {
        let _ = needs;
    }

    /// Like `declare`, for a guard that is given as a value: adds what depends on its fields.
    fn declare_value(&self, needs: &mut Needs) {
        let _ = needs;
    }

    /// For a guard that is given as a value: a few words on its fields, such as a role's name, which
    /// [`AppBuilder::inspect`](crate::AppBuilder::inspect) shows after its type.
    fn summary(&self) -> Option<String> {
        None
    }

    /// Adds the guard's requirements and error responses to the OpenAPI document. An implementation compiles with or
    /// without the `openapi` feature.
    fn describe(operation: &mut Operation<'_>) {
        let _ = operation;
    }

    /// Like `describe`, for a guard that is given as a value: adds what depends on its fields, such as a role's name.
    fn describe_value(&self, operation: &mut Operation<'_>) {
        let _ = operation;
    }
}

pub(crate) trait AnyGuard: Send + Sync {
    fn check<'a>(&'a self, request: &'a mut Request) -> BoxFuture<'a, Result<()>>;

    fn declare(&self, needs: &mut Needs);

    fn summarize(&self) -> Option<String>;

    #[cfg_attr(not(feature = "openapi"), expect(dead_code))]
    fn describe(&self, operation: &mut Operation<'_>);
}

impl<G: Guard> AnyGuard for G {
    fn check<'a>(&'a self, request: &'a mut Request) -> BoxFuture<'a, Result<()>> {
        let cancellation = request.cancellation.clone();
        Box::pin(self.can_activate(request, cancellation))
    }

    fn declare(&self, needs: &mut Needs) {
        self.declare_value(needs);
    }

    fn summarize(&self) -> Option<String> {
        self.summary()
    }

    fn describe(&self, operation: &mut Operation<'_>) {
        self.describe_value(operation);
    }
}
