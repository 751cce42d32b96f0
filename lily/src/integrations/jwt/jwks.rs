//! Fetches and caches the issuer's JSON Web Key Set (JWKS), and follows its key rotations.
//!
//! A refresh holds `last_fetch` from start to end, so at most one runs, and locking it waits for that refresh. `failed`
//! may be locked under `last_fetch`, but only briefly.

use std::sync::Arc;
use std::thread;
use std::time::Instant;

use arc_swap::ArcSwap;
use http::Uri;
use http::header::RETRY_AFTER;
use lily::{Error, Result, client};
use serde::Deserialize;
use tokio::sync::{Mutex, OwnedMutexGuard, oneshot};

use super::JwtConfig;
use super::key::Key;
use crate::integrations::blocking_http::{agent, is_loopback};
use crate::support::address::split_authority;
use crate::support::sync::lock;

const LARGEST_SET: u64 = 1 << 20;

pub(super) struct Jwks {
    config: Arc<JwtConfig>,
    url: Uri,
    agent: ureq::Agent,
    keys: ArcSwap<(Instant, Vec<Arc<Key>>)>,
    /// When the last fetch ended.
    last_fetch: Arc<Mutex<Instant>>,
    /// When the issuer last failed to answer, unless it has answered since.
    failed: std::sync::Mutex<Option<Instant>>,
}

impl Jwks {
    pub(super) async fn fetch(url: &str, config: Arc<JwtConfig>) -> Result<Arc<Self>> {
        let url: Uri =
            url.trim().parse().map_err(|_| Error::internal("`jwt.jwks_url` is not a URL"))?;
        // `Uri` treats a port that is out of range as absent, so the request would go to the default port.
        let address = url.authority().and_then(|authority| authority.as_str().rsplit('@').next());
        if address.and_then(|address| split_authority(address.as_bytes())).is_none() {
            return Err(Error::internal(
                "`jwt.jwks_url` needs a host, and any port must be at most 65535",
            ));
        }
        let is_loopback = is_loopback(&url);
        if url.scheme_str() != Some("https") && !is_loopback {
            return Err(Error::internal(
                "`jwt.jwks_url` must be HTTPS, or anyone on the way could sign in",
            ));
        }
        let agent = agent(&url, config.ca_file.as_deref(), client::connect_timeout())?;
        let jwks = Arc::new(Self {
            agent: agent.https_only(!is_loopback).build().into(),
            config,
            url,
            keys: ArcSwap::from_pointee((Instant::now(), Vec::new())),
            last_fetch: Arc::new(Mutex::new(Instant::now())),
            failed: None.into(),
        });
        let (fetching, (fetched, result)) = (Arc::clone(&jwks), oneshot::channel());
        thread::Builder::new().spawn(move || fetched.send(fetching.update()))?;
        result.await?.map(|()| jwks)
    }

    /// The key with this id, or the only key for a token with none. An unknown id may mean a rotation.
    ///
    /// Fails with 503 if the key is unknown or older than `jwks_max_age`, and the issuer cannot be reached.
    pub(super) async fn key(self: &Arc<Self>, id: Option<&str>) -> Result<Option<Arc<Key>>> {
        let JwtConfig { jwks_refresh: fresh_for, jwks_max_age, jwks_cooldown, .. } = *self.config;
        let (fetched, key) = self.known(id);
        let age = fetched.elapsed();
        let is_failing = || lock(&self.failed).is_some_and(|failed| failed.elapsed() < fresh_for);
        // Use the cached key, and refresh in the background if due. After twice `jwks_refresh`, wait for a fetch
        // instead, unless one has failed recently.
        if key.is_some() && age < jwks_max_age && (age < 2 * fresh_for || is_failing()) {
            if age > fresh_for
                && let Ok(last_fetch) = Arc::clone(&self.last_fetch).try_lock_owned()
            {
                self.refresh(last_fetch);
            }
            return Ok(key);
        }
        self.refresh(Arc::clone(&self.last_fetch).lock_owned().await);
        // Wait for the refresh, which releases the lock when it ends.
        drop(self.last_fetch.lock().await);
        let (fetched, key) = self.known(id);
        let may_be_new = key.is_none() && id.is_some();
        if (may_be_new || fetched.elapsed() >= jwks_max_age) && lock(&self.failed).is_some() {
            let refusal = Error::unavailable("The token cannot be checked now. Try again shortly.");
            return Err(refusal.with_header(RETRY_AFTER, jwks_cooldown.as_secs().max(1).into()));
        }
        Ok(key)
    }

    fn known(&self, id: Option<&str>) -> (Instant, Option<Arc<Key>>) {
        let (fetched, keys) = &**self.keys.load();
        let is_it =
            |key: &&Arc<Key>| if id.is_some() { key.id.as_deref() == id } else { keys.len() == 1 };
        (*fetched, keys.iter().find(is_it).cloned())
    }

    /// Starts a fetch, unless the last one ended within `jwks_cooldown`. The fetch runs on its own thread, so neither a
    /// cancelled request nor shutdown has to wait for it.
    fn refresh(self: &Arc<Self>, mut last_fetch: OwnedMutexGuard<Instant>) {
        if last_fetch.elapsed() < self.config.jwks_cooldown {
            return;
        }
        let jwks = Arc::clone(self);
        let _ = thread::Builder::new().name("lily-jwks".to_owned()).spawn(move || {
            let failure = jwks.update().err();
            *last_fetch = Instant::now();
            drop(last_fetch);
            failure.inspect(|error| {
                tracing::warn!(error = error.to_string(), "a refresh of the keys failed")
            });
        });
    }

    /// Replaces the cached keys. A failed download keeps the old ones, but a set with no usable key removes them all.
    fn update(&self) -> Result<()> {
        let host = self.url.host().unwrap_or_default();
        let keys = self.download().map_err(|cause| {
            *lock(&self.failed) = Some(Instant::now());
            Error::internal(format!("cannot fetch the signing keys from {host}: {cause}"))
        })?;
        let is_empty = keys.is_empty();
        self.keys.store(Arc::new((Instant::now(), keys)));
        *lock(&self.failed) = None;
        if is_empty {
            Err(Error::internal(format!("{host} publishes no signing key that suits `[jwt]`")))
        } else {
            Ok(())
        }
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
