use std::time::Duration;

use argon2::{Argon2, PasswordVerifier};
use lily::jwt::Tokens;
use lily::prelude::*;
use lily::tokio::sync::Semaphore;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Accounts, SignedIn, hash};

const LIFETIME: Duration = Duration::from_secs(3600);

#[validated]
#[derive(Deserialize, JsonSchema)]
struct Credentials {
    #[garde(pattern("^[^\\x00]{1,64}$"))]
    name: String,
    password: String,
}

#[derive(Serialize, JsonSchema)]
struct Session {
    /// Send it as `Authorization: Bearer`. It lasts for an hour.
    token: String,
}

/// The name or the password is wrong.
#[derive(Debug, thiserror::Error, Problem)]
#[error("The name or the password is wrong.")]
#[problem(status = 401)]
struct WrongCredentials;

#[controller]
struct Sessions {
    accounts: Arc<dyn Accounts>,
    tokens: Arc<Tokens>,
    /// Each hash takes 19 MiB.
    #[init(Arc::new(Semaphore::new(4)))]
    hashers: Arc<Semaphore>,
}

#[controller("/sessions")]
impl Sessions {
    /// Signs in.
    #[post("/")]
    #[skip_guard(SignedIn)]
    #[guard(RateLimit::per_minute(30))]
    #[body_limit("4KiB")]
    async fn sign_in(
        &self,
        Json(Credentials { name, password }): Json<Credentials>,
        tasks: Tasks,
        cancellation: ExecutionCancellation,
    ) -> Result<Result<Json<Session>, WrongCredentials>> {
        let account = self.accounts.find(&name, &cancellation).await?;
        let turn = cancellation.run(Arc::clone(&self.hashers).acquire_owned()).await??;
        let verify = move || {
            let _turn = turn;
            let Some((user, stored)) = account else {
                // An unknown name takes as long as a wrong password.
                let _ = hash(&password);
                return None;
            };
            Argon2::default()
                .verify_password(password.as_bytes(), stored.as_str())
                .ok()
                .map(|()| user)
        };
        Ok(match tasks.spawn_blocking(verify).await? {
            Some(user) => Ok(Json(Session { token: self.tokens.issue(&user, LIFETIME)? })),
            None => Err(WrongCredentials),
        })
    }
}
