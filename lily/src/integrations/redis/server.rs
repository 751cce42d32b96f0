//! The connection that the whole app shares, and the background task that pings it and reconnects after a failover.
//!
//! Only `follow_primary` replaces the shared socket. Others clone the socket out of `Single::current`, whose lock is
//! never held across an `await`.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use ::redis::{Client, ErrorKind, RedisError, RedisResult, Value};
use lily::database::Monitor;
use lily::{Result, database};
use tokio::time::{sleep, timeout};

use super::RedisConfig;
use super::cluster::Cluster;
use super::dialer::Dialer;
use super::sentinel::Sentinels;
use super::socket::{HEARTBEAT, Socket};
use crate::support::sync::lock;

pub(super) struct Server {
    pub(super) name: String,
    pub(super) dialer: Dialer,
    pub(super) monitor: Arc<Monitor>,
    pub(super) topology: Topology,
    pub(super) is_answering: AtomicBool,
}

pub(super) enum Topology {
    Single(Box<Single>),
    Cluster(Box<Cluster>),
}

/// A server by itself, or the primary that sentinels name.
pub(super) struct Single {
    current: Mutex<(Client, Socket)>,
    /// Whether the server answers `HELLO`, which reports its role. A proxy may even disconnect at that command.
    has_hello: bool,
    /// Sentinels named the server, or it has been a primary. Otherwise a replica is no failure, since an app that was
    /// started on one may only want to read.
    wants_primary: AtomicBool,
    is_demoted: AtomicBool,
    /// A write got `READONLY` since `follow_primary` last checked.
    pub(super) was_refused: AtomicBool,
}

/// The server's answer to `HELLO`.
struct Hello {
    is_cluster: bool,
    is_sentinel: bool,
    is_replica: bool,
}

impl Server {
    pub(super) async fn connect(config: &RedisConfig) -> Result<(Arc<Self>, Option<Sentinels>)> {
        let dialer = Dialer::new(config)?;
        let names: Vec<_> = dialer.nodes.iter().map(|node| node.addr().to_string()).collect();
        let name = format!("Redis at {}", names.join(", "));
        let (host, port) = dialer.addresses().into_iter().next().unwrap_or((names[0].clone(), 0));
        let database = dialer.nodes[0].redis_settings().db().to_string();
        let monitor = Monitor::new("redis", &host, port, &database, None);
        // Count the shared socket as one connection that is always open and in use.
        monitor.open.increment();
        monitor.used.increment();

        let mut sentinels = Sentinels::new(config, &dialer)?;
        let topology = Topology::find(&dialer, sentinels.as_mut()).await;
        let topology = topology.map_err(|error| database::unreachable(&name, error.to_string()))?;
        let is_answering = AtomicBool::new(true);
        Ok((Arc::new(Self { name, dialer, monitor, topology, is_answering }), sentinels))
    }

    pub(super) async fn keep_connected(self: Arc<Self>, sentinels: Option<Sentinels>) {
        let ping = async {
            loop {
                sleep(HEARTBEAT).await;
                let is_answering = matches!(timeout(HEARTBEAT, self.ping()).await, Ok(Ok(())));
                self.is_answering.store(is_answering, Relaxed);
            }
        };
        tokio::join!(ping, self.follow_primary(sentinels));
    }

    /// Replaces the shared socket when it is lost, or no longer leads to the primary. The driver's own manager
    /// learns of a loss only from a request's command, and gives up for good after a refused `AUTH`.
    async fn follow_primary(&self, mut sentinels: Option<Sentinels>) {
        let Topology::Single(single) = &self.topology else { return };
        loop {
            sleep(HEARTBEAT).await;
            let (current, socket) = lock(&single.current).clone();
            let named = match &mut sentinels {
                Some(sentinels) => sentinels.primary(&self.dialer).await.ok(),
                None => None,
            };
            let address = |client: &Client| client.get_connection_info().addr().clone();
            let moved = named.filter(|named| address(named) != address(&current));
            if moved.is_some() {
                // The old primary may still take writes, which would all be lost.
                socket.lost.cancel();
            }
            let was_refused = single.was_refused.swap(false, Relaxed);
            if was_refused || socket.lost.is_cancelled() || single.is_demoted.load(Relaxed) {
                match single.replace(&self.dialer, moved.unwrap_or(current)).await {
                    Ok(()) => self.is_answering.store(true, Relaxed),
                    Err(error) => tracing::debug!(%error, "cannot connect to {}", self.name),
                }
            }
        }
    }

