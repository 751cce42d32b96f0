use std::collections::HashMap;

use lily::http::HeaderValue;
use lily::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use lily::prelude::*;
use serde::Deserialize;

/// The `[auth]` table of `lily.toml`.
#[config("auth")]
#[derive(Deserialize)]
#[serde(default)]
struct AuthConfig {
    /// Each bearer token, with the name of its user.
    tokens: HashMap<String, String>,
}

impl Default for AuthConfig {
    fn default() -> Self {
        Self { tokens: [("demo".to_owned(), "demo".to_owned())].into() }
    }
}

pub(crate) struct User {
    pub(crate) name: String,
}

#[guard(sets = User)]
pub(crate) struct SignedIn {
    config: Arc<AuthConfig>,
}

impl Guard for SignedIn {
    async fn can_activate(&self, request: &mut Request, _: ExecutionCancellation) -> Result<()> {
        let header = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        let token = header.and_then(|header| header.strip_prefix("Bearer "));
        let Some(name) = token.and_then(|token| self.config.tokens.get(token)) else {
            let refusal = Error::unauthorized("Send a bearer token.");
            return Err(refusal.with_header(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")));
        };
        request.local_mut().insert(User { name: name.clone() });
        Ok(())
    }
}
