//! A key for verifying signatures, from a secret, a PEM file or a published key set.

use std::path::Path;

use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, Validation};
use lily::{Error, Result, client};

use super::JwtConfig;

/// A key, with the checks for its tokens. The key decides which algorithms are allowed, never the token's header.
pub(super) struct Key {
    pub(super) id: Option<String>,
    pub(super) key: DecodingKey,
    pub(super) validation: Validation,
}

impl Key {
    pub(super) fn new(key: DecodingKey, config: &JwtConfig) -> Result<Self> {
        let mut validation = Validation::new_for_family(key.family());
        validation.algorithms.retain(|known| config.algorithm.is_none_or(|only| only == *known));
        if validation.algorithms.is_empty() {
            return Err(Error::internal("`jwt.algorithm` does not suit the key"));
        }
        let issuers: Vec<_> = config.issuer_aliases.iter().chain([&config.issuer]).collect();
        validation.set_issuer(&issuers);
        validation.set_required_spec_claims(&["exp", "iss"]);
        // `Tokens` checks the audience, which may differ by call and be in another claim.
        validation.validate_aud = false;
        (validation.leeway, validation.validate_nbf) = (config.leeway.as_secs(), true);
        Ok(Self { id: None, key, validation })
    }

    pub(super) fn read(path: &Path, config: &JwtConfig) -> Result<Self> {
        let pem = client::read_pem(path)?;
        let parsers =
            [DecodingKey::from_rsa_pem, DecodingKey::from_ec_pem, DecodingKey::from_ed_pem];
        let key = parsers.iter().find_map(|parse| parse(pem.as_bytes()).ok());
        let missing =
            || Error::internal(format!("{} holds no public key in PEM form", path.display()));
        Self::new(key.filter(|_| !pem.contains("PRIVATE KEY")).ok_or_else(missing)?, config)
    }

    /// `None` for a key that is not for checking signatures, or not for this app's algorithm.
    pub(super) fn published(jwk: &Jwk, config: &JwtConfig) -> Option<Self> {
        let is_for_signing =
            matches!(jwk.common.public_key_use, None | Some(PublicKeyUse::Signature));
        // Skip symmetric keys: anyone who can fetch the set could sign with them.
        let key =
            DecodingKey::from_jwk(jwk).ok().filter(|key| key.family() != AlgorithmFamily::Hmac)?;
        let mut key = Self::new(key, config).ok().filter(|_| is_for_signing)?;
        if let Some(stated) = jwk.common.key_algorithm {
            let stated: Algorithm = stated.to_string().parse().ok()?;
            key.validation.algorithms.retain(|algorithm| *algorithm == stated);
        }
        key.id.clone_from(&jwk.common.key_id);
        Some(key).filter(|key| !key.validation.algorithms.is_empty())
    }
}
