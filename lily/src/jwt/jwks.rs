//! The issuer's published keys, which it rotates.

use std::net::IpAddr;
use std::sync::{Arc, PoisonError, RwLock};

use http::Uri;
use serde::Deserialize;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::Instant;

use super::JwtConfig;
use super::key::Key;
use crate::outbound::{http::agent, limits};
use crate::{Error, Result};

const LARGEST_SET: u64 = 1 << 20;

pub(super) struct Jwks {
    config: Arc<JwtConfig>,
    url: Uri,
    agent: ureq::Agent,
    keys: RwLock<(Instant, Vec<Arc<Key>>)>,
    /// When the last fetch ended. It is held during one, so there is never a second.
    last_fetch: Arc<Mutex<Instant>>,
}

impl Jwks {
    pub(super) async fn fetch(url: &str, config: Arc<JwtConfig>) -> Result<Arc<Self>> {
        let url: Uri =
            url.trim().parse().map_err(|_| Error::internal("`jwt.jwks_url` is not a URL"))?;
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
        let is_loopback =
            host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        if url.scheme_str() != Some("https") && !is_loopback {
            return Err(Error::internal(
                "`jwt.jwks_url` must be HTTPS, or anyone on the way could sign in",
            ));
        }
        let agent = agent(config.ca_file.as_deref(), limits::connect_timeout())?;
        let jwks = Arc::new(Self {
            agent: agent.https_only(!is_loopback).build().into(),
            config,
            url,
            keys: RwLock::new((Instant::now(), Vec::new())),
            last_fetch: Arc::new(Mutex::new(Instant::now())),
        });
        jwks.refresh(Arc::clone(&jwks.last_fetch).lock_owned().await).await??;
        Ok(jwks)
    }

    /// The key with this id, or the only key for a token with none. An unknown id may mean a rotation.
    pub(super) async fn key(self: &Arc<Self>, id: Option<&str>) -> Option<Arc<Key>> {
        let (fetched, key) = self.known(id);
        if key.is_some() {
            if fetched.elapsed() > self.config.jwks_refresh
                && let Ok(last_fetch) = Arc::clone(&self.last_fetch).try_lock_owned()
            {
                self.refresh_if_cool(last_fetch);
            }
            return key;
        }
        if let Some(fetch) = self.refresh_if_cool(Arc::clone(&self.last_fetch).lock_owned().await) {
            let _ = fetch.await;
        }
        self.known(id).1
    }

    /// Waits for the fetch that is running.
    pub(super) async fn idle(&self) {
        drop(self.last_fetch.lock().await);
    }

    fn known(&self, id: Option<&str>) -> (Instant, Option<Arc<Key>>) {
        let (fetched, keys) = &*self.keys.read().unwrap_or_else(PoisonError::into_inner);
        let is_it =
            |key: &&Arc<Key>| if id.is_some() { key.id.as_deref() == id } else { keys.len() == 1 };
        (*fetched, keys.iter().find(is_it).cloned())
    }

    fn refresh_if_cool(
        self: &Arc<Self>,
        last: OwnedMutexGuard<Instant>,
    ) -> Option<JoinHandle<Result<()>>> {
        (last.elapsed() >= self.config.jwks_cooldown).then(|| self.refresh(last))
    }

    /// The fetch has a thread of its own, so it goes on if the request that began it is cancelled.
    fn refresh(
        self: &Arc<Self>,
        mut last_fetch: OwnedMutexGuard<Instant>,
    ) -> JoinHandle<Result<()>> {
        let jwks = Arc::clone(self);
        spawn_blocking(move || {
            let keys = jwks.download();
            *last_fetch = Instant::now();
            let keys = keys.map_err(|cause| {
                let host = jwks.url.host().unwrap_or_default();
                let error = format!("cannot fetch the signing keys from {host}: {cause}");
                tracing::warn!(error, "the known keys stay in use");
                Error::internal(error)
            })?;
            *jwks.keys.write().unwrap_or_else(PoisonError::into_inner) = (*last_fetch, keys);
            Ok(())
        })
    }

    fn download(&self) -> Result<Vec<Arc<Key>>> {
        /// Each key is parsed by itself, so that one of an unknown kind spoils no other.
        #[derive(Deserialize)]
        struct Set {
            keys: Vec<serde_json::Value>,
        }
        let mut body = self.agent.get(&self.url).call()?.into_body();
        let text = body.with_config().limit(LARGEST_SET).read_to_string()?;
        let set: Set = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
        let usable = |jwk| Key::published(&serde_json::from_value(jwk).ok()?, &self.config);
        Ok(set.keys.into_iter().filter_map(usable).map(Arc::new).collect())
    }
}
