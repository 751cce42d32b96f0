//! The keys and the tokens of the workloads that sign in.

use std::fs;
use std::sync::LazyLock;

use anyhow::Result;
use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256, PKCS_RSA_SHA256};
use workload::session::{self, Algorithm, EncodingKey};

use crate::client::Header;
use crate::fixtures;

static RSA: LazyLock<KeyPair> = LazyLock::new(|| KeyPair::generate_for(&PKCS_RSA_SHA256).unwrap());
static CURVE: LazyLock<KeyPair> =
    LazyLock::new(|| KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap());

pub fn write_public_keys() -> Result<()> {
    fs::write(fixtures::folder()?.join("rs256.pem"), RSA.public_key_pem())?;
    Ok(fs::write(fixtures::folder()?.join("es256.pem"), CURVE.public_key_pem())?)
}

/// The `Authorization` of `ada`, and then of one user after another.
pub fn users(algorithm: Algorithm) -> impl Iterator<Item = Header> {
    let key = match algorithm {
        Algorithm::RS256 => EncodingKey::from_rsa_pem(RSA.serialize_pem().as_bytes()),
        Algorithm::ES256 => EncodingKey::from_ec_pem(CURVE.serialize_pem().as_bytes()),
        _ => EncodingKey::from_secret(session::SECRET.as_bytes()),
    };
    let (key, others) = (key.unwrap(), (1..).map(|number| format!("user-{number}")));
    let header = move |user: String| {
        ("authorization", &*format!("Bearer {}", session::token(&user, algorithm, &key)).leak())
    };
    ["ada".to_owned()].into_iter().chain(others).map(header)
}
