//! Redis with a replica, under Sentinel and as a cluster.

use futures_util::future::join_all;
use lily::prelude::*;
use lily::redis::{AsyncTypedCommands, Connection, Redis, RedisConfig, redis};
use lily_tests::stores::{Group, PASSWORD, Proxy, Server, Store, redis_command};
use lily_tests::{ms, until};

use crate::common::{never, within};

async fn connect(url: &str, configure: impl FnOnce(&mut RedisConfig)) -> Redis {
    let mut config = RedisConfig::new(url);
    (config.connect_timeout, config.readiness) = (ms(2000), true);
    configure(&mut config);
    Redis::new(config.into()).await.unwrap()
}

fn fresh(redis: &Redis) -> Connection {
    redis.connection(&CancellationToken::new())
}

async fn wait(connection: &mut Connection, milliseconds: u32) -> redis::RedisResult<u32> {
    redis::cmd("WAIT").arg(1).arg(milliseconds).query_async(connection).await
}

#[tokio::test]
#[ignore = "needs Redis's program"]
async fn wait_counts_the_writes_that_went_by_the_shared_socket() {
    let pair = Group::redis_pair().await;
    for server in &pair.0 {
        redis_command::<()>(server, "CONFIG SET appendonly yes").await.unwrap();
    }
    let redis = connect(&pair.0[0].url, |_| {}).await;
    let mut connection = fresh(&redis);
    connection.set("a", 1).await.unwrap();
    assert_eq!(wait(&mut connection, 10_000).await.unwrap(), 1);

    let mut kept = fresh(&redis);
    redis::cmd("SELECT").arg(1).exec_async(&mut kept).await.unwrap();
    assert_eq!(wait(&mut kept, 10_000).await.unwrap(), 1);

    pair.0[1].signal("STOP");
    for mut connection in [connection, fresh(&redis)] {
        connection.set("a", 2).await.unwrap();
        assert_eq!(wait(&mut connection, 200).await.unwrap(), 0);
    }
    fresh(&redis).set("a", 3).await.unwrap();
    assert_eq!(wait(&mut fresh(&redis), 200).await.unwrap(), 0);
    assert_eq!(wait(&mut kept, 200).await.unwrap(), 0);
    assert!(!kept.exists("a").await.unwrap(), "it has left its database");

    let mut connection = fresh(&redis);
    connection.set("a", 4).await.unwrap();
    match redis::cmd("WAITAOF").arg(&[0, 1, 200]).query_async::<(u32, u32)>(&mut connection).await {
        Ok((_, replicas)) => assert_eq!(replicas, 0),
        // It came with Redis 7.2.
        Err(error) => assert!(error.to_string().contains("unknown command"), "{error}"),
    }
}

#[tokio::test]
#[ignore = "needs Redis's program"]
async fn it_leaves_a_demoted_primary_for_the_server_that_the_address_now_leads_to() {
    let Group(pair) = Group::redis_pair().await;
    let proxy = Proxy::start(pair[0].port()).await;
    let redis = connect(&pair[0].url_at(proxy.port), |_| {}).await;
    let mut earlier = fresh(&redis);
    earlier.set("a", 1).await.unwrap();
    redis_command::<()>(&pair[1], "REPLICAOF NO ONE").await.unwrap();
    redis_command::<()>(&pair[0], &format!("REPLICAOF 127.0.0.1 {}", pair[1].port()))
        .await
        .unwrap();
    assert!(redis.check(never()).await.is_err());

    proxy.point_at(pair[1].port());
    within(3, "a write", until("a write", async || fresh(&redis).set("b", 1).await.is_ok())).await;
    redis.check(never()).await.unwrap();
    assert!(wait(&mut earlier, 100).await.is_err(), "its write went to the other server");
}

#[tokio::test]
#[ignore = "needs Redis's program"]
async fn commands_on_a_silent_socket_fail_when_it_is_replaced() {
    let server = Server::own(Store::Redis, false).await;
    let proxy = Proxy::start(server.port()).await;
    let redis = connect(&server.url_at(proxy.port), |_| {}).await;
    let (mut shared, mut own) = (fresh(&redis), fresh(&redis));
    own.blpop("queue", 0.01).await.unwrap();
    proxy.silence();
    proxy.heal();
    let both = async { tokio::join!(shared.get("a"), own.blpop("queue", 0.0)) };
    let (got, popped) = within(4, "both", both).await;
    assert!(got.is_err() && popped.is_err());
    within(3, "a write", until("a write", async || shared.set("b", 1).await.is_ok())).await;
}

