//! A connection that is out of the pool. It goes back only after it was seen to be reset.

use std::ops::Deref;
use std::pin::pin;
use std::time::Duration;

use deadpool::managed::{Object, Pool, PoolError};
use futures_util::StreamExt;
use tokio::runtime::Handle;
use tokio_postgres::SimpleQueryMessage;

use super::Connection;
use super::server::Server;
use crate::{Error, Result};

/// A reset that takes longer than this, and than connecting did, is queued behind a dropped query.
const RESET_PATIENCE: Duration = Duration::from_millis(250);

/// `DISCARD ALL`, but for the prepared statements and their plans. Its last value is true unless it
/// runs inside a transaction that began earlier.
macro_rules! reset_after {
    ($first:literal) => {
        concat!(
            $first,
            "SET SESSION AUTHORIZATION DEFAULT;RESET ALL;UNLISTEN *;DISCARD TEMP;DISCARD SEQUENCES;",
            "SELECT pg_catalog.pg_advisory_unlock_all(),pg_catalog.now()=pg_catalog.statement_timestamp()"
        )
    };
}

pub(super) const RESET: &str = reset_after!("CLOSE ALL;");
pub(super) const ROLLBACK: &str = reset_after!("ROLLBACK;CLOSE ALL;");
/// `COMMIT` turns into a silent rollback in a transaction that has failed, where `CLOSE` is an error.
pub(super) const COMMIT: &str = reset_after!("CLOSE ALL;COMMIT;");
pub(super) const COMMANDS_TO_COMMIT: usize = 2;

/// Dropping it cancels what its connection is running, and closes that.
pub(super) struct Lease {
    connection: Option<Object<Server>>,
    pool: Pool<Server>,
}

/// What came of one of the scripts above.
#[derive(Default)]
pub(super) struct Answer {
    pub(super) commands_completed: usize,
    pub(super) error: Option<tokio_postgres::Error>,
    is_outside_transaction: bool,
}

impl Lease {
    pub(super) async fn take(pool: &Pool<Server>) -> Result<Self> {
        match pool.get().await {
            Ok(connection) => Ok(Self { connection: Some(connection), pool: pool.clone() }),
            Err(PoolError::Backend(error)) => Err(error),
            Err(_) => Err(Error::internal("the PostgreSQL pool is closed")),
        }
    }

    pub(super) fn server(&self) -> &Server {
        self.pool.manager()
    }

    pub(super) async fn send(&self, script: &str) -> Answer {
        let mut answer = Answer::default();
        let read = async {
            let mut messages = pin!(self.simple_query_raw(script).await?);
            while let Some(message) = messages.next().await {
                match message? {
                    SimpleQueryMessage::CommandComplete(_) => answer.commands_completed += 1,
                    SimpleQueryMessage::Row(row) => {
                        answer.is_outside_transaction = row.try_get(1)? == Some("t");
                    }
                    _ => {}
                }
            }
            Ok(())
        };
        answer.error = read.await.err();
        answer
    }

    /// Puts the connection back if `answer` shows it clean.
    pub(super) fn settle(mut self, answer: &Answer) {
        if answer.error.is_none() && answer.is_outside_transaction {
            self.connection = None;
        }
    }

    /// Sends `script` and settles, in a task of its own, so that the borrower need not wait.
    pub(super) fn give_back(self, script: &'static str) {
        if self.has_unfinished() {
            return;
        }
        let pool = self.pool.clone();
        pool.manager().tasks.spawn(async move {
            let patience = RESET_PATIENCE.max(self.latency);
            if let Ok(answer) = tokio::time::timeout(patience, self.send(script)).await {
                self.settle(&answer);
            }
        });
    }
}

impl Deref for Lease {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.connection.as_ref().expect("a lease has its connection until it is consumed")
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Some(connection) = self.connection.take() else { return };
        let (connection, pool) = (Object::take(connection), self.pool.clone());
        if let Ok(runtime) = Handle::try_current() {
            let end = async move { pool.manager().end(connection).await };
            self.server().tasks.spawn_on(end, &runtime);
        }
    }
}
