//! Jobs on one replica, through PostgreSQL and through Redis.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use lily::postgres::{Postgres, PostgresConfig};
use lily::prelude::*;
use lily::redis::{AsyncTypedCommands, Redis, RedisConfig};
use lily::schedule::{Coordinator, Schedule, ScheduledJob};
use lily_tests::stores::{Server, Store};
use lily_tests::{Journal, Protocol, Served, app, ms, until};

const PERIOD: Duration = ms(400);

#[controller]
struct Idle;

#[controller(group = "one-replica")]
impl Idle {
    #[get("/")]
    async fn index(&self) {}
}

#[service(scoped, on_demand)]
struct Count(Arc<Journal>);

impl ScheduledJob for Count {
    async fn run(&self, tick: SystemTime, cancellation: ExecutionCancellation) -> Result<()> {
        self.0.record("> began");
        cancellation.run(tokio::time::sleep(ms(50))).await?;
        if self.0.count("hold") > 0 {
            self.0.gate("let go").await;
        }
        self.0.record(format_args!(
            "tick {}",
            tick.duration_since(UNIX_EPOCH)?.as_millis() / PERIOD.as_millis()
        ));
        self.0.record("> ended");
        Ok(())
    }
}

async fn each_tick_runs_once<C: Coordinator>(connect: impl Fn(AppBuilder) -> AppBuilder) {
    let (journal, name) = (Arc::new(Journal::default()), format!("count-{}", fastrand::u64(..)));
    let replica = || {
        let builder = connect(app("one-replica")).instance(Arc::clone(&journal));
        Served::start(
            Protocol::Http1,
            builder.schedule::<Count>(Schedule::every(PERIOD).on_one_replica::<C>(&name)),
        )
    };
    let ticks = || {
        journal.with_prefix("tick ").iter().map(|tick| tick.parse().unwrap()).collect::<Vec<u64>>()
    };
    let mut replicas = Vec::from(<[_; 2]>::from(tokio::join!(replica(), replica())));
    for _ in 0..10 {
        // Each restart begins while a run is under way, on this replica or on the other.
        journal.expect_times("> began", journal.count("> began") + 1).await;
        replicas.remove(0).stop().await;
        replicas.push(replica().await);
    }
    assert!(
        ticks().len() >= 9 && ticks().windows(2).all(|pair| pair[1] == pair[0] + 1),
        "{:?}",
        ticks()
    );

    // While one replica's run outlasts three ticks, the other starts none.
    journal.record("hold");
    let held = SystemTime::now() + PERIOD * 4;
    until("three ticks", async || SystemTime::now() > held).await;
    journal.record("let go");
    journal.expect_times("> began", journal.count("> began") + 2).await;
    for replica in replicas {
        replica.stop().await;
    }
    assert!(journal.with_prefix("> ").chunks(2).all(|run| run == ["began", "ended"]));
    assert!(ticks().is_sorted_by(|earlier, later| earlier < later), "{:?}", ticks());

    // The first replica back runs the last tick that all have missed, at once.
    let last = *ticks().last().unwrap();
    let now = || (UNIX_EPOCH.elapsed().unwrap().as_millis() / PERIOD.as_millis()) as u64;
    until("a missed tick", async || now() > last + 1).await;
    let (count, back) = (ticks().len(), replica().await);
    let started_in = now();
    journal.expect_times("> ended", count + 1).await;
    assert!((last + 2..=started_in).contains(&ticks()[count]), "{:?}", ticks());
    back.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn two_replicas_run_each_tick_once_through_restarts_on_postgres() {
    let server = Server::any(Store::Postgres).await;
    each_tick_runs_once::<Postgres>(|builder| {
        builder.instance(PostgresConfig::new(&server.url).into())
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn two_replicas_run_each_tick_once_through_restarts_on_redis() {
    let server = Server::any(Store::Redis).await;
    each_tick_runs_once::<Redis>(|builder| builder.instance(RedisConfig::new(&server.url).into()))
        .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis's program"]
async fn own_server_a_claim_that_arrives_late_does_not_block_the_job() {
    let (server, journal) = (Server::own(Store::Redis, false).await, Arc::new(Journal::default()));
    let builder = app("one-replica")
        .instance(RedisConfig::new(&server.url).into())
        .instance(Arc::clone(&journal));
    let schedule = Schedule::every(PERIOD).on_one_replica::<Redis>("stalled");
    let served = Served::start(Protocol::Http1, builder.schedule::<Count>(schedule)).await;
    journal.expect("> ended").await;
    let is_released = async || {
        let mut redis =
            served.container().get::<Redis>().unwrap().connection(&CancellationToken::new());
        let until = redis.hget("lily:schedule:stalled", "leased_until").await.unwrap().unwrap();
        until.parse::<u128>().unwrap() <= UNIX_EPOCH.elapsed().unwrap().as_millis()
    };
    until("the lease to end", is_released).await;
    server.signal("STOP");
    let has_given_up = |line: &String| line.contains("stalled");
    until("a claim to time out", async || {
        lily_tests::logged("job could not claim").iter().any(has_given_up)
    })
    .await;
    server.signal("CONT");
    journal.expect_times("> ended", journal.count("> ended") + 2).await;
    served.stop().await;
}

#[service(table = "reporting", group = "second-postgres")]
struct Reporting(Arc<Postgres>);

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_second_postgres_needs_only_a_name_and_a_table() -> Result<()> {
    let (server, file) = (Server::any(Store::Postgres).await, tempfile::NamedTempFile::new()?);
    std::fs::write(&file, format!("reporting.url = {:?}", server.url))?;
    let container =
        Container::builder().group("second-postgres").config_file(file.path()).build().await?;
    assert_eq!(crate::common::text(&*container.get::<Reporting>()?, "1 + 1").await, "2");
    assert!(container.get::<Postgres>().is_err());
    container.close().await?;
    Ok(())
}
