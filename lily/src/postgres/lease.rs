//! A connection that is out of the pool. It goes back only after it was seen to be reset.

use std::ops::Deref;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::sync::OwnedSemaphorePermit;
use tokio_postgres::SimpleQueryMessage;

use super::Connection;
use super::pool::Pool;

/// A reset that takes longer than this, and than connecting did, is queued behind a dropped query.
const RESET_PATIENCE: Duration = Duration::from_millis(250);

/// The last step of a reset, which is planned once for each connection. Its second value is true unless it
/// runs inside a transaction that began earlier.
pub(super) const PREPARE_RESET: &str = "PREPARE lily_reset AS SELECT pg_catalog.pg_advisory_unlock_all(), \
                                        pg_catalog.now() = pg_catalog.statement_timestamp()";

/// `DISCARD ALL`, but for the prepared statements and their plans.
macro_rules! reset_after {
    ($first:literal) => {
        concat!(
            $first,
            "SET SESSION AUTHORIZATION DEFAULT;RESET ALL;UNLISTEN *;DISCARD TEMP;DISCARD SEQUENCES;",
            "EXECUTE lily_reset"
        )
    };
}

pub(super) const RESET: &str = reset_after!("CLOSE ALL;");
pub(super) const ROLLBACK: &str = reset_after!("ROLLBACK;CLOSE ALL;");
/// `COMMIT` turns into a silent rollback in a transaction that has failed, where `CLOSE` is an error.
pub(super) const COMMIT: &str = reset_after!("CLOSE ALL;COMMIT;");
pub(super) const COMMANDS_TO_COMMIT: usize = 2;

/// Dropping it while it is not clean cancels what its connection is running, and closes that.
pub(super) struct Lease {
    /// With its place in the pool.
    held: Option<(Box<Connection>, OwnedSemaphorePermit)>,
    pub(super) pool: Arc<Pool>,
    pub(super) is_clean: bool,
}

/// What came of one of the scripts above.
#[derive(Default)]
pub(super) struct Answer {
    pub(super) commands_completed: usize,
    pub(super) error: Option<tokio_postgres::Error>,
    is_outside_transaction: bool,
}

impl Lease {
    pub(super) fn new(
        pool: Arc<Pool>,
        connection: Box<Connection>,
        place: OwnedSemaphorePermit,
    ) -> Self {
        Self { held: Some((connection, place)), pool, is_clean: true }
    }

    pub(super) async fn send(&self, script: &str) -> Answer {
        let mut answer = Answer::default();
        let read = async {
            let mut messages = pin!(self.client.simple_query_raw(script).await?);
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
        self.is_clean = answer.error.is_none() && answer.is_outside_transaction;
    }

    /// Sends `script` and settles, in a task of its own, so that the borrower need not wait.
    pub(super) fn give_back(self, script: &'static str) {
        if self.has_unfinished() {
            return;
        }
        Arc::clone(&self.pool).spawn(async move {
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
        &self.held.as_ref().expect("a lease has its connection until it is dropped").0
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Some((connection, place)) = self.held.take() else { return };
        if self.is_clean {
            return self.pool.put_back(connection);
        }
        let pool = Arc::clone(&self.pool);
        self.pool.spawn(async move {
            pool.server.end(*connection).await;
            // Only now, or the server could have more connections than the pool allows.
            drop(place);
        });
    }
}