#[tokio::test]
#[ignore = "needs Redis's program"]
async fn it_follows_the_sentinels_to_a_new_primary() {
    let mut pair = Group::redis_pair().await;
    let Group(mut sentinels) = pair.sentinels().await;
    let url = pair.0[0].url_at(sentinels[0].port());
    let error = Redis::new(RedisConfig::new(&sentinels[0].url).into()).await.unwrap_err();
    assert!(error.to_string().contains("`redis.sentinel`"), "{error}");
    let redis = connect(&url, |config| {
        config.sentinel = Some("shop".into());
        config.nodes = sentinels[1..].iter().map(|it| format!("localhost:{}", it.port())).collect();
    })
    .await;
    let mut connection = fresh(&redis);
    connection.set("a", 1).await.unwrap();
    assert_eq!(wait(&mut connection, 10_000).await.unwrap(), 1);

    sentinels[0].stop();
    pair.0[0].stop();
    until("a write", async || fresh(&redis).set("b", 2).await.is_ok()).await;
    assert_eq!(redis_command::<(u8, u8)>(&pair.0[1], "MGET a b").await.unwrap(), (1, 2));
    assert!(redis.client().get_async_pubsub().await.is_ok());
}

#[tokio::test]
#[ignore = "needs Redis's program"]
async fn a_cluster_needs_no_setting_and_is_followed_through_a_failover() {
    let Group(nodes) = Group::redis_cluster().await;
    let redis = connect(&nodes[0].url, |_| {}).await;
    let set = async |n: u32| fresh(&redis).set(format!("key{n}"), n).await;
    assert!(join_all((0..100).map(set)).await.iter().all(Result::is_ok));
    let script = redis::Script::new("return redis.call('GET', KEYS[1])");
    assert_eq!(script.key("key7").invoke_async::<u32>(&mut fresh(&redis)).await.unwrap(), 7);
    fresh(&redis).rpush("queue", "job").await.unwrap();
    assert_eq!(fresh(&redis).blpop("queue", 1.0).await.unwrap().unwrap()[1], "job");

    let mut watcher = fresh(&redis);
    redis::cmd("WATCH").arg("key1").exec_async(&mut watcher).await.unwrap();
    set(1).await.unwrap();
    let overwrite =
        redis::pipe().atomic().set("key1", 0).query_async::<Option<()>>(&mut watcher).await;
    assert_eq!(overwrite.unwrap(), None);
    assert!(wait(&mut fresh(&redis), 100).await.unwrap_err().to_string().contains("pipeline"));
    // These two keys are on different nodes.
    redis::cmd("WATCH").arg("a").exec_async(&mut watcher).await.unwrap();
    assert!(redis::pipe().atomic().set("b", 0).exec_async(&mut watcher).await.is_err());
    assert!(!fresh(&redis).exists("b").await.unwrap());
    assert!(fresh(&redis).scan::<String>().await.is_err());
    // This key is on the first node, which has the replica.
    let mut durable = redis::pipe();
    durable.set("b", 1).ignore().cmd("WAIT").arg(1).arg(10_000);
    assert_eq!(durable.query_async::<(u32,)>(&mut fresh(&redis)).await.unwrap(), (1,));

    nodes[0].signal("STOP");
    assert_eq!(within(3, "a healthy shard", fresh(&redis).blpop("a", 0.01)).await.unwrap(), None);
    let get = async |n: u32| {
        fresh(&redis).get_int(format!("key{n}")).await.ok() == Some(Some(n as isize))
    };
    let all = async || join_all((0..100).map(get)).await == [true; 100];
    within(20, "every key", until("every key", all)).await;
    until("readiness", async || redis.check(never()).await.is_ok()).await;
}

