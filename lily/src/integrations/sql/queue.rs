//! The wait for a place in a pool.

use std::sync::Arc;
use std::time::Duration;

use lily::{Error, ExecutionCancellation, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A caller that has this much time left after queueing is never refused as overloaded.
const AMPLE_TIME: Duration = Duration::from_secs(1);

/// How many of a pool's connections may be held by callers that can need a second one.
pub(crate) fn three_quarters(size: usize) -> usize {
    size - (size + 1) / 4
}

/// Waits for a place, until the signal fires.
pub(crate) async fn wait(
    places: &Arc<Semaphore>,
    cancellation: &ExecutionCancellation,
) -> Result<OwnedSemaphorePermit> {
    let had = cancellation.remaining();
    let place = cancellation.run(Arc::clone(places).acquire_owned()).await?.map_err(closed)?;
    // Refuse a caller whose deadline is almost spent. Its query would likely be cancelled, which closes a
    // connection and makes the queue slower still.
    if let Some((had, has)) = had.zip(cancellation.remaining())
        && has < AMPLE_TIME.min(had / 10)
    {
        return Err(Error::overloaded("The database is too busy. Try again shortly."));
    }
    Ok(place)
}

pub(crate) fn closed(_: tokio::sync::AcquireError) -> Error {
    Error::internal("the database's pool is closed")
}
