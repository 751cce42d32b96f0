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
use lily::openapi::Operation;
use lily::{Error, ExecutionCancellation, Guard, Principal, Request, Result};
use serde::de::DeserializeOwned;

pub use self::config::JwtConfig;
pub use self::tokens::Tokens;

/// A guard that lets a request pass only with an `Authorization: Bearer` token that is valid under the `[jwt]`
/// settings. The token's claims become the request's `Local<C>` and its [`Principal`].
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

#[lily::guard(sets = C)]
impl<C: Principal + DeserializeOwned> Jwt<C> {
    /// A guard that checks tokens with `tokens`. Lily calls this; call it yourself only for a second issuer, or in a
    /// test.
    pub fn new(tokens: Arc<Tokens>) -> Self {
        Self { tokens, claims: PhantomData }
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
