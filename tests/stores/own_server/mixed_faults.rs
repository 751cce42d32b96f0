//! Silences, cuts, restarts, failovers and migrations, drawn from a seed, under load on every store at once.
//! `LILY_TEST_SEED` picks another seed.

use std::cell::{Cell, RefCell};
use std::time::{Duration, SystemTime};

use futures_util::future::{join_all, try_join_all};
use lily::mongodb::bson::{Document, doc};
use lily::mongodb::{Database, Mongo, MongoConfig};
use lily::postgres::Postgres;
use lily::prelude::*;
use lily::redis::{AsyncTypedCommands, Redis, RedisConfig, redis};
use lily_tests::stores::{Group, Proxy, Server, Store, redis_command};
use lily_tests::{ms, until};
use tokio::time::{sleep, timeout};

use crate::common::{fill_pool, never, postgres, within};
use crate::postgres_migrations::Label;

const FAULTS: usize = 33;
const POOL: usize = 4;
const DEADLINE: Duration = Duration::from_secs(2);
const NAMES: [&str; 4] = ["PostgreSQL", "PgBouncer", "Redis", "MongoDB"];

const SCHEMA: &str = "CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE notes (id int PRIMARY KEY, at timestamp, mood mood)";
const MIGRATIONS: [&str; 2] = [
    "DO $$ BEGIN EXECUTE format('ALTER TABLE notes ALTER at TYPE %s USING at AT TIME ZONE %L',
        CASE pg_typeof((NULL::notes).at) WHEN 'timestamp'::regtype THEN 'timestamptz' ELSE 'timestamp' END, 'UTC'); END $$",
    "LOCK notes; ALTER TYPE mood RENAME TO old; CREATE TYPE mood AS ENUM ('ok');
        ALTER TABLE notes ALTER mood TYPE mood USING mood::text::mood; DROP TYPE old",
];

struct Stores {
    postgres: [Postgres; 2],
    redis: Redis,
    mongo: Mongo,
}

impl Stores {
    /// Writes `id`, and gives the id that the store's reply has.
    async fn write(&self, store: usize, id: i32) -> Result<i32> {
        let (signal, token) = (never(), CancellationToken::new());
        if let Some(db) = self.postgres.get(store) {
            let at = SystemTime::UNIX_EPOCH + Duration::from_secs(id as u64);
            let (insert, mood) =
                ("INSERT INTO notes VALUES ($1, $2, $3) RETURNING id", Label("ok".into()));
            let row = match fastrand::Rng::with_seed(id as u64).bool() {
                true => db.query_one(&signal, insert, &[&id, &at, &mood]).await?,
                false => {
                    db.transaction(&signal, async |db| {
                        Ok(db.query_one(insert, &[&id, &at, &mood]).await?)
                    })
                    .await?
                }
            };
            Ok(row.get(0))
        } else if store == 2 {
            let mut connection = self.redis.connection(&token);
            let sum = connection.incr(id, id).await?;
            match redis::cmd("WAIT").arg(&[1, 1000]).query_async(&mut connection).await? {
                1 => Ok(sum as i32),
                _ => Err(Error::internal("it is not on the replica")),
            }
        } else {
            let insert = |db: Database| async move {
                let notes = db.collection::<Document>("notes");
                notes.insert_one(doc! { "_id": id }).await?;
                Ok(notes
                    .find_one(doc! { "_id": id })
                    .await?
                    .map_or(Ok(0), |it| it.get_i32("_id"))?)
            };
            self.mongo.run(&token, insert).await
        }
    }

