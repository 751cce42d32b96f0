//! A rate limit for each caller, by the generic cell rate algorithm (GCRA). Each request adds a fixed duration, its
//! cost, to the caller's debt, which shrinks as time passes. A request that would raise the debt above the period is
//! refused.

#[cfg(feature = "redis")]
mod shared;

use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Mutex, Once};
use std::time::Duration;
use std::{array, fmt};

use hashlink::LruCache;
use http::StatusCode;
use http::header::RETRY_AFTER;
use lily::openapi::Operation;
use lily::{Error, ExecutionCancellation, Guard, Request, Result};
#[cfg(feature = "redis")]
pub use shared::SharedRateLimit;
use tokio::time::Instant;

use crate::support::FOREVER;
use crate::support::sync::lock;

const SHARDS: usize = 32;
const MOST_CALLERS: usize = 100_000;
const FORWARDING_HEADERS: [&str; 3] = ["x-forwarded-for", "forwarded", "x-real-ip"];

/// A guard that gives 429, with `Retry-After`, to a caller who asks too often. Needs the `rate-limit`
/// feature.
///
/// The whole allowance may be used at once, and refills evenly over the period. Each `RateLimit` value has its own
/// counters. It remembers 100,000 callers, and evicts the least recently seen.
///
/// ```
/// use lily::prelude::*;
///
/// #[controller]
/// struct Sessions;
///
/// #[controller("/sessions")]
/// impl Sessions {
///     #[post("/")]
///     #[guard(RateLimit::per_minute(10))]
///     async fn sign_in(&self) {}
/// }
/// ```
#[must_use]
pub struct RateLimit {
    period: Duration,
    cost: Duration,
    is_by_user: bool,
    proxy_warning: Once,
    hasher: RandomState,
    /// When each caller's debt reaches zero. The key is a hash of the caller, so that a long id takes no more memory. A
    /// request locks only the one shard that the hash selects.
    paid_at: Box<[Mutex<LruCache<u64, Instant>>; SHARDS]>,
}

#[derive(Hash)]
enum Caller<'a> {
    Address(IpAddr),
    User(&'a str),
}

impl RateLimit {
    /// Allows each address `requests` in `period`. An IPv6 address counts by its /64 network.
    ///
    /// # Panics
    /// If `requests` or `period` is zero.
    pub fn new(requests: u32, period: Duration) -> Self {
        assert!(
            requests > 0 && !period.is_zero(),
            "a rate limit needs a count and a period above zero"
        );
        let cost = (period.min(FOREVER) / requests).max(Duration::from_nanos(1));
        Self {
            period: cost * requests,
            cost,
            is_by_user: false,
            proxy_warning: Once::new(),
            hasher: RandomState::new(),
            paid_at: Box::new(array::from_fn(|_| Mutex::new(LruCache::new(MOST_CALLERS / SHARDS)))),
        }
    }

    /// [`new`](Self::new) with a period of one second.
    ///
    /// # Panics
    /// If `requests` is zero.
    pub fn per_second(requests: u32) -> Self {
        Self::new(requests, Duration::from_secs(1))
    }

    /// [`new`](Self::new) with a period of one minute.
    ///
    /// # Panics
    /// If `requests` is zero.
    pub fn per_minute(requests: u32) -> Self {
        Self::new(requests, Duration::from_secs(60))
    }

    /// Counts by [`Principal`](lily::Principal), and by address only where no one is signed in. Put it
    /// after the guard that signs users in.
    pub fn by_user(mut self) -> Self {
        self.is_by_user = true;
        self
    }

    fn caller<'a>(&self, request: &'a Request) -> Caller<'a> {
        if let Some(user) = request.principal().filter(|_| self.is_by_user) {
            return Caller::User(user.id());
        }
        Caller::Address(match request.client_ip() {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        })
    }

    /// Counts the request and returns zero if it is allowed. Otherwise returns how long the caller must wait.
    fn count(&self, caller: &Caller<'_>) -> Duration {
        let (key, now) = (self.hasher.hash_one(caller), Instant::now());
        let mut paid_at = lock(&self.paid_at[key as usize % SHARDS]);
        let debt = paid_at.get(&key).map_or(Duration::ZERO, |paid| *paid - now) + self.cost;
        if debt <= self.period {
            paid_at.insert(key, now + debt);
        }
        debt.saturating_sub(self.period)
    }

    fn verdict(&self, wait: Duration, request: &Request) -> Result<()> {
        if wait.is_zero() {
            return Ok(());
        }
        self.warn_of_proxy(request);
        let seconds = wait.as_secs() + u64::from(wait.subsec_nanos() > 0);
        let refusal =
            Error::new(StatusCode::TOO_MANY_REQUESTS, "Too many requests. Try again later.");
        Err(refusal.with_header(RETRY_AFTER, seconds.into()))
    }

    /// Warns once if a request with a forwarding header was counted by its peer address, which suggests a proxy that is
    /// missing from `server.trusted_proxies`.
    fn warn_of_proxy(&self, request: &Request) {
        let address = request.client_ip();
        if matches!(self.caller(request), Caller::Address(_))
            && request.peer_addr().is_none_or(|peer| peer.ip().to_canonical() == address)
            && FORWARDING_HEADERS.iter().any(|name| request.headers().contains_key(*name))
        {
            self.proxy_warning.call_once(|| {
                tracing::warn!(
                    route = format!("{} {}", request.method(), request.route().unwrap_or_default()),
                    %address,
                    "a rate limit counts all clients behind this address as one; if it is your proxy, \
                     list it in `server.trusted_proxies` and have it send `X-Forwarded-For`"
                );
            });
        }
    }
}

impl Guard for RateLimit {
    async fn can_activate(&self, request: &mut Request, _: ExecutionCancellation) -> Result<()> {
        self.verdict(self.count(&self.caller(request)), request)
    }

    fn describe(operation: &mut Operation<'_>) {
        operation.problem(429, "Too many requests. `Retry-After` gives the seconds to wait.");
    }
}

impl fmt::Debug for RateLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { period, cost, is_by_user, .. } = self;
        (f.debug_struct("RateLimit").field("period", period).field("cost", cost))
            .field("is_by_user", is_by_user)
            .finish_non_exhaustive()
    }
}
