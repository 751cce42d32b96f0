use lily::prelude::*;
use lily::redis::{AsyncTypedCommands, Connection, Redis, RedisConfig, redis};
use lily_tests::stores::{Server, Store};
use lily_tests::{Protocol, Served, app, eventually, until};

#[controller]
struct Queue {
    redis: Arc<Redis>,
}

#[controller(group = "redis")]
impl Queue {
    #[get("/{key}")]
    #[timeout("1s")]
    async fn pop(
        &self,
        key: String,
        cancellation: ExecutionCancellation,
    ) -> Result<Option<String>> {
        let popped = self.redis.connection(&cancellation.bridge()).blpop(key, 0.0).await?;
        Ok(popped.map(|[_, value]| value))
    }
}

async fn start() -> (Server, Served, impl Fn() -> Connection, String) {
    let server = Server::any(Store::Redis).await;
    let builder = app("redis").instance(RedisConfig::new(&server.url).into());
    let served = Served::start(Protocol::Http1, builder).await;
    let redis: Arc<Redis> = served.container().get().unwrap();
    let key = format!("lily-test-{}", fastrand::u64(..));
    (server, served, move || redis.connection(&CancellationToken::new()), key)
}

#[lily::test(real_time)]
#[ignore = "needs Redis"]
async fn a_blocking_command_holds_up_no_one_and_ends_with_its_request() {
    let (_server, served, connection, key) = start().await;
    let is_blocked = async || {
        let list = redis::cmd("CLIENT").arg("LIST").query_async::<String>(&mut connection()).await;
        list.unwrap().contains("cmd=blpop")
    };
    let reply = served.begin(&format!("GET /{key}")).await;
    until("the command to block", is_blocked).await;
    eventually("another command", connection().ping()).await.unwrap();
    assert!(is_blocked().await);

    assert_eq!(reply.await, 504);
    until("the command to end", async || !is_blocked().await).await;
    connection().rpush(&key, "kept").await.unwrap();
    assert_eq!(served.fetch(&format!("GET /{key}")).await, (200, "kept".to_owned()));
    assert!(served.stop().await.is_clean());
}

#[lily::test(real_time)]
#[ignore = "needs Redis"]
async fn what_one_user_leaves_on_a_connection_reaches_no_other() {
    let (_server, _served, connection, key) = start().await;
    let mut watcher = connection();
    redis::cmd("watch").arg(&key).exec_async(&mut watcher).await.unwrap();
    redis::cmd("SELECT").arg(3).exec_async(&mut connection()).await.unwrap();

    let mut transaction = redis::pipe();
    transaction.atomic().incr(&key, 1);
    let count = async |connection: &mut Connection| {
        transaction.query_async::<Option<(u32,)>>(connection).await.unwrap()
    };
    connection().set_ex(&key, 1, 60).await.unwrap();
    assert_eq!(count(&mut connection()).await, Some((2,)));
    assert_eq!(count(&mut watcher).await, None);
    assert_eq!(count(&mut watcher).await, Some((3,)));
}

#[lily::test(real_time)]
#[ignore = "needs Redis"]
async fn after_its_token_is_cancelled_a_connection_sends_nothing() {
    let (_server, served, connection, key) = start().await;
    let (redis, token) = (served.container().get::<Redis>().unwrap(), CancellationToken::new());
    token.cancel();
    let error = Error::from(redis.connection(&token).set(&key, 1).await.unwrap_err());
    assert!(error.is_cancelled() && error.status() == 503);
    assert!(!connection().exists(&key).await.unwrap());
}