    async fn serve_at_full_size(&self, id: i32) -> Result<()> {
        try_join_all(self.postgres.iter().map(|db| fill_pool(db, POOL))).await?;
        let writes = (0..POOL as i32 * 4).map(|n| self.write(n as usize % 4, id + n));
        try_join_all(writes).await.map(drop)
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the three servers' programs and PgBouncer"]
async fn no_acknowledged_write_is_lost_or_wrong_and_every_store_recovers() {
    let seed = std::env::var("LILY_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut server = Server::with(Store::Postgres, "--timezone=America/New_York").await;
    server.observer().await.batch_execute(SCHEMA).await.unwrap();
    let mut pooler = server.pooler("transaction", 2 * POOL).await;
    let (Group(mut pair), mut set) = tokio::join!(Group::redis_pair(), Group::replica_set(3));
    let proxies = join_all([server.port(), pooler.port(), pair[0].port()].map(Proxy::start)).await;
    let stores = Stores {
        postgres: [
            postgres(&server.url_at(proxies[0].port), POOL).await,
            postgres(&pooler.url_at(proxies[1].port), POOL).await,
        ],
        redis: Redis::new(RedisConfig::new(pair[0].url_at(proxies[2].port)).into()).await.unwrap(),
        mongo: Mongo::new(MongoConfig::new(set.mongodb_url()).into()).await.unwrap(),
    };

    let (last_id, is_over, failed) = (Cell::new(0), Cell::new(false), Cell::new(0));
    let acknowledged: [RefCell<Vec<i32>>; 4] = Default::default();
    let client = async |store: usize| {
        while !is_over.get() {
            let id = last_id.replace(last_id.get() + 1) + 1;
            match timeout(DEADLINE, stores.write(store, id)).await {
                Ok(Ok(replied)) => {
                    assert_eq!(replied, id, "{} gave another's reply", NAMES[store]);
                    acknowledged[store].borrow_mut().push(id);
                }
                _ => failed.set(failed.get() + 1),
            }
            sleep(ms(20)).await;
        }
    };
    let faults = async {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut kinds: Vec<_> = (0..11).cycle().take(FAULTS).collect();
        random.shuffle(&mut kinds);
        for kind in kinds {
            match kind {
                0 => {
                    let proxy = &proxies[random.usize(..3)];
                    proxy.silence();
                    sleep(ms(random.u64(..1000))).await;
                    proxy.heal();
                }
                1..=3 => proxies[kind - 1].cut_after(random.usize(..2000)),
                4..=6 => {
                    let migration = format!("SET lock_timeout = '1s'; {}", MIGRATIONS[kind % 2]);
                    // A session that the silence has orphaned may still hold a lock.
                    let _ = server.observer().await.batch_execute(&migration).await;
                }
                7 | 8 => {
                    let restarted = if kind == 7 { &mut server } else { &mut pooler };
                    restarted.stop();
                    restarted.start().await;
                }
                9 => {
                    until("a failover", async || {
                        redis_command::<()>(&pair[0], "FAILOVER").await.is_ok()
                    })
                    .await;
                    until("a primary", async || {
                        redis_command::<()>(&pair[1], "SET up 1").await.is_ok()
                    })
                    .await;
                    pair.swap(0, 1);
                    proxies[2].point_at(pair[0].port());
                }
                _ => {
                    if let Some(primary) = set.primary().await {
                        set.0[primary].stop();
                        set.0[primary].start().await;
                    }
                }
            }
            sleep(ms(random.u64(200..1200))).await;
        }
        proxies.iter().for_each(Proxy::heal);
        let is_whole = async || {
            let id = last_id.replace(last_id.get() + 100) + 1;
            matches!(timeout(DEADLINE, stores.serve_at_full_size(id)).await, Ok(Ok(())))
        };
        within(10, "recovery", until("recovery", is_whole)).await;
        is_over.set(true);
    };
    tokio::join!(join_all((0..4 * POOL).map(|client_number| client(client_number % 4))), faults);

    let acknowledged = acknowledged.map(RefCell::into_inner);
    println!(
        "seed {seed}: {:?} writes, {} failed",
        acknowledged.each_ref().map(Vec::len),
        failed.get()
    );
    assert!(acknowledged.iter().all(|ids| ids.len() > 200) && failed.get() > 0);
    let observer = server.observer().await;
    let wrong = "SELECT FROM notes WHERE extract(epoch FROM at) <> id";
    assert_eq!(observer.execute(wrong, &[]).await.unwrap(), 0);
    for ids in &acknowledged[..2] {
        let found = observer.execute("SELECT FROM notes WHERE id = ANY($1)", &[ids]).await.unwrap();
        assert_eq!(found as usize, ids.len());
    }
    let (token, [.., in_redis, in_mongodb]) = (CancellationToken::new(), acknowledged);
    let stored: Vec<i32> = redis::Cmd::mget(&in_redis)
        .query_async(&mut stores.redis.connection(&token))
        .await
        .unwrap();
    assert_eq!(stored, in_redis);
    let (expected, ours) = (in_mongodb.len() as u64, doc! { "_id": { "$in": in_mongodb } });
    let count = |db: Database| async move {
        Ok(db.collection::<Document>("notes").count_documents(ours).await?)
    };
    assert_eq!(stores.mongo.run(&token, count).await.unwrap(), expected);
}