    /// Fails unless every primary answers.
    pub(super) async fn ping(&self) -> RedisResult<()> {
        let single = match &self.topology {
            Topology::Cluster(cluster) => return cluster.ping().await,
            Topology::Single(single) => single,
        };
        let mut socket = single.shared();
        socket.send(&::redis::cmd("PING")).await?.extract_error()?;
        if single.has_hello && single.wants_primary.load(Relaxed) {
            single.is_demoted.store(Hello::of(&mut socket).await?.is_replica, Relaxed);
        }
        if single.is_demoted.load(Relaxed) { Err(is_replica()) } else { Ok(()) }
    }
}

impl Topology {
    async fn find(dialer: &Dialer, sentinels: Option<&mut Sentinels>) -> RedisResult<Self> {
        let has_sentinels = sentinels.is_some();
        let client = match sentinels {
            Some(sentinels) => sentinels.primary(dialer).await?,
            None if dialer.nodes.len() > 1 => return Self::cluster(dialer).await,
            None => dialer.client(dialer.nodes[0].clone())?,
        };
        let mut socket = dialer.open(&client).await?;
        let hello =
            timeout(dialer.time_limit, Hello::of(&mut socket)).await.ok().and_then(Result::ok);
        match hello {
            Some(Hello { is_cluster: true, .. }) => return Self::cluster(dialer).await,
            Some(Hello { is_sentinel: true, .. }) => {
                let mistake = "it is a sentinel, so `redis.sentinel` must name the primary";
                return Err((ErrorKind::InvalidClientConfig, mistake).into());
            }
            Some(_) => {}
            None => socket = dialer.open(&client).await?,
        }
        Ok(Self::Single(Box::new(Single {
            current: Mutex::new((client, socket.with_heartbeat(dialer.time_limit))),
            has_hello: hello.is_some(),
            wants_primary: AtomicBool::new(
                has_sentinels || hello.is_some_and(|hello| !hello.is_replica),
            ),
            is_demoted: AtomicBool::new(false),
            was_refused: AtomicBool::new(false),
        })))
    }

    async fn cluster(dialer: &Dialer) -> RedisResult<Self> {
        // Allow three timeouts, since the driver tries the nodes in turn.
        let connect = timeout(dialer.time_limit * 3, Cluster::connect(dialer));
        Ok(Self::Cluster(Box::new(connect.await.map_err(std::io::Error::from)??)))
    }
}

impl Single {
    pub(super) fn shared(&self) -> Socket {
        lock(&self.current).1.clone()
    }

    pub(super) fn client(&self) -> Client {
        lock(&self.current).0.clone()
    }

    async fn replace(&self, dialer: &Dialer, client: Client) -> RedisResult<()> {
        let (old, mut fresh) =
            (self.shared(), dialer.open(&client).await?.with_heartbeat(dialer.time_limit));
        let found_replica = self.has_hello && Hello::of(&mut fresh).await?.is_replica;
        let is_demoted = self.wants_primary.fetch_or(!found_replica, Relaxed) && found_replica;
        // Switch to a replica only if the old socket is lost. A replica at least serves reads.
        if !found_replica || old.lost.is_cancelled() {
            *lock(&self.current) = (client, fresh);
            old.lost.cancel();
        }
        self.is_demoted.store(is_demoted, Relaxed);
        if is_demoted { Err(is_replica()) } else { Ok(()) }
    }
}

impl Hello {
    async fn of(socket: &mut Socket) -> RedisResult<Self> {
        let reply = socket.send(&::redis::cmd("HELLO")).await?.extract_error()?;
        let fields: HashMap<String, Value> = ::redis::from_redis_value(reply)?;
        let has = |key, text: &str| fields.get(key) == Some(&Value::BulkString(text.into()));
        Ok(Self {
            is_cluster: has("mode", "cluster"),
            is_sentinel: has("mode", "sentinel"),
            is_replica: has("role", "replica"),
        })
    }
}

fn is_replica() -> RedisError {
    (ErrorKind::Client, "the server has become a replica").into()
}
