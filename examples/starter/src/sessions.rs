//! Tokens, and the guard that turns one into a user. Only a token's hash is stored, so a copy of the database signs no
//! one in.

use std::time::{Duration, SystemTime};

use lily::http::header::{AUTHORIZATION, HeaderValue, WWW_AUTHENTICATE};
use lily::openapi::Operation;
use lily::prelude::*;
use sha2::{Digest, Sha256};

use crate::{Pool, Transaction};

const LIFETIME: Duration = Duration::from_hours(24);

/// Who has signed in. An action takes it as `Local<User>`.
pub struct User {
    pub name: String,
}

impl Principal for User {
    fn id(&self) -> &str {
        &self.name
    }
}

#[service(scoped)]
pub struct Sessions {
    transaction: Arc<Transaction>,
}

impl Sessions {
    /// Gives a new token for the user `name`, and forgets all that have expired.
    pub async fn open(&self, name: &str) -> Result<String> {
        let mut bytes = [0; 32];
        getrandom::fill(&mut bytes)?;
        let (token, now) = (hex::encode(bytes), SystemTime::now());
        sqlx::query("DELETE FROM sessions WHERE expires_at <= $1")
            .bind(seconds(now)?)
            .execute(&*self.transaction)
            .await?;
        sqlx::query("INSERT INTO sessions (token_hash, owner, expires_at) VALUES ($1, $2, $3)")
            .bind(hash(&token))
            .bind(name)
            .bind(seconds(now + LIFETIME)?)
            .execute(&*self.transaction)
            .await?;
        Ok(token)
    }
}

#[guard(sets = User)]
pub struct SignedIn {
    pool: Arc<Pool>,
}

impl Guard for SignedIn {
    async fn can_activate(
        &self,
        request: &mut Request,
        cancellation: ExecutionCancellation,
    ) -> Result<()> {
        let token = bearer_token(request).ok_or_else(refusal)?;
        let name = sqlx::query_scalar(
            "SELECT owner FROM sessions WHERE token_hash = $1 AND expires_at > $2",
        )
        .bind(hash(token))
        .bind(seconds(SystemTime::now())?)
        .fetch_optional(self.pool.executor(&cancellation))
        .await?;
        request.sign_in(User { name: name.ok_or_else(refusal)? });
        Ok(())
    }

    fn describe(operation: &mut Operation<'_>) {
        let scheme = serde_json::json!({ "type": "http", "scheme": "bearer" });
        operation
            .security("bearer", scheme)
            .problem(401, "The token is missing, unknown or expired.");
    }
}

fn bearer_token(request: &Request) -> Option<&str> {
    let (scheme, token) = request.headers().get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

fn refusal() -> Error {
    Error::unauthorized("Sign in, and send the token as `Authorization: Bearer`.")
        .with_header(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))
}

fn hash(token: &str) -> String {
    hex::encode(Sha256::digest(token))
}

fn seconds(time: SystemTime) -> Result<i64> {
    Ok(time.duration_since(SystemTime::UNIX_EPOCH)?.as_secs().try_into()?)
}
