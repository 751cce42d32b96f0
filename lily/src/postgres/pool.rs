//! The pool is Lily's own, because a general one connects inside its caller's future. Under overload every
//! caller is cancelled before that ends, and the pool never fills again.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::lease::{Lease, PREPARE_RESET};
use super::server::Server;
use super::{Connection, PostgresConfig};
use crate::sync::lock;
use crate::{Error, ExecutionCancellation, Result};

/// A query that has this much time is always worth starting.
const AMPLE_TIME: Duration = Duration::from_secs(1);

const GOODBYE_PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Pool {
    pub(super) server: Server,
    places: Arc<Semaphore>,
    /// `None` once the pool is closed.
    #[expect(clippy::vec_box, reason = "a lease is part of every query's future")]
    idle: Mutex<Option<Vec<Box<Connection>>>>,
    /// The drivers, and whatever is opening a connection or putting one back or away.
    tasks: TaskTracker,
    runtime: Handle,
}

impl Pool {
    pub(super) fn new(config: &PostgresConfig) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            server: Server::new(config)?,
            places: Arc::new(Semaphore::new(config.pool_size.get().min(Semaphore::MAX_PERMITS))),
            idle: Mutex::new(Some(Vec::new())),
            tasks: TaskTracker::new(),
            runtime: Handle::current(),
        }))
    }

    /// Waits its turn for a connection, until the signal.
    pub(super) async fn lend(
        self: &Arc<Self>,
        cancellation: &ExecutionCancellation,
    ) -> Result<Lease> {
        let (had, turn) = (cancellation.remaining(), Arc::clone(&self.places).acquire_owned());
        let must_wait = self.places.available_permits() == 0;
        let place = cancellation
            .run(turn)
            .await?
            .map_err(|_| Error::internal("the PostgreSQL pool is closed"))?;
        // It would be cancelled, which costs a connection, and makes the queue slower still.
        if must_wait
            && let Some((had, has)) = had.zip(cancellation.remaining())
            && has < AMPLE_TIME.min(had / 10)
        {
            return Err(Error::overloaded("The database is too busy. Try again shortly."));
        }
        let mut lease = match self.take_idle() {
            Some(connection) => Lease::new(Arc::clone(self), connection, place),
            None => cancellation.run(self.open(place)).await???,
        };
        lease.is_clean = false;
        Ok(lease)
    }

    fn take_idle(&self) -> Option<Box<Connection>> {
        let mut idle = lock(&self.idle);
        std::iter::from_fn(|| idle.as_mut()?.pop())
            .find(|connection| !connection.client.is_closed())
    }

    /// If no one takes the lease, its connection goes into the pool.
    fn open(self: &Arc<Self>, place: OwnedSemaphorePermit) -> JoinHandle<Result<Lease>> {
        let pool = Arc::clone(self);
        self.spawn(async move {
            let began = Instant::now();
            let (client, driver) = pool.server.connect().await?;
            let driver = pool.spawn(async move {
                if let Err(error) = driver.await {
                    let error = Error::internal(error).to_string();
                    tracing::debug!(error, "a PostgreSQL connection has ended");
                }
            });
            let connection =
                Connection::new(client, AbortOnDropHandle::new(driver), began.elapsed());
            let prepare = connection.client.batch_execute(PREPARE_RESET);
            tokio::time::timeout(pool.server.timeout, prepare).await??;
            Ok(Lease::new(pool, Box::new(connection), place))
        })
    }

    pub(super) fn put_back(&self, connection: Box<Connection>) {
        if let Some(idle) = lock(&self.idle).as_mut() {
            idle.push(connection);
        }
    }

    /// Runs work that closing the pool waits for.
    pub(super) fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.tasks.spawn_on(work, &self.runtime)
    }

    pub(super) async fn close(&self) {
        self.places.close();
        let idle = lock(&self.idle).take();
        for connection in idle.into_iter().flatten() {
            let goodbye = tokio::time::timeout(GOODBYE_PATIENCE, connection.into_driver());
            self.spawn(goodbye);
        }
        self.tasks.close();
        self.tasks.wait().await;
    }
}
