//! Coordinates jobs through one hash for each, under `lily:schedule:`.

use std::sync::LazyLock;

use lily::redis::Redis;
use lily::redis::redis::Script;
use lily::{ExecutionCancellation, Result};

use super::{Claim, Coordinator, Verdict};

/// Owners are compared as text, since Lua's numbers cannot hold 64 bits.
static SCRIPT: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local step, tick, owner, lease = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
        local time = redis.call('TIME')
        local now = time[1] * 1000 + math.floor(time[2] / 1000)
        local known = redis.call('HMGET', KEYS[1], 'tick', 'owner', 'leased_until')
        local is_own = known[1] == tick and known[2] == owner
        local is_allowed = is_own
        if step ~= 'release' and not known[1] then
            is_allowed = true
        elseif step == 'claim' and tonumber(known[1]) < tonumber(tick) then
            is_allowed = known[2] == owner or tonumber(known[3]) <= now
        end
        if not is_allowed then return known[1] and tonumber(known[1]) < tonumber(tick) and 'busy' or 'taken' end
        local leased_until = string.format('%d', step == 'claim' and math.max(now + lease, tonumber(known[3]) or 0) or now)
        redis.call('HSET', KEYS[1], 'tick', tick, 'owner', owner, 'leased_until', leased_until)
        return 'won'",
    )
});

async fn run(
    redis: &Redis,
    step: &str,
    claim: Claim<'_>,
    cancellation: &ExecutionCancellation,
) -> Result<Verdict> {
    let mut script = SCRIPT.key(format!("lily:schedule:{}", claim.job));
    script.arg(step).arg(claim.tick).arg(claim.owner).arg(claim.lease.as_millis() as u64);
    let verdict: String =
        script.invoke_async(&mut redis.connection(&cancellation.bridge())).await?;
    Ok(match verdict.as_str() {
        "won" => Verdict::Won,
        "busy" => Verdict::Busy,
        _ => Verdict::Taken,
    })
}

impl Coordinator for Redis {
    async fn register(&self, claim: Claim<'_>, cancellation: &ExecutionCancellation) -> Result<()> {
        run(self, "register", claim, cancellation).await.map(drop)
    }

    async fn claim(
        &self,
        claim: Claim<'_>,
        cancellation: &ExecutionCancellation,
    ) -> Result<Verdict> {
        run(self, "claim", claim, cancellation).await
    }

    async fn release(&self, claim: Claim<'_>, cancellation: &ExecutionCancellation) -> Result<()> {
        run(self, "release", claim, cancellation).await.map(drop)
    }
}
