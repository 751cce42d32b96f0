//! Sign-in with JSON Web Tokens. Needs the `jwt` feature.

mod config;
mod jwks;
mod key;
mod purpose;
mod tokens;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use http::HeaderValue;
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
pub use jsonwebtoken::Algorithm;
use serde::de::DeserializeOwned;

pub use self::config::JwtConfig;
pub use self::tokens::Tokens;
use crate::container::{Arguments, Built, Component, Inject, Key, OneConstructorPerType, Role};
#[cfg(feature = "openapi")]
use crate::openapi::Operation;
use crate::{Error, ExecutionCancellation, Guard, Location, Principal, Request, Result};

/// A guard that lets a request pass only with a valid `Authorization: Bearer` token, as `[jwt]` defines
/// that. The token's claims become its `Local<C>` and its [`Principal`].
///
/// ```
/// use lily::jwt::Jwt;
/// use lily::prelude::*;
///
/// #[derive(serde::Deserialize)]
/// struct User {
///     sub: String,
/// }
///
/// impl Principal for User {
///     fn id(&self) -> &str {
///         &self.sub
///     }
/// }
///
/// #[controller]
/// struct Me;
///
/// #[controller("/me")]
/// #[guard(Jwt<User>)]
/// impl Me {
///     #[get("/")]
///     async fn name(&self, user: Local<User>) -> String {
///         user.sub.clone()
///     }
/// }
/// ```
pub struct Jwt<C> {
    tokens: Arc<Tokens>,
    claims: PhantomData<fn() -> C>,
}

/// What `#[guard(sets = C)]` would write, if it took generic types.
impl<C: Principal> OneConstructorPerType for Jwt<C> {
    fn describe() -> Component {
        let construct = |arguments: &mut Arguments<'_>| {
            Ok(Built::Now(Arc::new(Self { tokens: Inject::take(arguments)?, claims: PhantomData })))
        };
        let here = Location::here();
        let mut component = Component::new(Key::of::<Self>(), Role::Policy, here, construct);
        component.needs(Arc::<Tokens>::dependency(here)).sets::<C>();
        component
    }
}

impl<C: Principal + DeserializeOwned> Guard for Jwt<C> {
    async fn can_activate(
        &self,
        request: &mut Request,
        cancellation: ExecutionCancellation,
    ) -> Result<()> {
        let token = bearer(request).ok_or_else(|| {
            Error::unauthorized("Send a token as `Authorization: Bearer`.")
                .with_header(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))
        })?;
        let claims: C = self.tokens.verify(token, &cancellation).await?;
        request.sign_in(claims);
        Ok(())
    }

    #[cfg(feature = "openapi")]
    fn describe(operation: &mut Operation<'_>) {
        let scheme =
            serde_json::json!({ "type": "http", "scheme": "bearer", "bearerFormat": "JWT" });
        operation.security("bearer", scheme).problem(401, "The token is missing or not valid.");
    }
}

fn bearer(request: &Request) -> Option<&str> {
    let (scheme, token) = request.headers().get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

impl<C> fmt::Debug for Jwt<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Jwt").finish_non_exhaustive()
    }
}
