use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use http::header::WWW_AUTHENTICATE;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::JwtConfig;
use super::jwks::Jwks;
use super::key::Key;
use crate::{Error, ExecutionCancellation, Result};

const SHORTEST_SECRET: usize = 32;

/// Checks tokens as `[jwt]` says, and with a `secret` issues them. It starts when something injects it.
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
}

enum Keys {
    One(Box<Key>),
    Published(Arc<Jwks>),
}

#[crate::service(on_demand, crate = crate)]
impl Tokens {
    /// Reads or fetches the keys. Lily calls this; call it yourself only for a second issuer.
    pub async fn new(config: Arc<JwtConfig>) -> Result<Self> {
        // The library would panic if another crate turned its second provider on.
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
        Ok(Self { config, keys })
    }

    /// The token's claims, if its signature, algorithm, issuer, audience and times are right. Otherwise 401.
    pub async fn verify<C: DeserializeOwned>(
        &self,
        token: &str,
        cancellation: &ExecutionCancellation,
    ) -> Result<C> {
        let decode = |key: &Key| {
            let decoded = jsonwebtoken::decode(token, &key.key, &key.validation);
            decoded.map(|token| token.claims).map_err(|error| refusal(error.kind()))
        };
        match &self.keys {
            Keys::One(key) => decode(key),
            Keys::Published(jwks) => {
                let header =
                    jsonwebtoken::decode_header(token).map_err(|error| refusal(error.kind()))?;
                let key = Box::pin(cancellation.run(jwks.key(header.kid.as_deref()))).await?;
                decode(&*key.ok_or_else(|| refusal(&ErrorKind::InvalidSignature))?)
            }
        }
    }

    /// Signs `claims` with the `secret`, adding `iss`, `aud`, and an `exp` that is `lifetime` away.
    pub fn issue(&self, claims: &impl Serialize, lifetime: Duration) -> Result<String> {
        let JwtConfig { issuer, audience, secret, algorithm, .. } = &*self.config;
        let secret =
            secret.as_ref().ok_or_else(|| Error::internal("issuing needs `jwt.secret`"))?;
        let serde_json::Value::Object(mut claims) = serde_json::to_value(claims)? else {
            return Err(Error::internal("a token's claims must be a struct or a map"));
        };
        let expiry = jsonwebtoken::get_current_timestamp().saturating_add(lifetime.as_secs());
        claims.insert("iss".to_owned(), issuer.as_str().into());
        claims.insert("aud".to_owned(), audience.as_str().into());
        claims.insert("exp".to_owned(), expiry.into());
        let key = EncodingKey::from_secret(secret.expose().as_bytes())?;
        Ok(jsonwebtoken::encode(
            &Header::new(algorithm.unwrap_or(Algorithm::HS256)),
            &claims,
            &key,
        )?)
    }
}

/// The library's own error stays out of the log, since it can quote the token's claims.
fn refusal(kind: &ErrorKind) -> Error {
    let message = match kind {
        ErrorKind::ExpiredSignature => "The token has expired.",
        ErrorKind::ImmatureSignature => "The token is not valid yet.",
        ErrorKind::InvalidAudience => "The token is for another audience.",
        ErrorKind::InvalidIssuer => "The token is from another issuer.",
        ErrorKind::MissingRequiredClaim(_) => "The token lacks `exp`, `iss` or `aud`.",
        ErrorKind::Json(_) => "The token is malformed, or lacks a claim.",
        _ => "The token is not valid.",
    };
    let challenge = HeaderValue::from_static("Bearer error=\"invalid_token\"");
    Error::unauthorized(message).with_header(WWW_AUTHENTICATE, challenge)
}

impl fmt::Debug for Tokens {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokens").field("issuer", &self.config.issuer).finish_non_exhaustive()
    }
}
