//! The state that a connection's socket shares with the connection's borrower, the pool and the watchdog.

use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock};

use lily::{Error, Result};
use tokio::task::AbortHandle;
use tokio_postgres::SimpleQueryMessage;

use super::endpoint::Endpoint;

/// Shared by a connection's [`Wire`](super::wire::Wire), its borrower and the watchdog.
///
/// Each mutex guards one value and is held only to read or replace it, never across an `await`.
pub(super) struct Link {
    pub(super) endpoint: Endpoint,
    /// The process id and the secret that a cancel request must carry.
    pub(super) cancel_key: OnceLock<Vec<u8>>,
    /// The connection is known to reach the server without a pooler in between.
    pub(super) is_direct: AtomicBool,
    /// The connection goes through a pooler in transaction mode, so each transaction may get another server session.
    pub(super) is_behind_pooler: AtomicBool,
    /// The session that runs this connection's statements, if that is known.
    pub(super) backend: Mutex<Option<Backend>>,
    /// The SQL of a statement that runs behind a pooler outside any transaction. Its session is unknown, so the
    /// watchdog searches for this text.
    pub(super) bare_statement: Mutex<Option<String>>,
    pub(super) driver: OnceLock<AbortHandle>,
    pub(super) is_cut: AtomicBool,

    /// The transaction status of the last `ReadyForQuery`.
    pub(super) status: AtomicU8,
    /// The borrower works inside a transaction that only Lily may end.
    pub(super) is_transaction_managed: AtomicBool,
    /// Why Lily closed the connection, if it did so to stop the borrower's work.
    pub(super) refusal: OnceLock<Refusal>,
    /// A `BEGIN` must be sent with the next request.
    pub(super) must_begin: AtomicBool,
    /// Counts the commits that the server has confirmed.
    pub(super) commits: AtomicU32,
    /// Counts the statements that did not run because the schema changed after they were prepared.
    pub(super) stale_statements: AtomicU32,
    /// A statement was found stale since the connection last cleared its statement cache.
    pub(super) has_stale_cache: AtomicBool,
    /// The SQL that restores the transaction which the last stale statement aborted. Cleared when another statement is
    /// sent.
    pub(super) undo: Mutex<Option<&'static str>>,
    /// The SQL command `PREPARE` has run. The usual reset does not deallocate such statements.
    pub(super) has_sql_statements: AtomicBool,

    /// An answer is due, and all that has arrived was read.
    pub(super) is_waiting: AtomicBool,
    /// Set whenever bytes move, and cleared by the watchdog.
    pub(super) has_moved: AtomicBool,
    /// The last watchdog round in which the connection moved bytes, awaited no answer, or had a query seen running.
    pub(super) heard_in: AtomicU32,
}

impl Link {
    pub(super) fn new(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            cancel_key: OnceLock::new(),
            is_direct: AtomicBool::new(false),
            is_behind_pooler: AtomicBool::new(false),
            backend: Mutex::new(None),
            bare_statement: Mutex::new(None),
            driver: OnceLock::new(),
            is_cut: AtomicBool::new(false),
            status: AtomicU8::new(b'I'),
            is_transaction_managed: AtomicBool::new(false),
            refusal: OnceLock::new(),
            must_begin: AtomicBool::new(false),
            commits: AtomicU32::new(0),
            stale_statements: AtomicU32::new(0),
            has_stale_cache: AtomicBool::new(false),
            undo: Mutex::new(None),
            has_sql_statements: AtomicBool::new(false),
            is_waiting: AtomicBool::new(false),
            has_moved: AtomicBool::new(false),
            heard_in: AtomicU32::new(0),
        }
    }

    pub(super) fn is_behind_pooler(&self) -> bool {
        self.is_behind_pooler.load(SeqCst)
    }

    pub(super) fn is_in_transaction(&self) -> bool {
        self.must_begin.load(SeqCst) || self.status.load(SeqCst) != b'I'
    }

    pub(super) fn refuse(&self, refusal: Refusal) {
        self.refusal.get_or_init(|| refusal);
        self.cut();
    }

    /// Fails with the reason if the link was cut by [`refuse`](Self::refuse).
    pub(super) fn check_refusal(&self) -> Result<()> {
        self.refusal.get().map_or(Ok(()), |refusal| Err(Error::internal(refusal.reason())))
    }

    /// Closes the socket. Nothing more is sent, and whoever waits for an answer gets an error.
    pub(super) fn cut(&self) {
        self.is_cut.store(true, SeqCst);
        self.driver.get().inspect(|driver| driver.abort());
    }
}

/// Why Lily stopped a borrower's work by closing the connection, which rolls its transaction back.
#[derive(Clone, Copy)]
pub(super) enum Refusal {
    UncountedStatement,
    EndedByBorrower,
    CommittingProcedure,
    TypesChanged,
}

impl Refusal {
    fn reason(self) -> &'static str {
        match self {
            Self::UncountedStatement => {
                "behind a pooler in transaction mode, `run` has only `query`, `query_one`, `query_opt` and \
                 `execute`, and no `BEGIN` or `COMMIT`. Use `transaction`"
            }
            Self::EndedByBorrower => {
                "rolled back, because the work sent a `ROLLBACK` of its own, or behind a pooler in transaction \
                 mode a `COMMIT`. Return an error to roll back, and `Ok` to commit"
            }
            Self::CommittingProcedure => {
                "rolled back, because a procedure tried to commit. A pooler in transaction mode would then pass \
                 the session on before it is reset. Use a second `Postgres`, whose URL names the server itself"
            }
            Self::TypesChanged => {
                "rolled back, because a migration changed a statement's types just after it was prepared"
            }
        }
    }
}

/// The first three columns of a query whose row [`Backend::read`] takes.
macro_rules! select_backend {
    () => {
        "SELECT pg_catalog.pg_backend_pid(), pg_catalog.date_part('epoch', pg_catalog.now()), \
         pg_catalog.date_part('epoch', pg_catalog.pg_postmaster_start_time())"
    };
}
pub(super) use select_backend;

/// One session of one server. The times are the server's, in seconds since 1970.
#[derive(Clone, Copy)]
pub(super) struct Backend {
    pub(super) pid: i32,
    /// A time at which the session was known to serve this connection. The process id alone does not identify it, since
    /// ids are reused and a pooler reassigns sessions.
    pub(super) ours_at: f64,
    /// When the server started, which tells apart the servers behind one address.
    pub(super) server_start: f64,
}

impl Backend {
    pub(super) fn read(answer: &[SimpleQueryMessage]) -> Option<Self> {
        Some(Self {
            pid: column(answer, 0)?.parse().ok()?,
            ours_at: column(answer, 1)?.parse().ok()?,
            server_start: column(answer, 2)?.parse().ok()?,
        })
    }
}

/// A value of the first row.
pub(super) fn column(answer: &[SimpleQueryMessage], index: usize) -> Option<&str> {
    answer.iter().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => row.try_get(index).ok()?,
        _ => None,
    })
}