#[tokio::test]
#[ignore = "needs Redis's program"]
async fn a_cluster_never_runs_a_command_twice() {
    let node = Server::with(
        Store::Redis,
        &format!("--cluster-enabled yes --cluster-port {}", lily_tests::stores::free_port()),
    )
    .await;
    let proxy = Proxy::start(node.port()).await;
    for line in [
        "CLUSTER ADDSLOTSRANGE 0 16383".to_owned(),
        format!("CONFIG SET cluster-announce-ip 127.0.0.1 cluster-announce-port {}", proxy.port),
    ] {
        redis_command::<()>(&node, &line).await.unwrap();
    }
    until("the cluster", async || redis_command::<()>(&node, "SET count 0").await.is_ok()).await;
    let redis = connect(&node.url_at(proxy.port), |_| {}).await;
    for (attempts, at) in (1..).zip(20..50) {
        until("a socket", async || fresh(&redis).get("count").await.is_ok()).await;
        let before: isize = redis_command(&node, "GET count").await.unwrap();
        proxy.cut_after(at);
        let _ = fresh(&redis).incr("count", 1).await;
        proxy.heal();
        let after: isize = redis_command(&node, "GET count").await.unwrap();
        assert!(after <= before + 1 && after <= attempts, "at byte {at}");
    }
}

#[tokio::test]
#[ignore = "needs Redis's program"]
async fn an_app_that_reads_from_a_replica_stays_ready_after_a_refused_write() {
    let Group(pair) = Group::redis_pair().await;
    let redis = connect(&pair[1].url, |_| {}).await;
    assert!(fresh(&redis).set("a", 1).await.is_err());
    redis.check(never()).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Redis's program"]
async fn a_silent_node_holds_up_only_its_own_keys() {
    let Group(nodes) = Group::redis_cluster().await;
    for node in &nodes {
        redis_command::<()>(node, "CONFIG SET cluster-node-timeout 60000").await.unwrap();
    }
    let redis = connect(&nodes[1].url, |_| {}).await;
    // The first is on the second node, and the other on the third.
    fresh(&redis).mset(&[("c", 1), ("a", 1)]).await.unwrap();
    nodes[1].signal("STOP");
    let silent = async {
        for _ in 0..2 {
            assert!(fresh(&redis).get("c").await.is_err());
        }
    };
    let healthy = async {
        loop {
            within(1, "a healthy shard", fresh(&redis).get("a")).await.unwrap();
            tokio::time::sleep(ms(20)).await;
        }
    };
    let _ = tokio::time::timeout(ms(12_000), async { tokio::join!(silent, healthy) }).await;
    assert!(!redis.is_answering());
    nodes[1].signal("CONT");
    until("the node", async || fresh(&redis).get("c").await.is_ok()).await;
}

#[tokio::test]
#[ignore = "needs Redis's program"]
async fn a_command_that_blocks_on_a_silent_node_fails_within_the_connect_timeout() {
    let Group(nodes) = Group::redis_cluster().await;
    let redis = connect(&nodes[0].url, |config| config.connect_timeout = ms(1000)).await;
    let mut blocked = fresh(&redis);
    // The key is on the second node. A healthy one may block for longer than the timeout.
    assert_eq!(blocked.blpop("c", 2.0).await.unwrap(), None);
    nodes[1].signal("STOP");
    assert!(within(3, "the command", blocked.blpop("c", 0.0)).await.is_err());
}

#[tokio::test]
#[ignore = "needs Redis's program"]
async fn a_cluster_takes_a_self_signed_certificate_as_its_authority() {
    let bus = lily_tests::stores::free_port();
    let options = format!(
        "--cluster-enabled yes --cluster-port {bus} --tls-cluster yes --tls-ca-cert-file cert.pem \
         --cluster-announce-ip 127.0.0.1 --unixsocket socket"
    );
    let node = Server::self_signed(Store::Redis, &options).await;
    let plain = redis::Client::open(format!(
        "redis+unix://{}?pass={PASSWORD}",
        node.folder().join("socket").display()
    ));
    let mut admin = plain.unwrap().get_multiplexed_async_connection().await.unwrap();
    redis::cmd("CLUSTER")
        .arg(&["ADDSLOTSRANGE", "0", "16383"])
        .exec_async(&mut admin)
        .await
        .unwrap();
    until("the cluster", async || admin.set("a", 1).await.is_ok()).await;
    let redis = connect(&node.url, |config| config.ca_file = Some(node.ca_file())).await;
    assert_eq!(fresh(&redis).get_int("a").await.unwrap(), Some(1));
    assert_eq!(fresh(&redis).blpop("queue", 0.01).await.unwrap(), None);
}
