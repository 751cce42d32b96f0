use std::path::PathBuf;
use std::time::Duration;

use jsonwebtoken::Algorithm;
use serde::Deserialize;

use crate::Secret;
use crate::outbound::limits;

/// The `[jwt]` table. It has exactly one of `secret`, `public_key` and `jwks_url`.
#[crate::config("jwt", crate = crate)]
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct JwtConfig {
    /// What a token's `iss` must be.
    pub issuer: String,
    /// What a token's `aud` must name.
    pub audience: String,
    /// At least 32 bytes, shared with whoever signs.
    pub secret: Option<Secret>,
    /// A PEM file with an RSA, elliptic-curve or Ed25519 key.
    pub public_key: Option<PathBuf>,
    /// Where the issuer publishes its keys: HTTPS, or HTTP on loopback.
    pub jwks_url: Option<String>,
    /// The only algorithm to accept. By default it is each that suits the key.
    pub algorithm: Option<Algorithm>,
    /// How far the issuer's clock may be from this one. The default is 5 s.
    #[serde(default = "leeway", deserialize_with = "limits::duration")]
    pub leeway: Duration,
    /// The least time between two fetches of the keys. The default is 10 s.
    #[serde(default = "jwks_cooldown", deserialize_with = "limits::timeout")]
    pub jwks_cooldown: Duration,
    /// After how long the keys are fetched again, so that a withdrawn one stops working. The default is
    /// 5 min.
    #[serde(default = "jwks_refresh", deserialize_with = "limits::timeout")]
    pub jwks_refresh: Duration,
    /// The authorities to trust for `jwks_url` in place of the system's, as PEM.
    pub ca_file: Option<PathBuf>,
}

impl JwtConfig {
    /// The defaults, with no key yet.
    pub fn new(issuer: impl Into<String>, audience: impl Into<String>) -> Self {
        Self {
            issuer: issuer.into(),
            audience: audience.into(),
            secret: None,
            public_key: None,
            jwks_url: None,
            algorithm: None,
            leeway: leeway(),
            jwks_cooldown: jwks_cooldown(),
            jwks_refresh: jwks_refresh(),
            ca_file: None,
        }
    }

    /// Sets `secret`.
    #[must_use]
    pub fn with_secret(self, secret: impl Into<Secret>) -> Self {
        Self { secret: Some(secret.into()), ..self }
    }
}

const fn leeway() -> Duration {
    Duration::from_secs(5)
}

const fn jwks_cooldown() -> Duration {
    Duration::from_secs(10)
}

const fn jwks_refresh() -> Duration {
    Duration::from_secs(300)
}
