//! Redis Cluster. The driver routes each command, and follows failovers and resharding.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use ::redis::cluster_async::ClusterConnection;
use ::redis::cluster_routing::{Route, SingleNodeRoutingInfo, SlotAddr};
use ::redis::{AsyncTypedCommands, ErrorKind, RedisResult, Value};
use tokio::time::Instant;

use super::commands::{is_named, words};
use super::dialer::Dialer;
use super::node::{Node, Nodes};
use super::socket::Request;
use crate::support::sync::lock;

const PRIMARIES_LIFE: Duration = Duration::from_secs(10);

pub(super) struct Cluster {
    pub(super) shared: ClusterConnection<Node<true>>,
    nodes: Arc<Nodes>,
    /// The primaries' addresses, and when they were read. A private connection starts from these, since the configured
    /// nodes may be gone.
    primaries: Mutex<(Vec<(String, u16)>, Instant)>,
}

impl Cluster {
    pub(super) async fn connect(dialer: &Dialer) -> RedisResult<Self> {
        let (nodes, addresses) = (Nodes::new(dialer.clone()), dialer.addresses());
        let client = nodes.client(addresses.clone()).build()?;
        let shared = client.get_async_generic_connection().await?;
        let cluster = Self { shared, nodes, primaries: Mutex::new((addresses, Instant::now())) };
        cluster.read_primaries().await.map(|()| cluster)
    }

    /// Fails unless every primary answers. The `PING` has a message, since a [`Node`] answers a bare one locally.
    pub(super) async fn ping(&self) -> RedisResult<()> {
        self.shared.clone().ping_message("lily").await?;
        let is_due = lock(&self.primaries).1.elapsed() > PRIMARIES_LIFE;
        if is_due { self.read_primaries().await } else { Ok(()) }
    }

    async fn read_primaries(&self) -> RedisResult<()> {
        let mut shared = self.shared.clone();
        let ranges: Vec<Vec<Value>> =
            ::redis::cmd("CLUSTER").arg("SLOTS").query_async(&mut shared).await?;
        let primary = |range: &Vec<Value>| match range.get(2)?.as_sequence()? {
            [Value::BulkString(host), Value::Int(port), ..] if !host.is_empty() => {
                Some((String::from_utf8(host.clone()).ok()?, (*port).try_into().ok()?))
            }
            _ => None,
        };
        let found: Vec<_> = ranges.iter().filter_map(primary).collect();
        let (primaries, read) = &mut *lock(&self.primaries);
        *read = Instant::now();
        if !found.is_empty() {
            *primaries = found;
        }
        Ok(())
    }

    pub(super) async fn open_own(&self) -> RedisResult<PrivateCluster> {
        // No retries: a retry could go to another node, which would not have the caller's `WATCH`.
        let client = self.nodes.client(lock(&self.primaries).0.clone()).retries(0).build()?;
        Ok(PrivateCluster { nodes: client.get_async_generic_connection().await?, watched: None })
    }
}

/// Rejects commands that the driver would route to a node where they give a wrong result. `waits_for_shared_writes` means
/// that the request has a `WAIT` for writes that may have gone over the shared connection.
pub(super) fn check(request: impl Request, waits_for_shared_writes: bool) -> RedisResult<()> {
    let has = |name| request.commands().any(|command| is_named(command, name));
    let mistake = if waits_for_shared_writes {
        "in a cluster, send WAIT in one pipeline with its writes, on a new connection"
    } else if has("MULTI") {
        "in a cluster, use an atomic pipeline in place of MULTI"
    } else if has("SCAN") {
        "in a cluster, SCAN would get each page from another node"
    } else {
        return Ok(());
    };
    Err((ErrorKind::Client, mistake).into())
}

/// A cluster connection that is private to one caller, with sockets to the nodes that the caller uses.
pub(super) struct PrivateCluster {
    nodes: ClusterConnection<Node<false>>,
    /// The slot of the keys under `WATCH`. The transaction must go to that slot's node, or the `WATCH` has no effect.
    watched: Option<Route>,
}

impl PrivateCluster {
    pub(super) async fn send<R: Request>(&mut self, request: R) -> RedisResult<R::Reply> {
        for command in request.commands() {
            self.watched.take_if(|_| is_named(command, "UNWATCH"));
            for key in words(command).skip(1).filter(|_| is_named(command, "WATCH")) {
                let route = Route::with_key(key, SlotAddr::Master);
                if *self.watched.get_or_insert(route) != route {
                    return Err((
                        ErrorKind::Client,
                        "in a cluster, the keys to WATCH must share a slot",
                    )
                        .into());
                }
            }
        }
        let transaction = request.transaction();
        match transaction.zip(self.watched.take_if(|_| transaction.is_some())) {
            Some(((pipeline, offset, count), route)) => {
                let node = SingleNodeRoutingInfo::SpecificNode(route);
                self.nodes.route_pipeline(pipeline.clone(), offset, count, node).await.map(R::reply)
            }
            None => request.send_on(&mut self.nodes).await,
        }
    }
}
