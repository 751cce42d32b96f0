//! Verifies and issues JSON Web Tokens.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use http::header::WWW_AUTHENTICATE;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, TokenData};
use lily::{Error, ExecutionCancellation, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::JwtConfig;
use super::jwks::Jwks;
use super::key::Key;
use super::purpose::{self, Claims};
use super::verified::VerifiedTokens;

const SHORTEST_SECRET: usize = 32;

/// Verifies tokens under the `[jwt]` settings, and issues them if `secret` is set. It starts when something injects it.
///
/// ```
/// use std::time::Duration;
/// use lily::jwt::Tokens;
///
/// #[derive(serde::Serialize)]
/// struct User {
///     sub: String,
/// }
///
/// fn token_for(user: &User, tokens: &Tokens) -> lily::Result<String> {
///     tokens.issue(user, Duration::from_secs(3600))
/// }
/// ```
pub struct Tokens {
    config: Arc<JwtConfig>,
    keys: Keys,
    verified: VerifiedTokens,
}

enum Keys {
    One(Arc<Key>),
    Published(Arc<Jwks>),
}

#[lily::service(library)]
impl Tokens {
    /// Reads or fetches the keys. Lily calls this; call it yourself only for a second issuer.
    ///
    /// # Errors
    /// If there is not exactly one of `secret`, `public_key` and `jwks_url`, or it gives no usable key. The key must
    /// suit `algorithm`, and a secret must have at least 32 bytes. A `jwks_url` must be reachable, and HTTPS or on
    /// loopback.
    ///
    /// # Cancel safety
    /// Cancel safe. A fetch that has begun ends on its own thread, and its result is discarded.
    pub async fn new(config: Arc<JwtConfig>) -> Result<Self> {
        // `jsonwebtoken` would panic without a default provider if another crate enabled its second crypto backend.
        let _ = jsonwebtoken::crypto::aws_lc::DEFAULT_PROVIDER.install_default();
        let keys = match (&config.secret, &config.public_key, &config.jwks_url) {
            (Some(secret), None, None) if secret.expose().len() >= SHORTEST_SECRET => {
                let key = DecodingKey::from_secret(secret.expose().as_bytes())?;
                Keys::One(Key::new(key, &config)?.into())
            }
            (Some(_), None, None) => {
                let fix = format!("give it at least {SHORTEST_SECRET} random bytes");
                return Err(Error::internal(format!("`jwt.secret` could be guessed; {fix}")));
            }
            (None, Some(path), None) => Keys::One(Key::read(path, &config)?.into()),
            (None, None, Some(url)) => {
                Keys::Published(Jwks::fetch(url, Arc::clone(&config)).await?)
            }
            _ => {
                let keys = "`secret`, `public_key` and `jwks_url`";
                return Err(Error::internal(format!(
                    "`[jwt]` needs exactly one of {keys}; give a secret as LILY__JWT__SECRET"
                )));
            }
        };
        Ok(Self { config, keys, verified: VerifiedTokens::new() })
    }

    /// Returns the claims of a token that may sign a user in.
    ///
    /// # Errors
    /// 401 if the token's signature, algorithm, issuer, audience, times or type are wrong, it is bound to a key
    /// (`cnf`), or its claims do not fit `C`. With `jwks_url`: 503 if its key cannot be fetched, and 504 or 503 if the
    /// cancellation signal fires.
    ///
    /// # Cancel safety
    /// Cancel safe. A fetch of the keys that has begun goes on, and updates the cache.
    pub async fn verify<C: DeserializeOwned>(
        &self,
        token: &str,
        cancellation: &ExecutionCancellation,
    ) -> Result<C> {
        if let Some(known) = self.verified.find(token) {
            let has_its_key = match &self.keys {
                Keys::One(_) => true,
                Keys::Published(jwks) => Arc::ptr_eq(
                    &known.key,
                    &Self::published(jwks, known.key_id.as_deref(), cancellation).await?,
                ),
            };
            if has_its_key {
                return typed(&known.claims);
            }
        }
        let (decoded, key) = self.decode(token, &self.config.audience, cancellation).await?;
        if !purpose::may_sign_in(&decoded, &self.config) {
            return Err(invalid_token("The token is not an access token."));
        }
        let claims = Value::Object(decoded.claims);
        let user = typed(&claims)?;
        self.verified.keep(token, decoded.header.kid, key, claims);
        Ok(user)
    }

    /// The claims of a token with another purpose than signing in, such as a password reset. It is checked
    /// as by [`verify`](Self::verify), but must name `audience`, and may be of any type.
    ///
    /// # Errors
    /// As for `verify`, except that the token's type is not checked.
    ///
    /// # Cancel safety
    /// Cancel safe. A fetch of the keys that has begun goes on, and updates the cache.
    pub async fn verify_for<C: DeserializeOwned>(
        &self,
        audience: &str,
        token: &str,
        cancellation: &ExecutionCancellation,
    ) -> Result<C> {
        typed(&Value::Object(self.decode(token, audience, cancellation).await?.0.claims))
    }

    async fn decode(
        &self,
        token: &str,
        audience: &str,
        cancellation: &ExecutionCancellation,
    ) -> Result<(TokenData<Claims>, Arc<Key>)> {
        let key = match &self.keys {
            Keys::One(key) => Arc::clone(key),
            Keys::Published(jwks) => {
                let header =
                    jsonwebtoken::decode_header(token).map_err(|error| refusal(error.kind()))?;
                Self::published(jwks, header.kid.as_deref(), cancellation).await?
            }
        };
        let decoded = jsonwebtoken::decode(token, &key.key, &key.validation);
        let token = decoded.map_err(|error| refusal(error.kind()))?;
        if !purpose::is_for(audience, &token.claims, &self.config) {
            return Err(invalid_token("The token is not for this audience."));
        }
        if purpose::is_bound_to_a_key(&token.claims) {
            return Err(invalid_token("The token is bound to a key, so it is no bearer token."));
        }
        Ok((token, key))
    }

    async fn published(
        jwks: &Arc<Jwks>,
        id: Option<&str>,
        cancellation: &ExecutionCancellation,
    ) -> Result<Arc<Key>> {
        let key = Box::pin(cancellation.run(jwks.key(id))).await??;
        key.ok_or_else(|| refusal(&ErrorKind::InvalidSignature))
    }

    /// Signs `claims` with the `secret`. It adds the issuer and the audience unless `claims` has its own, and
    /// always sets `exp` to `lifetime` from now.
    ///
    /// A token whose `aud` names another audience cannot sign a user in. Check it with
    /// [`verify_for`](Self::verify_for).
    ///
    /// # Errors
    /// 500 if there is no `secret`, or `claims` does not serialize to a JSON object. Also if `aud` names another
    /// audience while `audience_claim` names the app's, since that token would sign a user in after all.
    pub fn issue(&self, claims: &impl Serialize, lifetime: Duration) -> Result<String> {
        let JwtConfig { issuer, audience, audience_claim, secret, algorithm, .. } = &*self.config;
        let secret =
            secret.as_ref().ok_or_else(|| Error::internal("issuing needs `jwt.secret`"))?;
        let Value::Object(mut claims) = serde_json::to_value(claims)? else {
            return Err(Error::internal("a token's claims must be a struct or a map"));
        };
        // If `audience_claim` is not `aud`, the caller's `aud` is also the default for that claim.
        let own_audience = claims.get("aud").filter(|own| !own.is_null()).cloned();
        let has_other_purpose =
            own_audience.as_ref().is_some_and(|own| !purpose::names(own, audience));
        if has_other_purpose && purpose::is_for(audience, &claims, &self.config) {
            return Err(Error::internal(format!(
                "a token with an `aud` of its own would sign in, since its `{audience_claim}` names \
                 `jwt.audience`; leave `{audience_claim}` out of its claims"
            )));
        }
        let audience = own_audience.unwrap_or_else(|| audience.as_str().into());
        for (name, default) in [("iss", issuer.as_str().into()), (audience_claim, audience)] {
            let claim = claims.entry(name).or_insert(Value::Null);
            if claim.is_null() {
                *claim = default;
            }
        }
        let expiry = jsonwebtoken::get_current_timestamp().saturating_add(lifetime.as_secs());
        claims.insert("exp".to_owned(), expiry.into());
        let key = EncodingKey::from_secret(secret.expose().as_bytes())?;
        Ok(jsonwebtoken::encode(
            &Header::new(algorithm.unwrap_or(Algorithm::HS256)),
            &claims,
            &key,
        )?)
    }
}

const MALFORMED: &str = "The token is malformed, or lacks a claim.";

fn typed<C: DeserializeOwned>(claims: &Value) -> Result<C> {
    C::deserialize(claims).map_err(|_| invalid_token(MALFORMED))
}

/// The library's own error stays out of the log, since it can quote the token's claims.
fn refusal(kind: &ErrorKind) -> Error {
    invalid_token(match kind {
        ErrorKind::ExpiredSignature => "The token has expired.",
        ErrorKind::ImmatureSignature => "The token is not valid yet.",
        ErrorKind::InvalidIssuer => "The token is from another issuer.",
        ErrorKind::MissingRequiredClaim(_) => "The token lacks `exp` or `iss`.",
        ErrorKind::Json(_) => MALFORMED,
        _ => "The token is not valid.",
    })
}

fn invalid_token(message: &'static str) -> Error {
    let challenge = HeaderValue::from_static("Bearer error=\"invalid_token\"");
    Error::unauthorized(message).with_header(WWW_AUTHENTICATE, challenge)
}

impl fmt::Debug for Tokens {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokens").field("issuer", &self.config.issuer).finish_non_exhaustive()
    }
}
