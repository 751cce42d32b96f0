//! Runs sqlx's queries on a leased connection, for the pool and for a transaction alike.

use std::fmt;
use std::sync::Arc;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use lily::{Error, ExecutionCancellation, Result};
use sqlx::error::BoxDynError;
use sqlx::{Either, Execute, Executor as _, SqlStr};

use super::Database;
use super::connections::Connections;
use super::errors::carry;
use super::lease::Lease;
use crate::integrations::sql::Dialect;
use crate::support::sync::BoxFuture;

/// Where a statement gets its connection.
pub(super) trait Source<DB: Database>: Send + Sync {
    type Hold: Hold<DB>;

    fn cancellation(&self) -> &ExecutionCancellation;

    /// Refuses `sql`, or gives it a connection.
    fn hold(&self, sql: &str) -> impl Future<Output = Result<Self::Hold>> + Send;
}

/// A connection, for one statement.
pub(super) trait Hold<DB: Database>: Send + Sized {
    fn lease(&mut self) -> &mut Lease<DB>;

    /// Gives the connection back, once the server has answered.
    fn finish(
        self,
        cancellation: &ExecutionCancellation,
    ) -> impl Future<Output = Result<()>> + Send;
}

/// Runs sqlx's queries on a [`Pool`](super::Pool), until a cancellation signal. It owns what it needs, so a stream of
/// rows from it can be a response.
///
/// With `?`, an error becomes 503 if no connection can be opened or the pool is overloaded, 504 or 503 if the signal
/// fires, and otherwise 500. `BEGIN`, `COMMIT` and `ROLLBACK` are refused, since the next statement may get another
/// connection.
///
/// Dropping a query stops it on the server. A write that is stopped may still have been committed.
pub struct Executor<DB: Database> {
    connections: Arc<Connections<DB>>,
    cancellation: ExecutionCancellation,
}

impl<DB: Database> Executor<DB> {
    pub(super) fn new(
        connections: Arc<Connections<DB>>,
        cancellation: ExecutionCancellation,
    ) -> Self {
        Self { connections, cancellation }
    }
}

impl<DB: Database> Clone for Executor<DB> {
    fn clone(&self) -> Self {
        Self::new(Arc::clone(&self.connections), self.cancellation.clone())
    }
}

impl<DB: Database> fmt::Debug for Executor<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Executor").field(&self.connections.server.name).finish()
    }
}

impl<DB: Database> Source<DB> for Executor<DB> {
    type Hold = Lease<DB>;

    fn cancellation(&self) -> &ExecutionCancellation {
        &self.cancellation
    }

    async fn hold(&self, sql: &str) -> Result<Lease<DB>> {
        if DB::DIALECT.controls_transaction(sql, true) {
            return Err(Error::internal(
                "each statement on a pool commits by itself; use `Transaction`, or `Pool::transaction`",
            ));
        }
        refuse_renaming::<DB>(sql)?;
        let writer = match DB::IS_EMBEDDED && !DB::DIALECT.only_reads(sql) {
            true => Some(self.connections.admit_writer(&self.cancellation).await?),
            false => None,
        };
        self.connections.lease(&self.cancellation, writer).await
    }
}

impl<DB: Database> Hold<DB> for Lease<DB> {
    fn lease(&mut self) -> &mut Self {
        self
    }

    async fn finish(mut self, _: &ExecutionCancellation) -> Result<()> {
        if self.may_have_begun { Box::pin(self.confirm_committed()).await } else { Ok(()) }
    }
}

pub(super) fn refuse_renaming<DB: Database>(sql: &str) -> Result<()> {
    let may_set = DB::DIALECT == Dialect::Postgres && !DB::DIALECT.is_stateless(sql);
    match may_set && sql.to_ascii_lowercase().contains("application_name") {
        true => Err(Error::internal(
            "Lily stops a statement by its `application_name`; set that in the URL, and use a setting of your own here",
        )),
        false => Ok(()),
    }
}

/// A query that has been taken apart, since sqlx shows a query's SQL only by consuming it.
pub(super) struct Statement<DB: Database> {
    sql: SqlStr,
    arguments: Option<DB::Arguments>,
    is_persistent: bool,
}

impl<DB: Database> Statement<DB> {
    pub(super) fn of<'q>(mut query: impl Execute<'q, DB>) -> sqlx::Result<Self> {
        let arguments = query.take_arguments().map_err(sqlx::Error::Encode)?;
        Ok(Self { arguments, is_persistent: query.persistent(), sql: query.sql() })
    }
}

impl<DB: Database> Execute<'_, DB> for Statement<DB> {
    fn sql(self) -> SqlStr {
        self.sql
    }

    fn statement(&self) -> Option<&DB::Statement> {
        None
    }

    fn take_arguments(&mut self) -> Result<Option<DB::Arguments>, BoxDynError> {
        Ok(self.arguments.take())
    }

    fn persistent(&self) -> bool {
        self.is_persistent
    }
}

