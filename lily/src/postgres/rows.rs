use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_core::Stream;
use futures_util::{StreamExt, stream};
use tokio_postgres::{Row, RowStream};

use super::lease::{Lease, RESET};
use crate::sync::BoxStream;
use crate::{ExecutionCancellation, Result};

/// The rows of [`Postgres::stream`](super::Postgres::stream), as the server sends them.
///
/// It holds its connection until its last row. At the signal it gives one error and ends. Then, or when
/// it is dropped early, the query is cancelled on the server.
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

impl Rows {
    pub(super) fn new(rows: RowStream, lease: Lease, cancellation: ExecutionCancellation) -> Self {
        let reading = Some((Box::pin(rows), lease, cancellation));
        let rows = stream::unfold(reading, async |reading| {
            let (mut rows, lease, cancellation) = reading?;
            match cancellation.run(rows.next()).await {
                Ok(Some(Ok(row))) => Some((Ok(row), Some((rows, lease, cancellation)))),
                Ok(last) => {
                    lease.give_back(RESET);
                    Some((last?.map_err(Into::into), None))
                }
                Err(cancelled) => Some((Err(cancelled.into()), None)),
            }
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
