//! `RequireUser` and `RequireRole`, the built-in guards that check who is signed in.

use std::borrow::Cow;

use super::Guard;
use crate::container::{Built, Component, Key, OneConstructorPerType, Role};
use crate::error::{Error, Location, Result};
use crate::openapi::Operation;
use crate::runtime::cancellation::ExecutionCancellation;
use crate::web::extract::Needs;
use crate::web::request::Request;

/// A guard that responds with 401 unless someone is signed in. Put it after a guard that lets strangers pass, such as
/// `Jwt::optional()`. The route can then take that guard's user as a [`Local`](crate::Local).
#[derive(Clone, Copy, Debug, Default)]
pub struct RequireUser;

// By hand, since the macro would register it with every program.
impl OneConstructorPerType for RequireUser {
    fn describe() -> Component {
        Component::new(Key::of::<Self>(), Role::Policy, Location::here(), |_| {
            Ok(Built::Now(std::sync::Arc::new(Self)))
        })
    }
}

impl Guard for RequireUser {
    async fn can_activate(&self, request: &mut Request, _: ExecutionCancellation) -> Result<()> {
        request.require_user().map(drop)
    }

    fn declare(needs: &mut Needs) {
        needs.requires_user();
    }

    fn describe(operation: &mut Operation<'_>) {
        operation.require_some_security().problem(401, "No one is signed in.");
    }
}

/// A guard that responds with 403 unless the request's [`Principal`](crate::Principal) has the given role. Put it after
/// the guard that signs the user in. A request with no principal gets 401.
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
        let user = request.require_user()?;
        if user.has_role(&self.0) { Ok(()) } else { Err(Error::forbidden(self.refusal())) }
    }

    fn declare(needs: &mut Needs) {
        needs.requires_user();
    }

    fn summary(&self) -> Option<String> {
        Some(self.0.to_string())
    }

    fn describe_value(&self, operation: &mut Operation<'_>) {
        operation.require_some_security().problem(403, &self.refusal());
    }
}
