//! The `Principal` trait, and how a guard attaches the signed-in user to a request.

use std::sync::Arc;

use http::HeaderValue;
use http::header::WWW_AUTHENTICATE;

use super::Request;
use crate::error::{Error, Result};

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

struct Challenges(Vec<HeaderValue>);

impl Request {
    /// Attaches `user` as a [`Local`](crate::Local) of its type, and as the request's principal.
    pub fn sign_in<P: Principal>(&mut self, user: P) {
        let user = Arc::new(user);
        self.locals.insert::<Arc<dyn Principal>>(Arc::clone(&user) as _);
        self.locals.insert_shared(user);
    }

    /// For a guard that lets a stranger pass: the `WWW-Authenticate` value to send if a later guard wants a user.
    pub fn offer_sign_in(&mut self, challenge: HeaderValue) {
        let mut challenges =
            self.locals.get::<Challenges>().map_or_else(Vec::new, |known| known.0.clone());
        challenges.push(challenge);
        self.locals.insert(Challenges(challenges));
    }

    /// The signed-in user, or else a 401 with the challenges that were offered, by default `Bearer`.
    pub(crate) fn require_user(&self) -> Result<&dyn Principal> {
        self.principal().ok_or_else(|| {
            let bearer = [HeaderValue::from_static("Bearer")];
            let challenges =
                self.locals.get::<Challenges>().map_or(&bearer[..], |offered| &offered.0);
            let add = |refusal: Error, challenge: &HeaderValue| {
                refusal.with_header(WWW_AUTHENTICATE, challenge.clone())
            };
            challenges.iter().fold(Error::unauthorized("Sign in first."), add)
        })
    }

    /// The user that a guard has signed in.
    pub fn principal(&self) -> Option<&dyn Principal> {
        self.locals.get::<Arc<dyn Principal>>().map(Arc::as_ref)
    }
}
