//! JSON Web Tokens.

use std::fs;
use std::sync::LazyLock;

pub use jsonwebtoken::{Algorithm, EncodingKey};
use jsonwebtoken::{DecodingKey, Header, Validation};
use serde::{Deserialize, Serialize};

use crate::launch::{App, Options};

pub const SECRET: &str = "a secret that serves only the benchmark";
pub const ISSUER: &str = "shop";
pub const AUDIENCE: &str = "api";

#[derive(Clone, Deserialize, Serialize)]
pub struct Claims {
    pub sub: String,
    roles: Vec<String>,
}

pub fn token(user: &str, algorithm: Algorithm, key: &EncodingKey) -> String {
    let claims = serde_json::json!({ "sub": user, "roles": ["clerk"], "iss": ISSUER, "aud": AUDIENCE, "exp": u32::MAX });
    jsonwebtoken::encode(&Header::new(algorithm), &claims, key).unwrap()
}

/// For the peers: the checks that Lily's guard makes.
pub fn verify(authorization: &[u8]) -> Option<Claims> {
    static CHECKS: LazyLock<(DecodingKey, Validation)> = LazyLock::new(|| {
        let options = Options::from_command_line();
        let (algorithm, key) =
            match (options.app, options.public_key().map(|file| fs::read(file).unwrap())) {
                (_, None) => (Algorithm::HS256, DecodingKey::from_secret(SECRET.as_bytes())),
                (App::Es256, Some(pem)) => (Algorithm::ES256, DecodingKey::from_ec_pem(&pem)),
                (_, Some(pem)) => (Algorithm::RS256, DecodingKey::from_rsa_pem(&pem)),
            };
        let mut validation = Validation::new(algorithm);
        validation.set_issuer(&[ISSUER]);
        validation.set_audience(&[AUDIENCE]);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.validate_nbf = true;
        (key.unwrap(), validation)
    });
    let token = authorization.strip_prefix(b"Bearer ")?;
    Some(jsonwebtoken::decode(token, &CHECKS.0, &CHECKS.1).ok()?.claims)
}
