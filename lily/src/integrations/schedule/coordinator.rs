//! How replicas agree on which of them runs a tick.

use std::time::Duration;

use lily::{ExecutionCancellation, Result};

/// One replica's bid for one tick of a job.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Claim<'a> {
    /// The job's name.
    pub job: &'a str,
    /// The tick, in milliseconds since the start of 1970.
    pub tick: i64,
    /// A random number that stands for the replica.
    pub owner: i64,
    /// For how long no other owner may run the job, unless the lease is released.
    pub lease: Duration,
}

/// How a [`Claim`] has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The claim's owner has the tick, perhaps from an earlier call.
    Won,
    /// Another owner has this tick or a later one.
    Taken,
    /// No one has the tick, but an earlier run's lease has not ended.
    Busy,
}

/// A singleton whose store all replicas share. It keeps one record for each job: the last tick that was claimed, that
/// claim's owner, and the end of its lease by the store's own clock.
#[diagnostic::on_unimplemented(
    message = "replicas cannot agree on a job through `{Self}`",
    note = "use `Postgres` or `Redis`, or implement `lily::schedule::Coordinator` for a store of your own"
)]
pub trait Coordinator: Send + Sync + 'static {
    /// Creates the job's record if there is none, with `claim`'s tick as done. It runs in `build()`, which an error fails.
    fn register(
        &self,
        claim: Claim<'_>,
        cancellation: &ExecutionCancellation,
    ) -> impl Future<Output = Result<()>> + Send;

    /// In one atomic step, takes the tick if it is later than the record's and no other owner's lease is running.
    /// If the owner has the tick already, its lease is extended, and never shortened.
    /// After an error or
    /// [`Verdict::Busy`], the same claim is made again.
    fn claim(
        &self,
        claim: Claim<'_>,
        cancellation: &ExecutionCancellation,
    ) -> impl Future<Output = Result<Verdict>> + Send;

    /// Ends the lease, if the claim's owner still has it. After an error, the call is repeated.
    fn release(
        &self,
        claim: Claim<'_>,
        cancellation: &ExecutionCancellation,
    ) -> impl Future<Output = Result<()>> + Send;
}

/// The default coordinator, with which every replica runs every tick.
#[lily::service(library)]
#[derive(Debug)]
pub struct EveryReplica;

impl Coordinator for EveryReplica {
    async fn register(&self, _: Claim<'_>, _: &ExecutionCancellation) -> Result<()> {
        Ok(())
    }

    async fn claim(&self, _: Claim<'_>, _: &ExecutionCancellation) -> Result<Verdict> {
        Ok(Verdict::Won)
    }

    async fn release(&self, _: Claim<'_>, _: &ExecutionCancellation) -> Result<()> {
        Ok(())
    }
}
