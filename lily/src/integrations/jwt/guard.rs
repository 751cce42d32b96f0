//! `Jwt`, the guard that finds a request's token and signs its user in.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use http::HeaderValue;
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use lily::openapi::Operation;
use lily::{
    Error, ExecutionCancellation, FromRequest, Guard, Needs, Principal, Request, Result, Service,
};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::Tokens;

const BEARER: &str = "Bearer";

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
///
/// As a value, it can be [`optional`](Self::optional), or take its token from another [`scheme`](Self::scheme).
#[must_use]
pub struct Jwt<C> {
    /// `None` for a value, which takes the service from each request.
    tokens: Option<Arc<Tokens>>,
    is_optional: bool,
    source: Source,
    claims: PhantomData<fn() -> C>,
}

#[derive(Debug)]
enum Source {
    /// The scheme of the `Authorization` header.
    Header(&'static str),
    #[cfg(feature = "cookies")]
    Cookie(String),
}

impl Source {
    /// For `WWW-Authenticate`.
    fn scheme(&self) -> &'static str {
        match self {
            Self::Header(scheme) => scheme,
            #[cfg(feature = "cookies")]
            Self::Cookie(_) => "Cookie",
        }
    }
}

#[lily::guard(sets = C)]
impl<C: Principal + DeserializeOwned> Jwt<C> {
    /// A guard that checks tokens with `tokens`. Lily calls this; call it yourself only in a test.
    pub fn new(tokens: Arc<Tokens>) -> Self {
        Self { tokens: Some(tokens), ..Self::required() }
    }

    /// The value that `Jwt<C>` stands for: a request without a valid token gets 401.
    pub fn required() -> Self {
        Self {
            tokens: None,
            is_optional: false,
            source: Source::Header(BEARER),
            claims: PhantomData,
        }
    }

    /// Lets a request with no token pass, with no user. A bad token still gets 401. Actions take an
    /// `Option<Local<C>>`, or a `Local<C>` behind [`RequireUser`](lily::RequireUser).
    pub fn optional() -> Self {
        Self { is_optional: true, ..Self::required() }
    }

    /// Reads `Authorization: <scheme> <token>`, in place of `Bearer`. The scheme's letter case does not matter.
    ///
    /// # Panics
    /// Unless `scheme` is one word of letters, digits, `-` and `_`.
    #[track_caller]
    pub fn scheme(self, scheme: &'static str) -> Self {
        let is_word = !scheme.is_empty()
            && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        assert!(is_word, "{scheme:?} is no scheme; write one word, such as \"Token\"");
        Self { source: Source::Header(scheme), ..self }
    }

    /// Reads the token from this cookie, in place of the header. A request that has the cookie must pass the check for
    /// forgery of [`Request::cookies`]. Needs the `cookies` feature.
    #[cfg(feature = "cookies")]
    pub fn cookie(self, name: impl Into<String>) -> Self {
        Self { source: Source::Cookie(name.into()), ..self }
    }

    fn without_token(&self, request: &mut Request) -> Result<()> {
        let challenge = HeaderValue::from_static(self.source.scheme());
        if self.is_optional {
            request.offer_sign_in(challenge);
            return Ok(());
        }
        let advice = match &self.source {
            Source::Header(scheme) => format!("Send a token as `Authorization: {scheme}`."),
            #[cfg(feature = "cookies")]
            Source::Cookie(name) => format!("Send a token in the cookie `{name}`."),
        };
        Err(Error::unauthorized(advice).with_header(WWW_AUTHENTICATE, challenge))
    }

    /// The same refusal of a bad token, with the challenge of this guard's scheme.
    #[cold]
    fn in_own_scheme(&self, refusal: Error) -> Error {
        if self.source.scheme() == BEARER || refusal.status() != 401 {
            return refusal;
        }
        Error::unauthorized(refusal.message().unwrap_or_default().to_owned())
            .with_header(WWW_AUTHENTICATE, HeaderValue::from_static(self.source.scheme()))
    }
}

impl<C: Principal + DeserializeOwned> Guard for Jwt<C> {
    async fn can_activate(
        &self,
        request: &mut Request,
        cancellation: ExecutionCancellation,
    ) -> Result<()> {
        let taken;
        let tokens = match &self.tokens {
            Some(tokens) => &**tokens,
            None => {
                taken = Service::<Tokens>::from_request(request).await?;
                &*taken
            }
        };
        #[cfg(feature = "cookies")]
        let cookie;
        let token = match &self.source {
            Source::Header(scheme) => credentials(request, scheme),
            #[cfg(feature = "cookies")]
            Source::Cookie(name) => {
                // An empty value is how a cookie is cleared.
                cookie =
                    request.cookies_from_any_site().get(name).filter(|token| !token.is_empty());
                cookie.as_ref().map(|_| request.cookies()).transpose()?;
                cookie.as_deref().map(|token| token.trim_matches('"'))
            }
        };
        let Some(token) = token else { return self.without_token(request) };
        let claims: C =
            tokens.verify(token, &cancellation).await.map_err(|it| self.in_own_scheme(it))?;
        request.sign_in(claims);
        Ok(())
    }

    fn declare(needs: &mut Needs) {
        if !needs.is_for_value() {
            needs.signs_in::<C>();
        }
    }

    fn declare_value(&self, needs: &mut Needs) {
        if self.tokens.is_none() {
            Service::<Tokens>::declare(needs);
        }
        if self.is_optional { needs.may_sign_in::<C>() } else { needs.signs_in::<C>() }
    }

    fn summary(&self) -> Option<String> {
        self.is_optional.then(|| "optional".to_owned())
    }

    fn describe(operation: &mut Operation<'_>) {
        if !operation.is_for_value() {
            Self::required().describe_value(operation);
        }
    }

    fn describe_value(&self, operation: &mut Operation<'_>) {
        let (name, scheme) = match &self.source {
            Source::Header(scheme) if scheme.eq_ignore_ascii_case(BEARER) => (
                "bearer".to_owned(),
                json!({ "type": "http", "scheme": "bearer", "bearerFormat": "JWT" }),
            ),
            // OpenAPI's `http` type takes only the schemes that IANA lists.
            Source::Header(scheme) => {
                let description = format!("`{scheme}`, a space, and the token.");
                let header = json!({ "type": "apiKey", "in": "header", "name": "Authorization", "description": description });
                (scheme.to_lowercase(), header)
            }
            #[cfg(feature = "cookies")]
            Source::Cookie(name) => {
                let key = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
                (format!("cookie_{key}"), json!({ "type": "apiKey", "in": "cookie", "name": name }))
            }
        };
        if self.is_optional {
            operation.optionally(|operation| _ = operation.security(&name, scheme));
            operation.problem(401, "The token is not valid.");
        } else {
            operation.security(&name, scheme).problem(401, "The token is missing or not valid.");
        }
    }
}

/// What follows `scheme` in the `Authorization` header. Anything under that scheme counts as a token, so that a
/// malformed one is refused and not taken for none.
fn credentials<'a>(request: &'a Request, scheme: &str) -> Option<&'a str> {
    let (own, rest) =
        request.headers().get(AUTHORIZATION)?.as_bytes().split_at_checked(scheme.len())?;
    let is_scheme = own.eq_ignore_ascii_case(scheme.as_bytes())
        && rest.first().is_none_or(u8::is_ascii_whitespace);
    is_scheme.then(|| str::from_utf8(rest.trim_ascii()).unwrap_or_default())
}

impl<C> fmt::Debug for Jwt<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Jwt")
            .field("is_optional", &self.is_optional)
            .field("source", &self.source)
            .finish()
    }
}
