//! The connection pool. General-purpose pools connect inside the caller's future, so under overload every caller is
//! cancelled before it has connected, and the pool never refills. This one connects in a task.
//!
//! A connection that is being opened, is leased, or is being closed after a cancelled statement holds one of
//! `places`. An idle one holds none. A stream takes its place in `streams` before that in `places`.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use lily::database::CommitLimits;
use lily::{Error, ExecutionCancellation, Result, Settings};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::lease::Lease;
use super::link::Link;
use super::scripts::Scripts;
use super::server::{Server, is_full};
use super::session::Session;
use super::watchdog::{OVERDUE, ROUND};
use super::{Connection, PostgresConfig};
use crate::integrations::sql::idle::Idle;
use crate::integrations::sql::queue::{Place, Queue, three_quarters};
use crate::support::sync::lock;

const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// While the server refuses new connections as too many, how often to check whether one has returned to the pool.
const FULL_INTERVAL: Duration = Duration::from_millis(10);

const NESTED: &str = "the PostgreSQL pool was used inside `transaction` or `run`, while it had no free \
    connection. That would deadlock: use the connection that the closure is given";

tokio::task_local! {
    /// The address of the pool whose connection the running code holds.
    static HOLDER: usize;
}

pub(super) struct Pool {
    pub(super) server: Server,
    /// How long a commit is awaited after the cancellation signal: four fifths of `request.cooperation`, which leaves
    /// time to report an unknown outcome.
    pub(super) commit_limits: CommitLimits,
    places: Arc<Queue>,
    /// Limits streams to three quarters of the pool, since a stream keeps its connection for as long as its reader
    /// takes.
    streams: Arc<Queue>,
    /// The same for requests' transactions. It is a limit of its own, since such a request may also open a stream.
    transactions: Arc<Queue>,
    /// Limits how many callers that hold a connection may wait for a second one. If all did, they would deadlock.
    nested: Semaphore,
    /// Boxed, since a lease is part of every query's future.
    idle: Idle<Box<Connection>>,
    links: Mutex<Vec<Weak<Link>>>,
    /// The number of watchdog rounds so far, about one a second. Ages are counted in rounds, so that a query need not
    /// read the clock.
    round: AtomicU32,
    max_age: u32,
    max_idle: u32,
    /// The connections' drivers, and the tasks that open, reset or close a connection.
    tasks: TaskTracker,
    runtime: Handle,
}

impl Pool {
    pub(super) fn new(config: &PostgresConfig, settings: &Settings) -> Result<Arc<Self>> {
        let size = config.pool_size.get().min(Semaphore::MAX_PERMITS);
        let rounds = |time: Duration| time.div_duration_f64(ROUND).ceil() as u32;
        Ok(Arc::new(Self {
            server: Server::new(config)?,
            commit_limits: CommitLimits::new(settings, config.connect_timeout),
            places: Queue::new(size),
            streams: Queue::new(three_quarters(size)),
            transactions: Queue::new(three_quarters(size)),
            nested: Semaphore::new(size / 2),
            idle: Idle::new(),
            links: Mutex::default(),
            round: AtomicU32::new(0),
            max_age: rounds(config.max_age),
            max_idle: rounds(config.max_idle),
            tasks: TaskTracker::new(),
            runtime: Handle::current(),
        }))
    }

    /// Checks out a connection, waiting in the queue until one is free or the cancellation signal fires.
    pub(super) async fn lend(
        self: &Arc<Self>,
        cancellation: &ExecutionCancellation,
    ) -> Result<Lease> {
        let wait = self.server.monitor.wait();
        let place = self.admit(&self.places, cancellation).await?;
        let mut lease = match self.take_idle() {
            Some(connection) => Lease::new(Arc::clone(self), connection, place),
            None => cancellation.run(self.open(place)).await???,
        };
        wait.end();
        lease.is_clean = false;
        Ok(lease)
    }

    /// Waits until one more stream may borrow a connection.
    pub(super) async fn admit_stream(&self, cancellation: &ExecutionCancellation) -> Result<Place> {
        self.admit(&self.streams, cancellation).await
    }

    /// Waits until one more request's transaction may borrow a connection.
    pub(super) async fn admit_transaction(
        &self,
        cancellation: &ExecutionCancellation,
    ) -> Result<Place> {
        self.admit(&self.transactions, cancellation).await
    }

    async fn admit(
        &self,
        queue: &Arc<Queue>,
        cancellation: &ExecutionCancellation,
    ) -> Result<Place> {
        if let Some(place) = queue.try_enter(cancellation) {
            return Ok(place);
        }
        let is_nested = HOLDER.try_with(|pool| *pool == self.address()).unwrap_or(false);
        let _nested = match is_nested && !cancellation.is_cancelled() {
            true => Some(self.nested.try_acquire().map_err(|_| Error::internal(NESTED))?),
            false => None,
        };
        queue.enter(cancellation).await
    }

