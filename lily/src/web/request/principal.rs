//! The `Principal` trait, and how a guard attaches the signed-in user to a request.

use std::sync::Arc;

use super::Request;

/// The authenticated user of a request, as [`RequireRole`](crate::RequireRole) and a rate limit by user see them.
///
/// ```
/// struct User {
///     name: String,
///     roles: Vec<String>,
/// }
///
/// impl lily::Principal for User {
///     fn id(&self) -> &str {
///         &self.name
///     }
///
///     fn has_role(&self, role: &str) -> bool {
///         self.roles.iter().any(|held| held == role)
///     }
/// }
/// ```
pub trait Principal: Send + Sync + 'static {
    /// The user's unique identifier.
    fn id(&self) -> &str;

    /// Whether the user has this role. By default they have none.
    fn has_role(&self, role: &str) -> bool {
        let _ = role;
        false
    }
}

impl Request {
    /// Attaches `user` as a [`Local`](crate::Local) of its type, and as the request's principal.
    pub fn sign_in<P: Principal>(&mut self, user: P) {
        let user = Arc::new(user);
        self.locals.insert::<Arc<dyn Principal>>(Arc::clone(&user) as _);
        self.locals.insert_shared(user);
    }

    /// The user that a guard has signed in.
    pub fn principal(&self) -> Option<&dyn Principal> {
        self.locals.get::<Arc<dyn Principal>>().map(Arc::as_ref)
    }
}
