use std::sync::Arc;
use std::{fmt, io, mem};

use ::redis::aio::{ConnectionLike, MultiplexedConnection};
use ::redis::{Arg, Cmd, Pipeline, RedisFuture, RedisResult, Value};

use super::server::Server;
use crate::{CancellationToken, Cancelled};

/// The commands that make a connection wait, or leave something on it.
const UNSHAREABLE: [&str; 23] = [
    "AUTH",
    "BLMOVE",
    "BLMPOP",
    "BLPOP",
    "BRPOP",
    "BRPOPLPUSH",
    "BZMPOP",
    "BZPOPMAX",
    "BZPOPMIN",
    "CLIENT",
    "HELLO",
    "MONITOR",
    "MULTI",
    "PSUBSCRIBE",
    "QUIT",
    "READONLY",
    "RESET",
    "SELECT",
    "SSUBSCRIBE",
    "SUBSCRIBE",
    "WAIT",
    "WAITAOF",
    "WATCH",
];

/// A connection for one piece of work, on which all of the driver's commands, pipelines and scripts run.
///
/// It begins on the connection that the whole app shares. From its first command that blocks (`BLPOP`)
/// or leaves state behind (`WATCH`), it has a socket of its own, which is closed if a command is
/// cancelled or dropped. So it holds up no one else.
///
/// A command that was cancelled may still have run.
pub struct Connection {
    server: Arc<Server>,
    socket: Socket,
    token: CancellationToken,
}

enum Socket {
    Shared,
    Own(MultiplexedConnection),
    /// Another socket would not do, since it would lack a `WATCH`.
    Closed,
}

impl Connection {
    pub(super) fn new(server: Arc<Server>, token: CancellationToken) -> Self {
        Self { server, socket: Socket::Shared, token }
    }

    fn send<'a, T: Send>(
        &'a mut self,
        is_shareable: bool,
        request: impl Request<Reply = T> + 'a,
    ) -> RedisFuture<'a, T> {
        let Self { server, socket, token } = self;
        let send = async move {
            if is_shareable && matches!(socket, Socket::Shared) {
                return request.send_on(&mut server.shared()).await;
            }
            // Taken out, so that dropping this future closes it.
            let mut own = match mem::replace(socket, Socket::Closed) {
                Socket::Own(own) => own,
                Socket::Shared => server.open_own().await?,
                Socket::Closed => {
                    let cause = "an earlier command on this connection did not finish";
                    return Err(io::Error::new(io::ErrorKind::NotConnected, cause).into());
                }
            };
            let reply = request.send_on(&mut own).await;
            *socket = Socket::Own(own);
            reply
        };
        Box::pin(async move {
            let cancelled = || Err(io::Error::other(Cancelled::BY_TOKEN).into());
            token.run_until_cancelled(send).await.unwrap_or_else(cancelled)
        })
    }
}

/// A command or a pipeline.
trait Request: Send {
    type Reply;

    fn send_on(
        self,
        socket: &mut (impl ConnectionLike + Send),
    ) -> impl Future<Output = RedisResult<Self::Reply>> + Send;
}

impl Request for &Cmd {
    type Reply = Value;

    async fn send_on(self, socket: &mut (impl ConnectionLike + Send)) -> RedisResult<Value> {
        socket.req_packed_command(self).await
    }
}

impl Request for (&Pipeline, usize, usize) {
    type Reply = Vec<Value>;

    async fn send_on(self, socket: &mut (impl ConnectionLike + Send)) -> RedisResult<Vec<Value>> {
        socket.req_packed_commands(self.0, self.1, self.2).await
    }
}

impl ConnectionLike for Connection {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        self.send(is_shareable(command), command)
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        self.send(pipeline.cmd_iter().all(is_shareable), (pipeline, offset, count))
    }

    fn get_db(&self) -> i64 {
        self.server.client.get_connection_info().redis_settings().db()
    }
}

fn is_shareable(command: &Cmd) -> bool {
    let mut words = command.args_iter().filter_map(|argument| match argument {
        Arg::Simple(word) => Some(word),
        _ => None,
    });
    let is = |word: &[u8], name: &str| word.eq_ignore_ascii_case(name.as_bytes());
    let Some(name) = words.next() else { return true };
    if is(name, "XREAD") || is(name, "XREADGROUP") {
        return !words.any(|word| is(word, "BLOCK"));
    }
    !UNSHAREABLE.iter().any(|unshareable| is(name, unshareable))
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Connection").field(&self.server.name).finish()
    }
}
