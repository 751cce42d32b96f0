//! The stream of rows that `Postgres::stream` returns.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_core::Stream;
use futures_util::{StreamExt, stream};
use lily::database::Operation;
use lily::{ExecutionCancellation, Result};
use tokio_postgres::{Row, RowStream};

use super::commit::commit;
use super::connection::error_type;
use super::lease::Lease;
use crate::integrations::sql::queue::Place;
use crate::support::sync::BoxStream;

/// The rows of [`Postgres::stream`](super::Postgres::stream), as the server sends them.
///
/// The stream holds its connection until the last row. When the cancellation signal fires, it yields one error and
/// ends. In that case, or when the stream is dropped early, the query is cancelled on the server.
///
/// ```
/// use futures_util::TryStreamExt;
/// use lily::postgres::Postgres;
/// use lily::prelude::*;
///
/// async fn export(db: &Postgres, cancellation: &ExecutionCancellation) -> Result<Streaming> {
///     let rows = db.stream(cancellation, "SELECT name || E'\\n' FROM customers", &[]).await?;
///     Ok(Streaming::new(rows.map_ok(|row| Bytes::from(row.get::<_, String>(0)))))
/// }
/// ```
#[must_use = "dropping the rows cancels their query"]
pub struct Rows(BoxStream<Result<Row>>);

/// What a stream holds until its last row.
pub(super) struct Reading {
    pub(super) rows: Pin<Box<RowStream>>,
    pub(super) lease: Lease,
    pub(super) cancellation: ExecutionCancellation,
    pub(super) operation: Operation,
    pub(super) _place: Place,
}

impl Reading {
    async fn end(self, error: Option<tokio_postgres::Error>) -> Result<()> {
        let Self { lease, cancellation, operation, .. } = self;
        operation.end(|| error.as_ref().map(error_type));
        error.iter().for_each(|error| lease.note_failure(error));
        lease.link.check_refusal()?;
        if error.is_none() && lease.link.is_behind_pooler() {
            return commit(lease, &cancellation).await;
        }
        lease.give_back();
        error.map_or(Ok(()), |error| Err(error.into()))
    }
}

impl Rows {
    pub(super) fn new(reading: Reading) -> Self {
        let rows = stream::unfold(Some(reading), async |reading| {
            let mut reading = reading?;
            let error = match reading.cancellation.run(reading.rows.next()).await {
                Ok(Some(Ok(row))) => return Some((Ok(row), Some(reading))),
                Ok(last) => reading.end(last.and_then(Result::err)).await.err()?,
                Err(cancelled) => cancelled.into(),
            };
            Some((Err(error), None))
        });
        Self(Box::pin(rows.fuse()))
    }
}

impl Stream for Rows {
    type Item = Result<Row>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.as_mut().poll_next(cx)
    }
}

impl fmt::Debug for Rows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rows").finish_non_exhaustive()
    }
}
