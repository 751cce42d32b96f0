//! Coordinates jobs through the table `lily_schedule`.

use lily::postgres::Postgres;
use lily::{ExecutionCancellation, Result};

use super::{Claim, Coordinator, Verdict};

/// `IF NOT EXISTS` fails when two replicas run it at once, and for a role that may use the table but create none.
const CREATE: &str = "DO $$ BEGIN
    IF to_regclass('lily_schedule') IS NULL THEN
        PERFORM pg_advisory_xact_lock(hashtext('lily_schedule'));
        CREATE TABLE IF NOT EXISTS lily_schedule (
            job text PRIMARY KEY, tick bigint NOT NULL, owner bigint NOT NULL, leased_until timestamptz NOT NULL);
    END IF;
END $$";
const REGISTER: &str =
    "INSERT INTO lily_schedule VALUES ($1, $2, $3, now()) ON CONFLICT (job) DO NOTHING";
const CLAIM: &str = "INSERT INTO lily_schedule AS known VALUES ($1, $2, $3, clock_timestamp() + make_interval(secs => $4))
    ON CONFLICT (job) DO UPDATE SET tick = $2, owner = $3, leased_until = greatest(known.leased_until, excluded.leased_until)
    WHERE known.tick < $2 AND known.leased_until <= clock_timestamp() OR known.tick <= $2 AND known.owner = $3";
const IS_FREE: &str = "SELECT FROM lily_schedule WHERE job = $1 AND tick < $2";
const RELEASE: &str =
    "UPDATE lily_schedule SET leased_until = now() WHERE job = $1 AND tick = $2 AND owner = $3";

impl Coordinator for Postgres {
    async fn register(&self, claim: Claim<'_>, cancellation: &ExecutionCancellation) -> Result<()> {
        self.execute(cancellation, CREATE, &[]).await?;
        self.execute(cancellation, REGISTER, &[&claim.job, &claim.tick, &claim.owner])
            .await
            .map(drop)
    }

    async fn claim(
        &self,
        claim: Claim<'_>,
        cancellation: &ExecutionCancellation,
    ) -> Result<Verdict> {
        let lease = claim.lease.as_secs_f64();
        if self
            .execute(cancellation, CLAIM, &[&claim.job, &claim.tick, &claim.owner, &lease])
            .await?
            == 1
        {
            return Ok(Verdict::Won);
        }
        let is_free = self.execute(cancellation, IS_FREE, &[&claim.job, &claim.tick]).await? == 1;
        Ok(if is_free { Verdict::Busy } else { Verdict::Taken })
    }

    async fn release(&self, claim: Claim<'_>, cancellation: &ExecutionCancellation) -> Result<()> {
        self.execute(cancellation, RELEASE, &[&claim.job, &claim.tick, &claim.owner])
            .await
            .map(drop)
    }
}
