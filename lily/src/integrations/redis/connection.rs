//! The connection that callers use. It sends each command over the shared socket or over a private one.

use std::sync::Arc;
use std::{fmt, io, mem};

use ::redis::aio::ConnectionLike;
use ::redis::{Cmd, Pipeline, RedisFuture, RedisResult, Value};
use lily::database::{Description, Monitor, OTHER};
use lily::{CancellationToken, Cancelled};
use tokio::time::timeout;

use super::cluster::{self, PrivateCluster};
use super::commands::{is_named, is_shareable, is_wait, with_name};
use super::server::{Server, Topology};
use super::socket::{Request, Socket, error_codes, not_connected};

/// A connection for one piece of work, on which all of the driver's commands, pipelines and scripts run.
///
/// It starts on the socket that the whole app shares. From its first command that is not known to be safe there, such
/// as `BLPOP` or `WATCH`, it uses a private socket, so that it blocks no other caller. The private socket is closed if
/// a command is cancelled or its future is dropped, and later commands on this connection then fail.
///
/// A command that was cancelled, or whose socket was lost, may still have run. It is never sent twice.
pub struct Connection {
    server: Arc<Server>,
    state: State,
    /// The shared socket that took the first command, and so any writes that a later `WAIT` refers to.
    written_on: Option<Socket>,
    has_shared: bool,
    token: CancellationToken,
}

enum State {
    Shared,
    Own(Box<Own>),
    /// The private socket is gone. It is not replaced, since a new one would have lost any `WATCH`.
    Closed,
}

struct Own {
    socket: PrivateSocket,
    /// The last `SELECT` that was sent on this socket.
    selection: Option<Cmd>,
    monitor: Arc<Monitor>,
}

enum PrivateSocket {
    Single(Socket),
    Cluster(PrivateCluster),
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
        // A script can begin its error with any word, which may be user data. Record only what looks like a code.
        let is_code =
            |code: &&str| code.len() <= 16 && code.bytes().all(|byte| byte.is_ascii_uppercase());
        operation.end(|| code.map(|code| Some(code).filter(is_code).unwrap_or(OTHER).to_owned()));
        reply
    }

    async fn route<R: Request>(&mut self, request: R) -> RedisResult<R::Reply> {
        if !matches!(self.state, State::Shared) || !request.commands().all(is_shareable) {
            return Box::pin(self.send_private(request)).await;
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

    async fn send_private<R: Request>(&mut self, request: R) -> RedisResult<R::Reply> {
        // `WAIT` covers only its own socket's writes. Those are sure to be all of the caller's only if nothing went
        // over the shared socket, and the `WAIT` follows other commands in its pipeline.
        let waits_for_shared_writes = self.has_shared && request.commands().any(is_wait)
            || request.commands().next().is_some_and(is_wait);
        if matches!(self.server.topology, Topology::Cluster(_)) {
            cluster::check(request, waits_for_shared_writes)?;
        }
        // Leave `Closed` in place while the command runs, so that dropping this future closes the socket.
        let mut own = match mem::replace(&mut self.state, State::Closed) {
            State::Own(own) => own,
            State::Shared => Own::open(&self.server).await?,
            State::Closed => {
                return Err(not_connected("an earlier command on this connection did not finish"));
            }
        };
        let (reply, is_sound);
        match &mut own.socket {
            PrivateSocket::Cluster(cluster) => {
                reply = cluster.send(request).await;
                // After a redirection or a lost socket the driver switches sockets, so any error ends this connection.
                is_sound = reply.is_ok();
            }
            PrivateSocket::Single(socket) => {
                let send = async {
                    if waits_for_shared_writes {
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

    /// Makes a `WAIT` on `own` cover the writes on the shared socket, although `WAIT` counts only its own socket's.
    /// This sets a key on the shared socket and deletes it on `own`. The deletion comes after all the shared socket's
    /// writes, and its success shows that both sockets reach the same server.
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
                let open = timeout(dialer.time_limit, cluster.open_own());
                PrivateSocket::Cluster(open.await.map_err(io::Error::from)??)
            }
            Topology::Single(single) => {
                // A socket cannot be pinged during a blocking command, so it counts as lost when the shared one is.
                let lost = single.shared().lost.child_token();
                let mut socket = dialer.open(&single.client()).await?;
                socket.lost = lost;
                PrivateSocket::Single(socket)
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
