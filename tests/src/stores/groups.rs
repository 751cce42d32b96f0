//! Servers that replicate: Redis with a replica, with sentinels or as a cluster, and a MongoDB replica set.

use lily::mongodb::bson::doc;
use lily::mongodb::mongodb::Client;
use lily::redis::redis::{self, FromRedisValue, RedisResult};

use super::{PASSWORD, Server, Store, free_port};
use crate::until;

/// Servers that belong together.
pub struct Group(pub Vec<Server>);

/// Runs a command, whose words are separated by spaces, on a connection that is none of Lily's.
pub async fn redis_command<T: FromRedisValue>(server: &Server, line: &str) -> RedisResult<T> {
    let client = redis::Client::open(server.url.as_str())?;
    let mut command = redis::Cmd::new();
    command.arg(line.split(' ').collect::<Vec<_>>());
    command.query_async(&mut client.get_multiplexed_async_connection().await?).await
}

async fn redis_says(server: &Server, line: &str, text: &str) -> bool {
    redis_command::<String>(server, line).await.is_ok_and(|answer| answer.contains(text))
}

impl Group {
    /// A primary, and its replica.
    pub async fn redis_pair() -> Self {
        let primary = Server::own(Store::Redis, false).await;
        let follow = format!("--replicaof 127.0.0.1 {}", primary.port());
        let replica = Server::with(Store::Redis, &follow).await;
        until("the replica", async || redis_says(&primary, "INFO", "state=online").await).await;
        Self(vec![primary, replica])
    }

    /// Three sentinels that watch this pair, under the name `shop`.
    pub async fn sentinels(&self) -> Self {
        let mut sentinels = Vec::new();
        for _ in 0..3 {
            let mut sentinel = Server::stopped(Store::Redis, false);
            let (port, primary) = (sentinel.port(), self.0[0].port());
            let settings = format!(
                "port {port}\nbind 127.0.0.1\nsentinel monitor shop 127.0.0.1 {primary} 2\n\
                 sentinel auth-pass shop {PASSWORD}\nsentinel down-after-milliseconds shop 1000\n\
                 sentinel failover-timeout shop 2000\n"
            );
            sentinel.write("sentinel.conf", &settings);
            sentinel.url = format!("redis://127.0.0.1:{port}");
            sentinel.own.as_mut().unwrap().other =
                Some(("redis-server", "sentinel.conf --sentinel"));
            sentinels.push(sentinel.started().await);
        }
        for sentinel in &sentinels {
            let has_met = async || redis_says(sentinel, "INFO", "slaves=1,sentinels=3").await;
            until("the sentinels to meet", has_met).await;
        }
        Self(sentinels)
    }

    /// Three primaries, each with a third of the slots, and last a replica of the first.
    pub async fn redis_cluster() -> Self {
        let mut nodes: Vec<Server> = Vec::new();
        let first_bus = free_port();
        for index in 0..4 {
            let bus = if index == 0 { first_bus } else { free_port() };
            let options =
                format!("--cluster-enabled yes --cluster-port {bus} --cluster-node-timeout 1500");
            let node = Server::with(Store::Redis, &options).await;
            let mut lines = vec![format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1)];
            if let Some(slots) = ["0 5460", "5461 10922", "10923 16383"].get(index) {
                lines.push(format!("CLUSTER ADDSLOTSRANGE {slots}"));
            }
            lines.extend(
                nodes.first().map(|it| format!("CLUSTER MEET 127.0.0.1 {} {first_bus}", it.port())),
            );
            for line in lines {
                redis_command::<()>(&node, &line).await.unwrap();
            }
            nodes.push(node);
        }
        let first: String = redis_command(&nodes[0], "CLUSTER MYID").await.unwrap();
        let follow = format!("CLUSTER REPLICATE {first}");
        until("a replica", async || redis_says(&nodes[3], &follow, "OK").await).await;
        until("its data", async || redis_says(&nodes[0], "INFO", "state=online").await).await;
        for node in &nodes {
            until("the cluster", async || redis_says(node, "CLUSTER INFO", "state:ok").await).await;
            until("the roles", async || redis_says(node, "CLUSTER NODES", "slave").await).await;
        }
        Self(nodes)
    }

    /// A MongoDB replica set, which notices a lost primary within three seconds.
    pub async fn replica_set(size: usize) -> Self {
        let member = |_| Server::with(Store::Mongo, "--replSet lily --oplogSize 16");
        let set = Self(futures_util::future::join_all((0..size).map(member)).await);
        let member = |(id, it): (i32, &Server)| doc! { "_id": id, "host": format!("localhost:{}", it.port()) };
        let settings = doc! {
            "_id": "lily",
            "members": (0..).zip(&set.0).map(member).collect::<Vec<_>>(),
            "settings": { "electionTimeoutMillis": 3000, "heartbeatIntervalMillis": 500 },
        };
        let first = direct(&set.0[0]).await.database("admin");
        first.run_command(doc! { "replSetInitiate": settings }).await.unwrap();
        until("a primary", async || set.primary().await.is_some()).await;
        set
    }

    /// The replica set's URL.
    pub fn mongodb_url(&self) -> String {
        let hosts: Vec<_> = self.0.iter().map(|it| format!("localhost:{}", it.port())).collect();
        format!("mongodb://{}/lily?replicaSet=lily", hosts.join(","))
    }

    /// The place of the replica set's primary.
    pub async fn primary(&self) -> Option<usize> {
        for (index, member) in self.0.iter().enumerate() {
            let hello =
                direct(member).await.database("admin").run_command(doc! { "hello": 1 }).await;
            if hello.is_ok_and(|hello| hello.get_bool("isWritablePrimary").unwrap()) {
                return Some(index);
            }
        }
        None
    }
}

async fn direct(member: &Server) -> Client {
    let url = format!("{}?directConnection=true&serverSelectionTimeoutMS=2000", member.url);
    Client::with_uri_str(url).await.unwrap()
}
