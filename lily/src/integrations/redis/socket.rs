//! One socket to one server, whose commands fail as soon as it is known to be lost.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use ::redis::aio::{ConnectionLike, MultiplexedConnection};
use ::redis::{AsyncTypedCommands, Cmd, Pipeline, RedisError, RedisResult, Value};
use lily::CancellationToken;
use smallvec::SmallVec;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

pub(super) const HEARTBEAT: Duration = Duration::from_millis(500);

/// A multiplexed connection, which closes when its last clone is dropped.
#[derive(Clone)]
pub(super) struct Socket {
    pub(super) connection: MultiplexedConnection,
    pub(super) lost: CancellationToken,
    tasks: SmallVec<[Arc<AbortOnDropHandle<()>>; 2]>,
}

impl Socket {
    pub(super) fn new(connection: MultiplexedConnection) -> Self {
        Self { connection, lost: CancellationToken::new(), tasks: SmallVec::new() }
    }

    /// Runs `task` for as long as the socket is open.
    pub(super) fn with_task(mut self, task: impl Future<Output = ()> + Send + 'static) -> Self {
        self.tasks.push(Arc::new(AbortOnDropHandle::new(tokio::spawn(task))));
        self
    }

    /// Pings, and counts the socket as lost when an answer takes longer than `time_limit`.
    pub(super) fn with_heartbeat(self, time_limit: Duration) -> Self {
        let (mut connection, lost) = (self.connection.clone(), self.lost.clone());
        self.with_task(async move {
            let is_alive = |reply: RedisResult<_>| !reply.is_err_and(|error| is_broken(&error));
            while timeout(time_limit, connection.ping()).await.is_ok_and(is_alive) {
                sleep(HEARTBEAT).await;
            }
            lost.cancel();
        })
    }

    pub(super) async fn send<R: Request>(&mut self, request: R) -> RedisResult<R::Reply> {
        let reply = self.lost.run_until_cancelled(request.send_on(&mut self.connection)).await;
        let reply = reply.unwrap_or_else(|| Err(not_connected("the connection to Redis is lost")));
        reply.inspect_err(|error| {
            if is_broken(error) {
                self.lost.cancel();
            }
        })
    }
}

pub(super) fn is_broken(error: &RedisError) -> bool {
    error.is_io_error() || error.is_unrecoverable_error()
}

pub(super) fn not_connected(cause: &'static str) -> RedisError {
    io::Error::new(io::ErrorKind::NotConnected, cause).into()
}

/// A command or a pipeline.
pub(super) trait Request: Copy + Send + Sync {
    type Reply: Send + Sync;

    fn commands(&self) -> impl Iterator<Item = &Cmd>;

    fn values(reply: &Self::Reply) -> &[Value];

    /// The pipeline with its reply offset and count, if this request is an atomic pipeline.
    fn transaction(&self) -> Option<(&Pipeline, usize, usize)> {
        None
    }

    /// Converts the values that a pipeline returned into this request's reply type.
    fn reply(values: Vec<Value>) -> Self::Reply;

    fn send_on(
        self,
        socket: &mut (impl ConnectionLike + Send),
    ) -> impl Future<Output = RedisResult<Self::Reply>> + Send;
}

impl Request for &Cmd {
    type Reply = Value;

    fn commands(&self) -> impl Iterator<Item = &Cmd> {
        std::iter::once(*self)
    }

    fn values(reply: &Value) -> &[Value] {
        std::slice::from_ref(reply)
    }

    fn reply(values: Vec<Value>) -> Value {
        Value::Array(values)
    }

    async fn send_on(self, socket: &mut (impl ConnectionLike + Send)) -> RedisResult<Value> {
        socket.req_packed_command(self).await
    }
}

impl Request for (&Pipeline, usize, usize) {
    type Reply = Vec<Value>;

    fn commands(&self) -> impl Iterator<Item = &Cmd> {
        self.0.cmd_iter()
    }

    fn values(reply: &Vec<Value>) -> &[Value] {
        reply
    }

    fn transaction(&self) -> Option<(&Pipeline, usize, usize)> {
        self.0.is_transaction().then_some(*self)
    }

    fn reply(values: Vec<Value>) -> Vec<Value> {
        values
    }

    async fn send_on(self, socket: &mut (impl ConnectionLike + Send)) -> RedisResult<Vec<Value>> {
        socket.req_packed_commands(self.0, self.1, self.2).await
    }
}

/// The codes of the errors among a reply's values.
pub(super) fn error_codes(values: &[Value]) -> impl Iterator<Item = &str> {
    values.iter().filter_map(|value| match value {
        Value::ServerError(error) => Some(error.code()),
        _ => None,
    })
}
