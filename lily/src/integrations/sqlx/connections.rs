//! The pool itself: its places, its idle connections, and the tasks that open and close them.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use lily::database::CommitLimits;
use lily::{ExecutionCancellation, Result, Settings};
use sqlx::Connection;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use super::Database;
use super::lease::{Lease, Places};
use super::server::Server;
use super::session::Session;
use crate::integrations::sql::idle::Idle;
use crate::integrations::sql::queue::{Place, Queue, three_quarters};

/// A connection that has been idle for longer is pinged before it is used. Under load that saves a round trip.
const TRUSTED_FOR: Duration = Duration::from_millis(500);
const REAP_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Connections<DB: Database> {
    pub(super) server: Server<DB>,
    pub(super) commit_limits: CommitLimits,
    places: Arc<Queue>,
    /// The share of transactions. A request that has one may also query the pool, and would wait for ever if they could
    /// hold all of it. SQLite has one writer at a time, so there the others wait here, in order and until their signal.
    writers: Arc<Queue>,
    idle: Idle<Box<Session<DB>>>,
    tasks: TaskTracker,
    runtime: Handle,
}

impl<DB: Database> Connections<DB> {
    pub(super) fn new(server: Server<DB>, settings: &Settings) -> Arc<Self> {
        let size = server.config.pool_size.get();
        Arc::new(Self {
            commit_limits: CommitLimits::new(settings, server.config.connect_timeout),
            server,
            places: Queue::new(size),
            writers: Queue::new(if DB::IS_EMBEDDED { 1 } else { three_quarters(size) }),
            idle: Idle::new(),
            tasks: TaskTracker::new(),
            runtime: Handle::current(),
        })
    }

    pub(super) async fn admit_writer(&self, cancellation: &ExecutionCancellation) -> Result<Place> {
        self.writers.enter(cancellation).await
    }

    /// Checks out a connection, waiting until one is free or the signal fires.
    pub(super) async fn lease(
        self: &Arc<Self>,
        cancellation: &ExecutionCancellation,
        writer: Option<Place>,
    ) -> Result<Lease<DB>> {
        let wait = self.server.monitor.wait();
        let places = Places { _own: self.places.enter(cancellation).await?, _writer: writer };
        let lease = match self.idle.pop() {
            Some(session) if DB::IS_EMBEDDED || session.last_used.elapsed() < TRUSTED_FOR => {
                Lease::new(Arc::clone(self), session, places)
            }
            // In a task, so that callers with little time do not spoil one connection after another.
            idle => cancellation.run(self.spawn(Arc::clone(self).revive(idle, places))).await???,
        };
        wait.end();
        Ok(lease)
    }

    /// Leases the `idle` connection if it still answers, or else a new one.
    async fn revive(
        self: Arc<Self>,
        idle: Option<Box<Session<DB>>>,
        places: Places,
    ) -> Result<Lease<DB>> {
        if let Some(mut session) = idle {
            let limit = self.server.config.connect_timeout;
            if let Ok(Ok(())) = timeout(limit, session.connection().ping()).await {
                return Ok(Lease::new(self, session, places));
            }
            // Those that have been idle for longer are likely to be dead too.
            self.idle.take_if(|other| other.last_used <= session.last_used);
        }
        let session = Session::open(&self.server).await?;
        Ok(Lease::new(self, session, places))
    }

    /// Keeps a clean connection for the next caller. If it is too old or the pool is closed, this gives one to close.
    pub(super) fn keep(&self, mut session: Box<Session<DB>>) -> Option<Box<Session<DB>>> {
        session.last_used = Instant::now();
        if session.last_used - session.opened > self.server.config.max_age {
            return Some(session);
        }
        self.idle.push(session)
    }

    pub(super) fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.tasks.spawn_on(work, &self.runtime)
    }

    async fn close_all(&self, due: Vec<Box<Session<DB>>>) {
        futures_util::future::join_all(due.into_iter().map(|it| it.close(&self.server))).await;
    }

    pub(super) async fn close(&self) {
        self.places.close();
        self.writers.close();
        self.tasks.close();
        self.close_all(self.idle.close()).await;
        self.tasks.wait().await;
        self.server.close_control().await;
    }
}

/// Closes the connections that are past `max_idle` or `max_age`.
pub(super) async fn reap<DB: Database>(connections: Weak<Connections<DB>>) {
    let limits =
        connections.upgrade().map(|it| (it.server.config.max_idle, it.server.config.max_age));
    let Some((max_idle, max_age)) = limits else { return };
    loop {
        tokio::time::sleep(REAP_INTERVAL.min(max_idle)).await;
        let Some(connections) = connections.upgrade() else { return };
        let due = connections
            .idle
            .take_if(|it| it.last_used.elapsed() > max_idle || it.opened.elapsed() > max_age);
        connections.close_all(due).await;
        if !connections.server.config.readiness {
            connections.server.close_control().await;
        }
    }
}
