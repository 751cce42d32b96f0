//! Users, and how they sign in.

mod accounts;
mod sessions;

use argon2::{Argon2, PasswordHasher};
use lily::jwt::Jwt;
use lily::prelude::*;
use serde::{Deserialize, Serialize};

pub use self::accounts::Accounts;

/// The guard that turns a token into a `Local<User>`.
pub type SignedIn = Jwt<User>;

/// A user, and the claims of their token.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct User {
    /// Unique over all tenants.
    #[serde(rename = "sub")]
    pub name: String,
    /// The only tenant whose data the user reaches.
    pub tenant: String,
    /// A `clerk` may cancel orders.
    pub roles: Vec<String>,
}

impl Principal for User {
    fn id(&self) -> &str {
        &self.name
    }

    fn has_role(&self, role: &str) -> bool {
        self.roles.iter().any(|held| held == role)
    }
}

/// What is stored of a password. It blocks for a while, by design.
pub fn hash(password: &str) -> Result<String> {
    Ok(Argon2::default().hash_password(password.as_bytes())?.to_string())
}
