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

#[lily::test(real_time)]
#[ignore = "needs Redis"]
async fn a_command_with_no_reply_or_with_several_shifts_no_one_elses() {
    let (_server, _served, connection, key) = start().await;
    let reader = async |n: u32| {
        let key = format!("{key}-{n}");
        connection().set_ex(&key, n, 60).await.unwrap();
        for _ in 0..200 {
            assert_eq!(connection().get_int(&key).await.unwrap(), Some(n as isize));
        }
    };
    let others = async {
        for line in
            ["UNSUBSCRIBE x y", "punsubscribe x y", "SUNSUBSCRIBE x y", "REPLCONF ACK 0", ""]
                .repeat(10)
        {
            let (mut command, mut connection) = (redis::Cmd::new(), connection());
            command.arg(line.split_whitespace().collect::<Vec<_>>());
            let _ =
                tokio::time::timeout(lily_tests::ms(10), command.exec_async(&mut connection)).await;
        }
    };
    eventually("all", async {
        tokio::join!(futures_util::future::join_all((0..36).map(reader)), others)
    })
    .await;
}

#[lily::test(real_time)]
#[ignore = "needs Redis"]
async fn an_errors_text_does_not_quote_the_value() {
    let (_server, _served, connection, key) = start().await;
    connection().set_ex(&key, "x4711", 60).await.unwrap();
    let not_a_number = connection().get_int(&key).await.unwrap_err();
    let unknown = redis::cmd("STORE").arg("x4711").exec_async(&mut connection()).await.unwrap_err();
    for text in [not_a_number, unknown].map(|error| Error::from(error).to_string()) {
        assert!(!text.contains("x4711") && text.len() > 20, "{text}");
    }
}
