//! Who may call the `api` app.

use std::collections::HashMap;
use std::sync::Arc;

/// Cheap to clone, since some frameworks clone what a guard hands to a handler.
#[derive(Clone)]
pub struct User {
    pub name: Arc<str>,
}

pub struct TokenTable {
    users: HashMap<&'static [u8], User>,
}

impl TokenTable {
    /// Finds the user behind the value of an `Authorization` header.
    pub fn user(&self, authorization: &[u8]) -> Option<User> {
        let token = authorization.strip_prefix(b"Bearer ")?;
        self.users.get(token).cloned()
    }
}

impl Default for TokenTable {
    fn default() -> Self {
        let users = [("token-of-ada", "Ada"), ("token-of-grace", "Grace")]
            .map(|(token, name)| (token.as_bytes(), User { name: name.into() }));
        Self { users: users.into() }
    }
}
