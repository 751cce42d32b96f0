use std::sync::Arc;
use std::{fmt, io, mem};

use ::redis::aio::ConnectionLike;
use ::redis::cluster_async::ClusterConnection;
use ::redis::{Cmd, ErrorKind, Pipeline, RedisFuture, RedisResult, Value};
use tokio::time::timeout;

use super::cluster::Node;
use super::commands::{is_shareable, is_wait, with_name};
use super::server::{Server, Topology};
use super::socket::{Request, Socket, error_codes, is_broken, not_connected};
use crate::telemetry::database::{Monitor, OTHER};
use crate::{CancellationToken, Cancelled};

/// A connection for one piece of work, on which all of the driver's commands, pipelines and scripts run.
///
/// It begins on the connection that the whole app shares. From its first command that is not known to be safe
/// there, such as `BLPOP` or `WATCH`, it has a socket of its own, which is closed if a command is cancelled or
/// dropped. So it holds up no one else.
///
/// A command that was cancelled, or whose socket was lost, may still have run. It is never sent twice.
pub struct Connection {
    server: Arc<Server>,
    state: State,
    /// The shared socket that took its first command, and so any writes that a later `WAIT` asks about.
    written_on: Option<Socket>,
    has_shared: bool,
    token: CancellationToken,
}

enum State {
    Shared,
    Own(Box<Own>),
    /// Another socket would not do, since it would lack a `WATCH`.
    Closed,
}

struct Own {
    socket: OwnSocket,
    monitor: Arc<Monitor>,
}

enum OwnSocket {
    Single(Socket),
    Cluster(ClusterConnection<Node<false>>),
}

impl Connection {
    pub(super) fn new(server: Arc<Server>, token: CancellationToken) -> Self {
        Self { server, state: State::Shared, written_on: None, has_shared: false, token }
    }

    async fn send<R: Request>(&mut self, request: R) -> RedisResult<R::Reply> {
        let operation = self.server.monitor.operation(|| {
            let mut commands = request.commands();
            let name = match (commands.next(), commands.next()) {
                (Some(command), None) => with_name(command, str::to_owned),
                _ => "PIPELINE".to_owned(),
            };
            (name, None, None)
        });
        let token = self.token.clone();
        let Some(reply) = token.run_until_cancelled(self.route(request)).await else {
            return Err(io::Error::other(Cancelled::BY_TOKEN).into());
        };
        let code = match &reply {
            Ok(reply) => error_codes(R::values(reply)).next(),
            Err(error) => error.code().or(Some(OTHER)),
        };
        if let (Some("READONLY"), Topology::Single(single)) = (code, &self.server.topology) {
            single.note_replica();
        }
        operation.end(|| code.map(str::to_owned));
        reply
    }

    async fn route<R: Request>(&mut self, request: R) -> RedisResult<R::Reply> {
        if !matches!(self.state, State::Shared) || !request.commands().all(is_shareable) {
            return Box::pin(self.send_alone(request)).await;
        }
        self.has_shared = true;
        match &self.server.topology {
            Topology::Cluster(cluster) => request.send_on(&mut cluster.shared.clone()).await,
            Topology::Single(single) => {
                let mut shared = single.shared();
                let reply = shared.send(request).await;
                self.written_on.get_or_insert(shared);
                reply
            }
        }
    }

    async fn send_alone<R: Request>(&mut self, request: R) -> RedisResult<R::Reply> {
        // As a socket's first command, `WAIT` can only be about writes that went another way.
        let is_first = matches!(self.state, State::Shared);
        let asks_about_shared = self.has_shared && request.commands().any(is_wait)
            || is_first && request.commands().next().is_some_and(is_wait);
        if matches!(self.server.topology, Topology::Cluster(_)) {
            refuse_in_cluster(request, asks_about_shared)?;
        }
        // Taken out, so that dropping this future closes it.
        let mut own = match mem::replace(&mut self.state, State::Closed) {
            State::Own(own) => own,
            State::Shared => Own::open(&self.server).await?,
            State::Closed => {
                return Err(not_connected("an earlier command on this connection did not finish"));
            }
        };
        let reply = match &mut own.socket {
            OwnSocket::Cluster(cluster) => request.send_on(cluster).await,
            OwnSocket::Single(socket) => {
                if asks_about_shared {
                    self.catch_up(socket).await?;
                }
                socket.send(request).await
            }
        };
        if !reply.as_ref().is_err_and(|error| is_broken(error) || error.kind() == ErrorKind::Client)
        {
            self.state = State::Own(own);
        }
        reply
    }

    /// `WAIT` counts only its own socket's writes. So a key is set behind the shared socket's, and deleted on
    /// `own`. That is a later write than all of those, and shows that both sockets have one server.
    async fn catch_up(&mut self, own: &mut Socket) -> RedisResult<()> {
        let Topology::Single(single) = &self.server.topology else { return Ok(()) };
        let mut shared = self.written_on.take().unwrap_or_else(|| single.shared());
        let key = format!("lily:wait:{}", fastrand::u64(..));
        shared.send(&Cmd::set_ex(&key, "", 60)).await?.extract_error()?;
        if own.send(&Cmd::del(&key)).await?.extract_error()? == Value::Int(0) {
            return Err(not_connected("the writes to wait for went to another server"));
        }
        self.has_shared = false;
        Ok(())
    }
}

/// A command without a key has no node, so the driver would send it where it means nothing.
fn refuse_in_cluster(request: impl Request, asks_about_shared: bool) -> RedisResult<()> {
    let mistake = if asks_about_shared {
        "in a cluster, send WAIT in one pipeline with its writes, on a new connection"
    } else if request.commands().any(|command| with_name(command, |name| name == "MULTI")) {
        "in a cluster, use an atomic pipeline in place of MULTI"
    } else {
        return Ok(());
    };
    Err((ErrorKind::Client, mistake).into())
}

impl Own {
    async fn open(Server { dialer, monitor, topology, .. }: &Server) -> RedisResult<Box<Self>> {
        let wait = monitor.wait();
        let socket = match topology {
            Topology::Cluster(cluster) => {
                let open = timeout(dialer.patience, cluster.open_own());
                OwnSocket::Cluster(open.await.map_err(io::Error::from)??)
            }
            Topology::Single(single) => {
                // It cannot be pinged while it blocks, so it shares the fate of the socket that can.
                let lost = single.shared().lost.child_token();
                let mut socket = dialer.open(&single.client()).await?;
                socket.lost = lost;
                OwnSocket::Single(socket)
            }
        };
        wait.end();
        monitor.open.enter();
        monitor.used.enter();
        Ok(Box::new(Self { socket, monitor: Arc::clone(monitor) }))
    }
}

impl Drop for Own {
    fn drop(&mut self) {
        self.monitor.used.leave();
        self.monitor.open.leave();
    }
}

impl ConnectionLike for Connection {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        Box::pin(self.send(command))
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        Box::pin(self.send((pipeline, offset, count)))
    }

    fn get_db(&self) -> i64 {
        self.server.dialer.nodes[0].redis_settings().db()
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Connection").field(&self.server.name).finish()
    }
}
