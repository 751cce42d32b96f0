use crate::cancellation::ExecutionCancellation;
use crate::error::Result;
use crate::request::Request;
use crate::sync::BoxFuture;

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
    /// Lets the request pass with `Ok`. An error becomes the response.
    fn can_activate(
        &self,
        request: &mut Request,
        cancellation: ExecutionCancellation,
    ) -> impl Future<Output = Result<()>> + Send;
}

pub(super) trait AnyGuard: Send + Sync {
    fn check<'a>(&'a self, request: &'a mut Request) -> BoxFuture<'a, Result<()>>;
}

impl<G: Guard> AnyGuard for G {
    fn check<'a>(&'a self, request: &'a mut Request) -> BoxFuture<'a, Result<()>> {
        let cancellation = request.cancellation.clone();
        Box::pin(self.can_activate(request, cancellation))
    }
}
