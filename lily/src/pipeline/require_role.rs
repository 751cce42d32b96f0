//! `RequireRole`, the built-in guard that checks the signed-in user's role.

use std::borrow::Cow;

use http::HeaderValue;
use http::header::WWW_AUTHENTICATE;

use super::Guard;
use crate::error::{Error, Result};
use crate::openapi::Operation;
use crate::runtime::cancellation::ExecutionCancellation;
use crate::web::request::Request;

/// A guard that responds with 403 unless the request's [`Principal`](crate::Principal) has the given role. Put it after
/// the guard that signs the user in. A request with no principal gets 401, with the challenge `Bearer`.
///
/// ```
/// use lily::prelude::*;
///
/// #[controller]
/// struct Refunds;
///
/// #[controller("/refunds")]
/// #[guard(RequireRole::new("clerk"))]
/// impl Refunds {
///     #[post("/")]
///     async fn grant(&self) {}
/// }
/// ```
#[derive(Clone, Debug)]
pub struct RequireRole(Cow<'static, str>);

impl RequireRole {
    /// Requires `role`.
    pub fn new(role: impl Into<Cow<'static, str>>) -> Self {
        Self(role.into())
    }

    fn refusal(&self) -> String {
        format!("This needs the role `{}`.", self.0)
    }
}

impl Guard for RequireRole {
    async fn can_activate(&self, request: &mut Request, _: ExecutionCancellation) -> Result<()> {
        let user = request.principal().ok_or_else(|| {
            Error::unauthorized("Sign in first.")
                .with_header(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))
        })?;
        if user.has_role(&self.0) { Ok(()) } else { Err(Error::forbidden(self.refusal())) }
    }

    fn describe_value(&self, operation: &mut Operation<'_>) {
        operation.problem(403, &self.refusal());
    }
}