    /// Marks `work` as holding one of this pool's connections.
    pub(super) fn holding<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        HOLDER.scope(self.address(), work)
    }

    fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    fn take_idle(&self) -> Option<Box<Connection>> {
        std::iter::from_fn(|| self.idle.pop()).find(|connection| !connection.client.is_closed())
    }

    /// Connects in a task. If the caller has stopped waiting, the new connection goes into the pool.
    fn open(self: &Arc<Self>, place: Place) -> JoinHandle<Result<Lease>> {
        let pool = Arc::clone(self);
        self.spawn(async move {
            let began = Instant::now();
            let connection = match pool.server.connect().await {
                Ok(session) => pool.adopt(session, began).await?,
                Err(error) if is_full(&error) => timeout(pool.server.timeout, pool.returned())
                    .await
                    .ok()
                    .flatten()
                    .ok_or(error)?,
                Err(error) => return Err(error),
            };
            Ok(Lease::new(pool, connection, place))
        })
    }

    /// Waits for a connection to return to the pool. `None` if no connection is open any more.
    async fn returned(&self) -> Option<Box<Connection>> {
        while !self.links().is_empty() {
            match self.take_idle() {
                Some(connection) => return Some(connection),
                None => sleep(FULL_INTERVAL).await,
            }
        }
        None
    }

    async fn adopt(&self, mut session: Session, began: Instant) -> Result<Box<Connection>> {
        let scripts = timeout(self.server.timeout, Scripts::prepare(&mut session)).await??;
        let (Session { client, driver, link, .. }, monitor) = (session, &self.server.monitor);
        monitor.open.increment();
        let open = Open(Arc::clone(monitor));
        let driver = self.spawn(async move {
            let _open = open;
            if let Err(error) = driver.await {
                let error = Error::internal(error).to_string();
                tracing::debug!(error, "a PostgreSQL connection has ended");
            }
        });
        link.driver.get_or_init(|| driver.abort_handle());
        link.heard_in.store(self.round(), SeqCst);
        lock(&self.links).push(Arc::downgrade(&link));
        let (driver, monitor) = (AbortOnDropHandle::new(driver), Arc::clone(monitor));
        let connection = Connection::new((client, link), driver, monitor, scripts, began.elapsed());
        // Connections that were opened together should not all be replaced together.
        let life = self.max_age - fastrand::u32(..=self.max_age / 10);
        connection.retires_in.store(self.round().saturating_add(life), Relaxed);
        Ok(Box::new(connection))
    }

    pub(super) fn put_back(&self, mut connection: Box<Connection>) {
        connection.idle_since = self.round();
        *connection.commits_each.get_mut() = false;
        let is_young = connection.idle_since < *connection.retires_in.get_mut();
        let spare = if is_young { self.idle.push(connection) } else { Some(connection) };
        spare.into_iter().for_each(|connection| self.retire(*connection));
    }

    fn retire(&self, connection: Connection) {
        self.spawn(async move { timeout(CLOSE_TIMEOUT, connection.into_driver()).await });
    }

    fn retire_idle_if(&self, is_due: impl Fn(&Connection) -> bool) {
        self.idle.take_if(|it| is_due(it)).into_iter().for_each(|it| self.retire(*it));
    }

    /// Closes all idle connections. Called when one connection has stopped answering, since the others likely have too.
    pub(super) fn retire_idle(&self) {
        self.retire_idle_if(|_| true);
    }

    pub(super) fn round(&self) -> u32 {
        self.round.load(Relaxed)
    }

    /// Counts a round, and closes the connections that are too old or have been idle too long.
    pub(super) fn begin_round(&self) -> u32 {
        let round = self.round.fetch_add(1, Relaxed) + 1;
        self.retire_idle_if(|it| {
            round >= it.retires_in.load(Relaxed)
                || round.saturating_sub(it.idle_since) > self.max_idle
        });
        round
    }

    /// The links of the connections that are open.
    pub(super) fn links(&self) -> Vec<Arc<Link>> {
        let mut links = lock(&self.links);
        let is_open = |link: &Link| link.driver.get().is_some_and(|driver| !driver.is_finished());
        links.retain(|link| link.upgrade().is_some_and(|link| is_open(&link)));
        links.iter().filter_map(Weak::upgrade).collect()
    }

    /// Whether some open connection has shown a sign of life within the last `OVERDUE` rounds.
    pub(super) fn is_served(&self) -> bool {
        self.links().iter().any(|link| link.heard_in.load(SeqCst) + OVERDUE >= self.round())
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
        self.streams.close();
        self.transactions.close();
        self.idle.close().into_iter().for_each(|connection| self.retire(*connection));
        self.tasks.close();
        self.tasks.wait().await;
    }
}

/// Counts a connection as open until its driver ends or is aborted.
struct Open(Arc<lily::database::Monitor>);

impl Drop for Open {
    fn drop(&mut self) {
        self.0.open.decrement();
    }
}
