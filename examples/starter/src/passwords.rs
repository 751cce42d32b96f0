//! Hashes passwords with Argon2, on threads that may block.

use argon2::{Argon2, PasswordHasher, PasswordVerifier};
use lily::prelude::*;
use lily::tokio::sync::Semaphore;
use lily::tokio::task::spawn_blocking;

#[service]
pub struct Passwords {
    /// Each hash takes 19 MiB, so only a few run at once.
    #[init(Arc::new(Semaphore::new(4)))]
    turns: Arc<Semaphore>,
}

impl Passwords {
    pub async fn hash(&self, password: String) -> Result<String> {
        self.in_turn(move |argon2| Ok(argon2.hash_password(password.as_bytes())?.to_string()))
            .await?
    }

    /// With no `hash` this takes just as long, so that the time does not tell which names exist.
    pub async fn verify(&self, password: String, hash: Option<String>) -> Result<bool> {
        let Some(hash) = hash else { return self.hash(password).await.map(|_| false) };
        self.in_turn(move |argon2| {
            argon2.verify_password(password.as_bytes(), hash.as_str()).is_ok()
        })
        .await
    }

    async fn in_turn<T: Send + 'static>(
        &self,
        work: impl FnOnce(Argon2<'_>) -> T + Send + 'static,
    ) -> Result<T> {
        let turn = Arc::clone(&self.turns).acquire_owned().await?;
        let run = move || {
            let _turn = turn;
            work(Argon2::default())
        };
        Ok(spawn_blocking(run).await?)
    }
}
