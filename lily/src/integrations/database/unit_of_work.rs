//! The transaction of one request or job, for any database.

use std::mem;
use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use lily::{Error, ExecutionCancellation, Result};
use tokio::sync::{Mutex, MutexGuard};

use crate::support::sync::lock;

/// What a [`UnitOfWork`] needs of a database's pool.
pub trait Transactional: Send + Sync + 'static {
    /// A connection inside a transaction. Dropping it must stop any running statement, and must never return the
    /// connection to the pool with its transaction open.
    type Open: Send + 'static;

    /// Takes a connection, and begins a transaction on it.
    fn begin(
        &self,
        cancellation: &ExecutionCancellation,
    ) -> impl Future<Output = Result<Self::Open>> + Send;

    /// Commits, unless the signal has fired. An error must say so if the outcome is unknown.
    fn commit(
        open: Self::Open,
        cancellation: &ExecutionCancellation,
    ) -> impl Future<Output = Result<()>> + Send;

    /// Rolls back a transaction in which no statement is running, without making the caller wait.
    fn roll_back(open: Self::Open);
}

/// A transaction that begins at its first statement, and ends with its scope's work.
///
/// Keep it in a scoped service, whose `complete_scope` calls [`complete`](Self::complete), and whose `dispose` calls
/// `complete(false)`.
pub struct UnitOfWork<D: Transactional> {
    database: D,
    cancellation: ExecutionCancellation,
    state: Mutex<State<D::Open>>,
    /// How many statements have been asked for and were not seen to finish. They are waiting, running or dropped.
    unfinished: AtomicUsize,
    /// Apart from `state`, so that a rollback need not wait for a running statement.
    has_ended: AtomicBool,
    after_commit: std::sync::Mutex<Vec<Box<dyn FnOnce() + Send>>>,
}

enum State<O> {
    Unbegun,
    Open(O),
    /// It could not begin, or a statement was dropped half-way. Nothing of it may be committed.
    Broken,
}

const BROKEN: &str = "the transaction was rolled back, because a statement could not begin, was dropped, or had not finished";
const ENDED: &str = "the transaction has ended, since its action or job has returned; \
    use the pool in a middleware's second half, a stream, a WebSocket or a helper";

impl<D: Transactional> UnitOfWork<D> {
    /// `cancellation` is the scope's signal.
    pub fn new(database: D, cancellation: ExecutionCancellation) -> Self {
        Self {
            database,
            cancellation,
            state: Mutex::new(State::Unbegun),
            unfinished: 0.into(),
            has_ended: false.into(),
            after_commit: Vec::new().into(),
        }
    }

    /// The scope's signal.
    pub fn cancellation(&self) -> &ExecutionCancellation {
        &self.cancellation
    }

    /// Waits for the statements before this one, and begins the transaction if this is the first.
    ///
    /// # Errors
    /// If the signal fires, if the transaction cannot begin, or if it is broken or has ended.
    ///
    /// # Cancel safety
    /// Dropping the future keeps the transaction from committing.
    pub async fn turn(&self) -> Result<Turn<'_, D>> {
        self.unfinished.fetch_add(1, SeqCst);
        let mut state = self.cancellation.run(self.state.lock()).await?;
        if self.has_ended.load(SeqCst) {
            return Err(Error::internal(ENDED));
        }
        let open = match mem::replace(&mut *state, State::Broken) {
            State::Unbegun => self.database.begin(&self.cancellation).await?,
            State::Open(open) => open,
            State::Broken => return Err(Error::internal(BROKEN)),
        };
        Ok(Turn { open, state, unit: self })
    }

    /// Calls `callback` once the work is known to be committed, and otherwise never. Callbacks run in their order, and
    /// the panic of one is logged.
    ///
    /// # Errors
    /// If the transaction has ended.
    pub fn after_commit(&self, callback: impl FnOnce() + Send + 'static) -> Result<()> {
        let mut callbacks = lock(&self.after_commit);
        if self.has_ended.load(SeqCst) {
            return Err(Error::internal(ENDED));
        }
        callbacks.push(Box::new(callback));
        Ok(())
    }

    /// Commits if `has_succeeded`, and otherwise rolls back. No statement can follow, and a second call commits nothing.
    ///
    /// # Errors
    /// Only if `has_succeeded`, and the work is not known to be committed.
    ///
    /// # Cancel safety
    /// As for the database's [`commit`](Transactional::commit). Before that has begun, nothing is committed.
    pub async fn complete(&self, has_succeeded: bool) -> Result<()> {
        // In this order, so that a statement which is not counted here sees that the transaction has ended.
        let is_first = !self.has_ended.swap(true, SeqCst);
        let is_whole = self.unfinished.load(SeqCst) == 0;
        let wants_commit = has_succeeded && is_first;
        let callbacks =
            if is_first { mem::take(&mut *lock(&self.after_commit)) } else { Vec::new() };
        let state = match wants_commit && is_whole {
            // A statement that holds the lock now only does so to be refused.
            true => Some(self.state.lock().await),
            // If a statement is running, the call from `dispose` rolls back.
            false => self.state.try_lock().ok(),
        };
        match state.map(|mut state| mem::replace(&mut *state, State::Broken)) {
            Some(State::Open(open)) if wants_commit && is_whole => {
                D::commit(open, &self.cancellation).await?;
            }
            Some(State::Open(open)) => D::roll_back(open),
            _ => {}
        }
        if wants_commit && !is_whole {
            return Err(self.cancellation.run(async { Error::internal(BROKEN) }).await?);
        }
        for callback in callbacks.into_iter().filter(|_| wants_commit) {
            // The rows are stored, so the response must not become an error.
            if catch_unwind(AssertUnwindSafe(callback)).is_err() {
                tracing::error!("a callback of `after_commit` panicked");
            }
        }
        Ok(())
    }
}

/// The transaction's connection, for one statement. If it is dropped without [`finish`](Self::finish), so is the
/// connection, and the transaction can no longer commit.
pub struct Turn<'a, D: Transactional> {
    open: D::Open,
    state: MutexGuard<'a, State<D::Open>>,
    unit: &'a UnitOfWork<D>,
}

impl<D: Transactional> Turn<'_, D> {
    /// Gives the connection back, once the server has answered the statement, well or with an error.
    pub fn finish(mut self) {
        *self.state = State::Open(self.open);
        self.unit.unfinished.fetch_sub(1, SeqCst);
    }
}

impl<D: Transactional> Deref for Turn<'_, D> {
    type Target = D::Open;

    fn deref(&self) -> &D::Open {
        &self.open
    }
}

impl<D: Transactional> DerefMut for Turn<'_, D> {
    fn deref_mut(&mut self) -> &mut D::Open {
        &mut self.open
    }
}
