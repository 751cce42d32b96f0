//! The settings for checking and issuing JSON Web Tokens.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use jsonwebtoken::Algorithm;
use lily::{Secret, client};
use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// The `[jwt]` table. It has exactly one of `secret`, `public_key` and `jwks_url`.
#[lily::config("jwt", library)]
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Table")]
#[non_exhaustive]
pub struct JwtConfig {
    /// What a token's `iss` must be. If the table gives a list, this is its first item.
    pub issuer: String,
    /// Other spellings of `issuer` that are accepted: the rest of that list.
    pub issuer_aliases: Vec<String>,
    /// What a token's audience must name.
    pub audience: String,
    /// The claim that holds the audience. The default is `aud`.
    pub audience_claim: String,
    /// The token types that are accepted for sign-in besides access tokens, such as `id`.
    pub extra_types: Vec<String>,
    /// At least 32 bytes, shared with whoever signs.
    pub secret: Option<Secret>,
    /// A PEM file with an RSA, elliptic-curve or Ed25519 key.
    pub public_key: Option<PathBuf>,
    /// Where the issuer publishes its keys: HTTPS, or HTTP on loopback.
    pub jwks_url: Option<String>,
    /// The only algorithm to accept. By default every algorithm that suits the key is accepted.
    pub algorithm: Option<Algorithm>,
    /// How far the issuer's clock may be from this one, in whole seconds. The default is 5 s.
    pub leeway: Duration,
    /// The least time between two fetches of the keys. The default is 10 s.
    pub jwks_cooldown: Duration,
    /// After how long the keys are fetched again, so that a withdrawn one stops working. The default is
    /// 5 min.
    pub jwks_refresh: Duration,
    /// The age up to which the keys are trusted while they cannot be fetched again. The default is 24 h.
    pub jwks_max_age: Duration,
    /// A PEM file with the certificate authorities to trust for `jwks_url` in place of the system's.
    pub ca_file: Option<PathBuf>,
}

impl JwtConfig {
    /// The defaults, with no key yet.
    pub fn new(issuer: impl Into<String>, audience: impl Into<String>) -> Self {
        Self {
            issuer: issuer.into(),
            issuer_aliases: Vec::new(),
            audience: audience.into(),
            audience_claim: audience_claim(),
            extra_types: Vec::new(),
            secret: None,
            public_key: None,
            jwks_url: None,
            algorithm: None,
            leeway: leeway(),
            jwks_cooldown: jwks_cooldown(),
            jwks_refresh: jwks_refresh(),
            jwks_max_age: jwks_max_age(),
            ca_file: None,
        }
    }

    /// Sets `secret`.
    #[must_use]
    pub fn with_secret(self, secret: impl Into<Secret>) -> Self {
        Self { secret: Some(secret.into()), ..self }
    }
}

/// The table as it is written, where the one key `issuer` fills two fields of [`JwtConfig`].
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    #[serde(deserialize_with = "issuers")]
    issuer: (String, Vec<String>),
    audience: String,
    #[serde(default = "audience_claim")]
    audience_claim: String,
    #[serde(default)]
    extra_types: Vec<String>,
    secret: Option<Secret>,
    public_key: Option<PathBuf>,
    jwks_url: Option<String>,
    algorithm: Option<Algorithm>,
    #[serde(default = "leeway", deserialize_with = "client::duration")]
    leeway: Duration,
    #[serde(default = "jwks_cooldown", deserialize_with = "client::timeout")]
    jwks_cooldown: Duration,
    #[serde(default = "jwks_refresh", deserialize_with = "client::timeout")]
    jwks_refresh: Duration,
    #[serde(default = "jwks_max_age", deserialize_with = "client::timeout")]
    jwks_max_age: Duration,
    ca_file: Option<PathBuf>,
}

impl From<Table> for JwtConfig {
    fn from(table: Table) -> Self {
        let (issuer, issuer_aliases) = table.issuer;
        Self {
            issuer,
            issuer_aliases,
            audience: table.audience,
            audience_claim: match table.audience_claim.trim() {
                "" => audience_claim(),
                name => name.to_owned(),
            },
            extra_types: table.extra_types,
            secret: table.secret,
            public_key: table.public_key,
            jwks_url: table.jwks_url,
            algorithm: table.algorithm,
            leeway: table.leeway,
            jwks_cooldown: table.jwks_cooldown,
            jwks_refresh: table.jwks_refresh,
            jwks_max_age: table.jwks_max_age,
            ca_file: table.ca_file,
        }
    }
}

/// Reads a text or a list, as the first issuer and the rest.
fn issuers<'de, D: Deserializer<'de>>(deserializer: D) -> Result<(String, Vec<String>), D::Error> {
    struct TextOrList;

    impl<'de> Visitor<'de> for TextOrList {
        type Value = Vec<String>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an issuer, or a list of them")
        }

        /// An environment variable gives a list as JSON. Commas do not split the text, since an issuer may hold one.
        fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
            Ok(serde_json::from_str(text).unwrap_or_else(|_| vec![text.to_owned()]))
        }

        fn visit_u64<E: de::Error>(self, number: u64) -> Result<Self::Value, E> {
            Ok(vec![number.to_string()])
        }

        fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
            Vec::deserialize(de::value::SeqAccessDeserializer::new(list))
        }
    }

    let mut all = deserializer.deserialize_any(TextOrList)?.into_iter();
    let first = all.next().ok_or_else(|| de::Error::custom("expected at least one issuer"))?;
    Ok((first, all.collect()))
}

fn audience_claim() -> String {
    "aud".to_owned()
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

const fn jwks_max_age() -> Duration {
    Duration::from_secs(24 * 3600)
}
