//! One node of a cluster, as the driver sees it.
//!
//! The driver holds back every command while it checks and connects to the nodes, so one silent node would stall
//! them all. So a node answers that check itself, and connects in the background. The driver also sends a command
//! again if its socket breaks, and so could count one `INCR` twice. Here it can do so only with one that has not run.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ::redis::aio::{ConnectionLike, MultiplexedConnection};
use ::redis::cluster_async::Connect;
use ::redis::{
    AsyncConnectionConfig, Cmd, ConnectionInfo, ErrorKind, IntoConnectionInfo, Pipeline,
    RedisError, RedisFuture, RedisResult, ServerErrorKind, Value,
};
use futures_util::FutureExt;
use futures_util::future::Shared;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::commands::is_named;
use super::socket::{Request, Socket, error_codes, is_broken};
use crate::outbound::limits;
use crate::sync::lock;

/// The replies on which the driver sends a whole pipeline again.
const RETRIED: [&str; 7] =
    ["ASK", "CLUSTERDOWN", "LOADING", "MASTERDOWN", "MOVED", "READONLY", "TRYAGAIN"];
/// How often a node that is down has the driver look for its successor.
const REFRESH_INTERVAL: Duration = Duration::from_millis(500);

/// One that is not shared may block, so it is not pinged. It never connects again, since it would lack a `WATCH`.
#[derive(Clone)]
pub(super) struct Node<const IS_SHARED: bool>(Arc<Inner>);

struct Inner {
    info: ConnectionInfo,
    config: AsyncConnectionConfig,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The latest attempt to connect.
    attempt: Option<Shared<RedisFuture<'static, Socket>>>,
    /// An earlier socket or attempt has failed, so commands do not wait for this one.
    has_failed: bool,
    last_refresh: Option<Instant>,
}

impl<const IS_SHARED: bool> Node<IS_SHARED> {
    async fn socket(&self) -> RedisResult<Socket> {
        let lost = || RedisError::from(io::Error::from(io::ErrorKind::NotConnected));
        let first = {
            let State { attempt, has_failed, .. } = &mut *lock(&self.0.state);
            let attempt = attempt.get_or_insert_with(|| self.connect());
            match attempt.clone().now_or_never() {
                Some(Ok(socket)) if !socket.lost.is_cancelled() => return Ok(socket),
                Some(ended) => {
                    if IS_SHARED {
                        (*attempt, *has_failed) = (self.connect(), true);
                    }
                    return Err(ended.err().unwrap_or_else(lost));
                }
                None if *has_failed => return Err(lost()),
                None => attempt.clone(),
            }
        };
        first.await
    }

    fn connect(&self) -> Shared<RedisFuture<'static, Socket>> {
        let connect =
            MultiplexedConnection::connect_with_config(self.0.info.clone(), self.0.config.clone());
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            let socket = Socket::new(connect.await?);
            // The driver passes none of Lily's settings on.
            Ok(if IS_SHARED { socket.with_heartbeat(limits::connect_timeout()) } else { socket })
        }));
        async move { task.await.map_err(io::Error::from)? }.boxed().shared()
    }

    /// Its kind makes the driver try again later, and now and then read the slots first.
    fn down(&self, cause: &RedisError) -> RedisError {
        let last = &mut lock(&self.0.state).last_refresh;
        let kind = if last.is_none_or(|last| last.elapsed() > REFRESH_INTERVAL) {
            *last = Some(Instant::now());
            ServerErrorKind::ReadOnly
        } else {
            ServerErrorKind::TryAgain
        };
        (kind.into(), "a node is down", format!("{}: {cause}", self.0.info.addr())).into()
    }

    async fn send<R: Request>(&self, request: R) -> RedisResult<R::Reply> {
        let mut socket = self.socket().await.map_err(|cause| {
            // While it reads the slots, the driver goes on to the next node only after an I/O error.
            let is_about_slots = request.commands().any(|command| is_named(command, "CLUSTER"));
            if cause.is_io_error() && !is_about_slots { self.down(&cause) } else { cause }
        })?;
        let failure = match socket.send(request).await {
            Err(error) if is_broken(&error) => {
                "the connection was lost, and the command may have run"
            }
            Ok(reply) if has_run_in_part(R::values(&reply)) => {
                "the slot moved, and only part of the pipeline ran"
            }
            result => return result,
        };
        Err((ErrorKind::Client, failure).into())
    }
}

fn has_run_in_part(values: &[Value]) -> bool {
    error_codes(values).any(|code| RETRIED.contains(&code))
        && error_codes(values).count() < values.len()
}

impl<const IS_SHARED: bool> Connect for Node<IS_SHARED> {
    fn connect_with_config<'a, T>(info: T, config: AsyncConnectionConfig) -> RedisFuture<'a, Self>
    where
        T: IntoConnectionInfo + Send + 'a,
    {
        let node = |info| Self(Arc::new(Inner { info, config, state: Mutex::default() }));
        Box::pin(std::future::ready(info.into_connection_info().map(node)))
    }
}

impl<const IS_SHARED: bool> ConnectionLike for Node<IS_SHARED> {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        if is_named(command, "PING") && command.args_iter().len() == 1 {
            return Box::pin(std::future::ready(Ok(Value::SimpleString("PONG".to_owned()))));
        }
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
        self.0.info.redis_settings().db()
    }
}
