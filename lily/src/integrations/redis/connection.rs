use std::sync::Arc;
use std::{fmt, io, mem};

use ::redis::aio::ConnectionLike;
use ::redis::{Cmd, Pipeline, RedisFuture, RedisResult, Value};
use lily::database::{Description, Monitor, OTHER};
use lily::{CancellationToken, Cancelled};
use tokio::time::timeout;

use super::cluster::{self, OwnCluster};
use super::commands::{is_named, is_shareable, is_wait, with_name};
use super::server::{Server, Topology};
use super::socket::{Request, Socket, error_codes, not_connected};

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
    /// The last `SELECT` that it was sent.
    selection: Option<Cmd>,
    monitor: Arc<Monitor>,
}

enum OwnSocket {
    Single(Socket),
    Cluster(OwnCluster),
}

impl Connection {
    pub(super) fn new(server: Arc<Server>, token: CancellationToken) -> Self {
        Self { server, state: State::Shared, written_on: None, has_shared: false, token }
    }

    async fn send<R: Request>(&mut self, request: R) -> RedisResult<R::Reply> {
        let operation = self.server.monitor.operation(|| {
            let mut commands = request.commands();
            let name = match (commands.next(), commands.next()) {
                _ if request.transaction().is_some() => "MULTI".to_owned(),
                (Some(command), None) => with_name(command, str::to_owned),
                _ => "PIPELINE".to_owned(),
            };
            Description::named(name)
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
            single.was_refused.store(true, std::sync::atomic::Ordering::Relaxed);
        }
        // A script's error begins with any word that it likes, which may be data.
        let is_code =
            |code: &&str| code.len() <= 16 && code.bytes().all(|byte| byte.is_ascii_uppercase());
        operation.end(|| code.map(|code| Some(code).filter(is_code).unwrap_or(OTHER).to_owned()));
        reply
    }

    async fn route<R: Request>(&mut self, request: R) -> RedisResult<R::Reply> {
        if !matches!(self.state, State::Shared) || !request.commands().all(is_shareable) {
            return Box::pin(self.send_alone(request)).await;
        }
        self.has_shared = true;
        match &self.server.topology {
            Topology::Cluster(cluster) => {
                cluster::check(request, false)?;
                if request.commands().any(|command| is_named(command, "PING")) {
                    cluster.ping().await?;
                }
                request.send_on(&mut cluster.shared.clone()).await
            }
            Topology::Single(single) => {
                let mut shared = single.shared();
                let reply = shared.send(request).await;
                self.written_on.get_or_insert(shared);
                reply
            }
        }
    }

    async fn send_alone<R: Request>(&mut self, request: R) -> RedisResult<R::Reply> {
        // Only a new connection's pipeline is sure to hold all the writes that its `WAIT` asks about.
        let asks_about_shared = self.has_shared && request.commands().any(is_wait)
            || request.commands().next().is_some_and(is_wait);
        if matches!(self.server.topology, Topology::Cluster(_)) {
            cluster::check(request, asks_about_shared)?;
        }
        // Taken out, so that dropping this future closes it.
        let mut own = match mem::replace(&mut self.state, State::Closed) {
            State::Own(own) => own,
            State::Shared => Own::open(&self.server).await?,
            State::Closed => {
                return Err(not_connected("an earlier command on this connection did not finish"));
            }
        };
        let (reply, is_sound);
        match &mut own.socket {
            OwnSocket::Cluster(cluster) => {
                reply = cluster.send(request).await;
                // After a redirection or a loss, the driver goes on with other sockets.
                is_sound = reply.is_ok();
            }
            OwnSocket::Single(socket) => {
                let send = async {
                    if asks_about_shared {
                        self.catch_up(socket, own.selection.as_ref()).await?;
                    }
                    socket.send(request).await
                };
                reply = send.await;
                is_sound = !socket.lost.is_cancelled();
            }
        }
        if let Some(select) = request.commands().filter(|it| is_named(it, "SELECT")).last() {
            own.selection = Some(select.clone());
        }
        if is_sound {
            self.state = State::Own(own);
        }
        reply
    }

    /// `WAIT` counts only its own socket's writes. So a key is set behind the shared socket's, and deleted on
    /// `own`. That is a later write than all of those, and shows that both sockets have one server.
    async fn catch_up(&mut self, own: &mut Socket, selection: Option<&Cmd>) -> RedisResult<()> {
        let Topology::Single(single) = &self.server.topology else { return Ok(()) };
        let mut shared = self.written_on.take().unwrap_or_else(|| single.shared());
        let key = format!("lily:wait:{}", fastrand::u64(..));
        shared.send(&Cmd::set_ex(&key, "", 60)).await?.extract_error().map_err(|error| {
            (error.kind(), "WAIT needs to write a key under `lily:wait:`", error.to_string())
        })?;
        let mut delete = Pipeline::new();
        match selection {
            Some(back) => {
                delete.cmd("SELECT").arg(self.get_db()).del(&key).add_command(back.clone())
            }
            None => delete.del(&key),
        };
        let replies = own.send((&delete, 0, delete.len())).await?;
        if !replies.contains(&Value::Int(1)) {
            Value::Array(replies).extract_error()?;
            return Err(not_connected("the writes to wait for went to another server"));
        }
        self.has_shared = false;
        Ok(())
    }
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
        monitor.open.increment();
        monitor.used.increment();
        Ok(Box::new(Self { socket, selection: None, monitor: Arc::clone(monitor) }))
    }
}

impl Drop for Own {
    fn drop(&mut self) {
        self.monitor.used.decrement();
        self.monitor.open.decrement();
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
