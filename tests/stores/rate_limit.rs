use lily::prelude::*;
use lily::redis::RedisConfig;
use lily_tests::stores::{Server, Store};
use lily_tests::{Protocol, Served, app};

#[controller]
struct Limited;

#[controller(group = "shared-limit")]
impl Limited {
    #[get("/")]
    #[guard(RateLimit::new(4, std::time::Duration::from_secs(3600)).in_redis("test"))]
    async fn ask(&self) {}
}

#[tokio::test]
#[ignore = "needs Redis's program"]
async fn own_server_a_limit_holds_across_replicas_and_for_each_while_redis_is_down() {
    let mut server = Server::own(Store::Redis, false).await;
    let replica = || app("shared-limit").instance(RedisConfig::new(&server.url).into());
    let replicas = [
        Served::start(Protocol::Http1, replica()).await,
        Served::start(Protocol::Http2, replica()).await,
    ];
    let statuses = async |turns: [usize; 6]| {
        let mut statuses = Vec::new();
        for turn in turns {
            statuses.push(replicas[turn].fetch("GET /").await.0);
        }
        statuses
    };
    assert_eq!(statuses([0, 1, 0, 1, 0, 1]).await, [204, 204, 204, 204, 429, 429]);
    let refusal = replicas[0].client().await.call("GET /").await;
    assert!((880..=900).contains(&refusal.header("retry-after").unwrap().parse().unwrap()));

    server.stop();
    assert_eq!(statuses([0; 6]).await, [204, 204, 204, 204, 429, 429]);
}

#[tokio::test]
#[ignore = "needs Redis's program"]
async fn own_server_a_limit_stops_asking_a_silent_redis() {
    let server = Server::own(Store::Redis, false).await;
    let builder = app("shared-limit").instance(RedisConfig::new(&server.url).into());
    let served = Served::start(Protocol::Http1, builder).await;
    let redis = served.container().get::<lily::redis::Redis>().unwrap();
    server.signal("STOP");
    lily_tests::until("a late ping", async || !redis.is_answering()).await;
    let twenty = async {
        for _ in 0..20 {
            assert!([204, 429].contains(&served.fetch("GET /").await.0));
        }
    };
    crate::common::within(3, "twenty requests", twenty).await;
}
