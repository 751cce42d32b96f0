//! A rate limit whose counters are in Redis, with a fallback to local counters while Redis fails.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use lily::openapi::Operation;
use lily::redis::Redis;
use lily::redis::redis::Script;
use lily::{Error, ExecutionCancellation, FromRequest, Guard, Needs, Request, Result, Service};

use super::{Caller, RateLimit};

const REDIS_TIMEOUT: Duration = Duration::from_millis(500);

/// `RateLimit::count` as a Lua script, in microseconds on Redis's clock. A key expires when its debt reaches zero.
static COUNT: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local time = redis.call('TIME')
        local now = time[1] * 1e6 + time[2]
        local debt = math.max((redis.call('GET', KEYS[1]) or 0) - now, 0) + ARGV[1]
        local wait = debt - ARGV[2]
        if wait > 0 then return wait end
        redis.call('SET', KEYS[1], string.format('%d', now + debt), 'PX', math.ceil(debt / 1000))
        return 0",
    )
});

/// A [`RateLimit`] that holds across replicas. See [`RateLimit::in_redis`].
#[derive(Debug)]
pub struct SharedRateLimit {
    name: String,
    limit: RateLimit,
    /// Whether the last call to Redis failed, so that an outage is logged only once.
    is_failing: AtomicBool,
}

impl RateLimit {
    /// Counts in the server that `[redis]` names, together with every limit of the same `name` in any
    /// replica. While Redis fails, each replica counts by itself. Needs the `redis` feature.
    pub fn in_redis(self, name: impl Into<String>) -> SharedRateLimit {
        SharedRateLimit { name: name.into(), limit: self, is_failing: AtomicBool::new(false) }
    }
}

impl Guard for SharedRateLimit {
    fn declare(needs: &mut Needs) {
        Service::<Redis>::declare(needs);
    }

    async fn can_activate(
        &self,
        request: &mut Request,
        cancellation: ExecutionCancellation,
    ) -> Result<()> {
        let redis = Service::<Redis>::from_request(request).await?;
        let (name, limit, caller) = (&self.name, &self.limit, self.limit.caller(request));
        let mut count = COUNT.key(match caller {
            Caller::Address(address) => format!("lily:rate:{name}:address:{address}"),
            Caller::User(id) => format!("lily:rate:{name}:user:{id}"),
        });
        count.arg([limit.cost, limit.period].map(|time| time.as_micros().max(1) as u64).as_slice());
        let wait = async {
            if !redis.is_answering() {
                return Err(Error::internal("Redis does not answer its pings"));
            }
            let mut redis = redis.connection(&cancellation.bridge());
            Ok::<_, Error>(
                tokio::time::timeout(REDIS_TIMEOUT, count.invoke_async(&mut redis)).await??,
            )
        };
        let wait = match wait.await {
            Ok(wait) => {
                self.is_failing.store(false, Ordering::Relaxed);
                Duration::from_micros(wait)
            }
            Err(error) if error.is_cancelled() => return Err(error),
            Err(error) => {
                if !self.is_failing.swap(true, Ordering::Relaxed) {
                    let error = error.to_string();
                    tracing::warn!(name, error, "a rate limit counts without Redis for now");
                }
                limit.count(&caller)
            }
        };
        limit.verdict(wait, request)
    }

    fn describe(operation: &mut Operation<'_>) {
        RateLimit::describe(operation);
    }
}
