//! Signing up and signing in.

use lily::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::passwords::Passwords;
use crate::sessions::{Sessions, SignedIn};
use crate::{Pool, Transaction};

#[validated]
#[derive(Deserialize, JsonSchema)]
struct Credentials {
    /// Letter case does not matter.
    #[garde(pattern("^[A-Za-z0-9._-]{1,64}$"))]
    name: String,
    #[garde(length(min = 8, max = 256))]
    password: String,
}

#[derive(Serialize, JsonSchema)]
struct Session {
    /// Send it as `Authorization: Bearer`. It lasts for a day.
    token: String,
}

#[derive(Debug, thiserror::Error, Problem)]
#[error("That name is taken.")]
#[problem(status = 409)]
struct NameTaken;

#[derive(Debug, thiserror::Error, Problem)]
#[error("The name or the password is wrong.")]
#[problem(status = 401)]
struct WrongCredentials;

#[controller]
struct Accounts {
    pool: Arc<Pool>,
    passwords: Arc<Passwords>,
}

#[controller]
#[skip_guard(SignedIn)]
#[guard(RateLimit::per_minute(30))]
#[body_limit("4KiB")]
impl Accounts {
    /// Adds a user, and signs them in.
    #[post("/users")]
    async fn sign_up(
        &self,
        Json(Credentials { name, password }): Json<Credentials>,
        transaction: Service<Transaction>,
        sessions: Service<Sessions>,
    ) -> Result<Result<Status<201, Json<Session>>, NameTaken>> {
        let (name, hash) = (name.to_lowercase(), self.passwords.hash(password).await?);
        let added = sqlx::query(
            "INSERT INTO users (name, password_hash) VALUES ($1, $2) ON CONFLICT DO NOTHING",
        )
        .bind(&name)
        .bind(hash)
        .execute(&*transaction)
        .await?;
        if added.rows_affected() == 0 {
            return Ok(Err(NameTaken));
        }
        // `Sessions` has the same transaction, so both rows are stored or neither.
        Ok(Ok(Status(Json(Session { token: sessions.open(&name).await? }))))
    }

    /// Signs in.
    #[post("/sessions")]
    async fn sign_in(
        &self,
        Json(Credentials { name, password }): Json<Credentials>,
        sessions: Service<Sessions>,
        cancellation: ExecutionCancellation,
    ) -> Result<Result<Json<Session>, WrongCredentials>> {
        let name = name.to_lowercase();
        let hash = sqlx::query_scalar("SELECT password_hash FROM users WHERE name = $1")
            .bind(&name)
            .fetch_optional(self.pool.executor(&cancellation))
            .await?;
        if !self.passwords.verify(password, hash).await? {
            return Ok(Err(WrongCredentials));
        }
        Ok(Ok(Json(Session { token: sessions.open(&name).await? })))
    }
}
