//! One node of a cluster, as the driver sees it.
//!
//! `Node` works around two habits of the driver. It holds back every command while it pings and connects to the nodes,
//! so one silent node would stall them all: `Node` answers that ping locally, and connects in the background. The
//! driver also resends a command whose socket broke, and so could apply one `INCR` twice: `Node` returns a retryable
//! error only for a command that has not run.
//!
//! The three mutexes (`CLUSTERS`, `Nodes::shared` and `Inner::state`) are never held across an `await`.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use ::redis::aio::ConnectionLike;
use ::redis::cluster::ClusterClientBuilder;
use ::redis::cluster_async::Connect;
use ::redis::{
    AsyncConnectionConfig, Cmd, ConnectionAddr, ErrorKind, IntoConnectionInfo, Pipeline,
    RedisError, RedisFuture, RedisResult, ServerErrorKind, Value,
};
use futures_util::FutureExt;
use futures_util::future::Shared;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::commands::is_named;
use super::dialer::Dialer;
use super::socket::{Request, Socket, error_codes, is_broken, not_connected};
use crate::support::sync::lock;

/// The replies on which the driver sends a whole pipeline again.
const RETRIED: [&str; 7] =
    ["ASK", "CLUSTERDOWN", "LOADING", "MASTERDOWN", "MOVED", "READONLY", "TRYAGAIN"];
/// The minimum interval at which a node that is down makes the driver reload the slot map, to find its replacement.
const REFRESH_INTERVAL: Duration = Duration::from_millis(500);

/// The live clusters. The driver constructs a `Node` from only an address and a login, so Lily gives it a key of this
/// map as the user name. The real login is in the `Dialer`.
static CLUSTERS: Mutex<BTreeMap<String, Weak<Nodes>>> = Mutex::new(BTreeMap::new());

/// What the nodes of one cluster have in common.
pub(super) struct Nodes {
    key: String,
    dialer: Dialer,
    shared: Mutex<Vec<Weak<Inner>>>,
}

impl Nodes {
    pub(super) fn new(dialer: Dialer) -> Arc<Self> {
        let key = fastrand::u128(..).to_string();
        let nodes = Arc::new(Self { key: key.clone(), dialer, shared: Mutex::default() });
        let mut clusters = lock(&CLUSTERS);
        clusters.retain(|_, nodes| nodes.strong_count() > 0);
        clusters.insert(key, Arc::downgrade(&nodes));
        nodes
    }

    /// A builder of the driver's client, which starts from these addresses.
    pub(super) fn client(&self, addresses: Vec<(String, u16)>) -> ClusterClientBuilder {
        ClusterClientBuilder::new(addresses)
            .username(&self.key)
            .connection_timeout(self.dialer.time_limit)
            .min_retry_wait(50)
            .max_retry_wait(1000)
    }

    fn shared(self: &Arc<Self>, address: &(String, u16)) -> Node<true> {
        let mut shared = lock(&self.shared);
        shared.retain(|node| node.strong_count() > 0);
        let known = shared.iter().filter_map(Weak::upgrade).find(|node| node.address == *address);
        Node(known.unwrap_or_else(|| {
            let node = self.node(address.clone(), None);
            shared.push(Arc::downgrade(&node));
            node
        }))
    }

    fn node(self: &Arc<Self>, address: (String, u16), shared: Option<Node<true>>) -> Arc<Inner> {
        Arc::new(Inner { nodes: Arc::clone(self), address, shared, state: Mutex::default() })
    }
}

/// A connection to one node. If it is private (`IS_SHARED` is false) it never reconnects, since a new socket would have
/// lost any `WATCH`.
#[derive(Clone)]
pub(super) struct Node<const IS_SHARED: bool>(Arc<Inner>);

struct Inner {
    nodes: Arc<Nodes>,
    address: (String, u16),
    /// For a private node, the shared node at the same address. A socket cannot be pinged during a blocking command, so
    /// the private socket counts as lost when the shared one is.
    shared: Option<Node<true>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The latest attempt to connect.
    attempt: Option<Shared<RedisFuture<'static, Socket>>>,
    /// An earlier socket or attempt has failed, so commands fail at once instead of waiting for `attempt`.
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

    /// Like `socket`, but waits for the new attempt that follows a loss.
    async fn next_socket(&self) -> RedisResult<Socket> {
        let failure = match self.socket().await {
            Ok(socket) => return Ok(socket),
            Err(failure) => failure,
        };
        let attempt = lock(&self.0.state).attempt.clone();
        attempt.ok_or(failure)?.await
    }

    fn connect(&self) -> Shared<RedisFuture<'static, Socket>> {
        let Inner { nodes, address: (host, port), shared, .. } = &*self.0;
        let (nodes, shared, node) =
            (Arc::clone(nodes), shared.clone(), nodes.dialer.node_at(host, *port));
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            let (dialer, client) = (&nodes.dialer, nodes.dialer.client(node)?);
            let Some(shared) = shared else {
                return Ok(dialer.open(&client).await?.with_heartbeat(dialer.time_limit));
            };
            let open = async {
                let lost = shared.next_socket().await?.lost.child_token();
                let mut socket = dialer.open(&client).await?;
                socket.lost = lost;
                Ok(socket)
            };
            // Half of the timeout, so that a silent node leaves the driver time to try the next.
            timeout(dialer.time_limit / 2, open).await.map_err(io::Error::from)?
        }));
        async move { task.await.map_err(io::Error::from)? }.boxed().shared()
    }

    /// The error for a node that is down. Its kind steers the driver: `TryAgain` makes it retry later, and `ReadOnly`
    /// makes it reload the slot map first.
    fn down(&self, cause: &RedisError) -> RedisError {
        let last = &mut lock(&self.0.state).last_refresh;
        let kind = if last.is_none_or(|last| last.elapsed() > REFRESH_INTERVAL) {
            *last = Some(Instant::now());
            ServerErrorKind::ReadOnly
        } else {
            ServerErrorKind::TryAgain
        };
        (
            kind.into(),
            "a node is down",
            format!("{}:{}: {cause}", self.0.address.0, self.0.address.1),
        )
            .into()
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
    fn connect_with_config<'a, T>(info: T, _: AsyncConnectionConfig) -> RedisFuture<'a, Self>
    where
        T: IntoConnectionInfo + Send + 'a,
    {
        let node = info.into_connection_info().and_then(|info| {
            let key = info.redis_settings().username().unwrap_or_default();
            let nodes = lock(&CLUSTERS).get(key).and_then(Weak::upgrade);
            let (Some(nodes), ConnectionAddr::Tcp(host, port)) = (nodes, info.addr()) else {
                return Err(not_connected("the cluster is closed"));
            };
            let address = (host.clone(), *port);
            let shared = nodes.shared(&address);
            Ok(Self(if IS_SHARED { shared.0 } else { nodes.node(address, Some(shared)) }))
        });
        Box::pin(std::future::ready(node))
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
        self.0.nodes.dialer.nodes[0].redis_settings().db()
    }
}
