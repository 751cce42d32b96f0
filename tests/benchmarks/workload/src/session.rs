//! JSON Web Tokens.

use std::sync::LazyLock;

use jsonwebtoken::{DecodingKey, EncodingKey, Header, Validation};
use serde::{Deserialize, Serialize};

pub const SECRET: &str = "a secret that serves only the benchmark";
pub const ISSUER: &str = "shop";
pub const AUDIENCE: &str = "api";

#[derive(Clone, Deserialize, Serialize)]
pub struct Claims {
    pub sub: String,
    roles: Vec<String>,
}

pub fn token() -> String {
    let claims = serde_json::json!({ "sub": "ada", "roles": ["clerk"], "iss": ISSUER, "aud": AUDIENCE, "exp": u32::MAX });
    jsonwebtoken::encode(
        &Header::default(),
        &claims,
        &EncodingKey::from_secret(SECRET.as_bytes()).unwrap(),
    )
    .unwrap()
}

/// For the peers: the checks that Lily's guard makes.
pub fn verify(authorization: &[u8]) -> Option<Claims> {
    static CHECKS: LazyLock<(DecodingKey, Validation)> = LazyLock::new(|| {
        let mut validation = Validation::default();
        validation.set_issuer(&[ISSUER]);
        validation.set_audience(&[AUDIENCE]);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.validate_nbf = true;
        (DecodingKey::from_secret(SECRET.as_bytes()).unwrap(), validation)
    });
    let token = authorization.strip_prefix(b"Bearer ")?;
    Some(jsonwebtoken::decode(token, &CHECKS.0, &CHECKS.1).ok()?.claims)
}