/// Runs `call` on a connection from `source`, for one answer.
pub(super) async fn ask<DB: Database, T>(
    source: impl Source<DB>,
    sql: SqlStr,
    call: impl for<'c> FnOnce(&'c mut DB::Connection, SqlStr) -> BoxFuture<'c, sqlx::Result<T>>,
) -> sqlx::Result<T> {
    let mut hold = source.hold(sql.as_str()).await.map_err(carry)?;
    let operation = hold.lease().start(sql.as_str());
    let answer = call(hold.lease().connection(), sql);
    let result = source.cancellation().run(answer).await.map_err(carry)?;
    if hold.lease().end(operation, result.as_ref().err()) {
        hold.finish(source.cancellation()).await.map_err(carry)?;
    }
    result
}

pub(super) async fn first_row<DB: Database>(
    source: impl Source<DB>,
    statement: sqlx::Result<Statement<DB>>,
) -> sqlx::Result<Option<DB::Row>> {
    let Statement { sql, arguments, is_persistent } = statement?;
    let can_stop = DB::can_stop_at_first_row(sql.as_str());
    ask(source, sql, move |connection, sql| {
        let (executor, statement) =
            (DB::executor(connection), Statement { sql, arguments, is_persistent });
        if can_stop {
            return executor.fetch_optional(statement);
        }
        let keep_first = async |first: Option<DB::Row>, step: Step<DB>| Ok(first.or(step.right()));
        Box::pin(executor.fetch_many(statement).try_fold(None, keep_first))
    })
    .await
}

type Step<DB> = Either<<DB as sqlx::Database>::QueryResult, <DB as sqlx::Database>::Row>;

pub(super) fn steps<'e, DB: Database>(
    source: impl Source<DB> + 'e,
    statement: sqlx::Result<Statement<DB>>,
) -> BoxStream<'e, sqlx::Result<Step<DB>>> {
    Box::pin(async_stream::try_stream! {
        let statement = statement?;
        let mut hold = source.hold(statement.sql.as_str()).await.map_err(carry)?;
        let operation = hold.lease().start(statement.sql.as_str());
        let mut steps = DB::executor(hold.lease().connection()).fetch_many(statement);
        let ending = loop {
            match source.cancellation().run(steps.next()).await {
                Ok(Some(Ok(step))) => yield step,
                Ok(Some(Err(error))) => break Err(error),
                Ok(None) => break Ok(()),
                Err(cancelled) => {
                    // Before the error is given out, since its reader may keep the stream.
                    drop(steps);
                    drop((hold, operation));
                    Err(carry(cancelled))?;
                    return;
                }
            }
        };
        drop(steps);
        match hold.lease().end(operation, ending.as_ref().err()) {
            true => hold.finish(source.cancellation()).await.map_err(carry)?,
            false => drop(hold),
        }
        ending?;
    })
}

/// The methods of `sqlx::Executor<'c>`, for a [`Source`].
macro_rules! executor_methods {
    () => {
        type Database = DB;

        fn fetch_many<'e, 'q: 'e, E: 'q + sqlx::Execute<'q, DB>>(
            self,
            query: E,
        ) -> futures_util::stream::BoxStream<'e, sqlx::Result<sqlx::Either<DB::QueryResult, DB::Row>>>
        where
            'c: 'e,
        {
            super::executor::steps(self, super::executor::Statement::of(query))
        }

        fn fetch_optional<'e, 'q: 'e, E: 'q + sqlx::Execute<'q, DB>>(
            self,
            query: E,
        ) -> BoxFuture<'e, sqlx::Result<Option<DB::Row>>>
        where
            'c: 'e,
        {
            Box::pin(super::executor::first_row(self, super::executor::Statement::of(query)))
        }

        fn prepare_with<'e>(
            self,
            sql: sqlx::SqlStr,
            parameters: &'e [DB::TypeInfo],
        ) -> BoxFuture<'e, sqlx::Result<DB::Statement>>
        where
            'c: 'e,
        {
            let parameters = parameters.to_vec();
            Box::pin(super::executor::ask(self, sql, |connection, sql| {
                Box::pin(async move { DB::executor(connection).prepare_with(sql, &parameters).await })
            }))
        }

        fn describe<'e>(self, sql: sqlx::SqlStr) -> BoxFuture<'e, sqlx::Result<sqlx::Describe<DB>>>
        where
            'c: 'e,
        {
            Box::pin(super::executor::ask(self, sql, |connection, sql| DB::executor(connection).describe(sql)))
        }
    };
}

pub(super) use executor_methods;

impl<'c, DB: Database> sqlx::Executor<'c> for Executor<DB> {
    executor_methods!();
}

impl<'c, DB: Database> sqlx::Executor<'c> for &'c Executor<DB> {
    executor_methods!();
}

impl<DB: Database> Source<DB> for &Executor<DB> {
    type Hold = Lease<DB>;

    fn cancellation(&self) -> &ExecutionCancellation {
        &self.cancellation
    }

    fn hold(&self, sql: &str) -> impl Future<Output = Result<Lease<DB>>> + Send {
        Executor::hold(self, sql)
    }
}
