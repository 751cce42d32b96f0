//! PostgreSQL through silences, cuts and outages.

use futures_util::future::join_all;
use lily::postgres::CommitUnknown;
use lily::prelude::*;
use lily_tests::stores::{Proxy, Server, Store};
use lily_tests::{ms, until};
use tokio::time::timeout;

use crate::common::{fill_pool, never, postgres, text, try_postgres, within};

async fn with_notes() -> Server {
    let server = Server::own(Store::Postgres, false).await;
    let notes = "CREATE TABLE notes (id int PRIMARY KEY, text text)";
    server.observer().await.batch_execute(notes).await.unwrap();
    server
}

#[tokio::test]
#[ignore = "needs PostgreSQL's program and PgBouncer"]
async fn commits_that_meet_silence_end_and_leave_a_whole_pool_and_no_locks() {
    let server = with_notes().await;
    let pooler = server.pooler("transaction", 20).await;
    for (first, target) in [(0, &server), (100, &pooler)] {
        let proxy = Proxy::start(target.port()).await;
        let (db, signal) = (postgres(&target.url_at(proxy.port), 16).await, never());
        let add = async |id: i32| {
            let insert = "INSERT INTO notes VALUES ($1)";
            db.transaction(&signal, async |db| Ok(db.execute(insert, &[&id]).await?)).await
        };
        proxy.silence_at("COMMIT");
        let heal = async {
            until("16 commits", async || proxy.silenced() == 16).await;
            proxy.heal();
        };
        let all = async { tokio::join!(join_all((first..first + 16).map(add)), heal).0 };
        for result in within(8, "the commits", all).await {
            assert!(CommitUnknown::is_cause_of(&result.unwrap_err()));
        }
        // These would wait for the lost sessions' rows.
        let again = within(3, "the same rows", join_all((first..first + 16).map(add))).await;
        assert!(again.iter().all(Result::is_ok));
        within(3, "a whole pool", fill_pool(&db, 16)).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL's program"]
async fn one_silent_connection_takes_the_idle_ones_with_it_and_a_listener_notices_too() {
    let server = with_notes().await;
    let proxy = Proxy::start(server.port()).await;
    let url = server.url_at(proxy.port);
    let db = try_postgres(&url, |config| config.connect_timeout = ms(2000)).await.unwrap();
    let (signal, mut listener) = (never(), db.listen(&never(), "news").await.unwrap());
    fill_pool(&db, 16).await.unwrap();
    proxy.silence();
    proxy.heal();
    let both = async { tokio::join!(db.execute(&signal, "SELECT 1", &[]), listener.recv()) };
    let (query, notification) = within(8, "both", both).await;
    assert!(query.is_err() && notification.unwrap_err().to_string().contains("silent"));
    within(3, "a whole pool", fill_pool(&db, 16)).await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL's program"]
async fn wherever_a_transaction_is_cut_its_result_is_true() {
    let server = with_notes().await;
    let (proxy, observer) = (Proxy::start(server.port()).await, server.observer().await);
    let (db, signal) = (postgres(&server.url_at(proxy.port), 1).await, never());
    let add = async |id: i32| {
        let insert = "INSERT INTO notes VALUES ($1, $2)";
        db.transaction(&signal, async |db| Ok(db.execute(insert, &[&id, &"x"]).await?)).await
    };
    let mut outcomes = [0; 3];
    for at in (1..1200).step_by(7) {
        until("a connection", async || add(-at).await.is_ok()).await;
        proxy.cut_after(at as usize);
        let result = add(at).await;
        proxy.heal();
        let is_stored =
            observer.execute("SELECT FROM notes WHERE id = $1", &[&at]).await.unwrap() == 1;
        match result {
            Err(error) if CommitUnknown::is_cause_of(&error) => outcomes[2] += 1,
            result => {
                assert_eq!(result.is_ok(), is_stored, "at byte {at}");
                outcomes[usize::from(is_stored)] += 1;
            }
        }
    }
    assert!(!outcomes.contains(&0), "{outcomes:?}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL's program and PgBouncer"]
async fn it_is_not_ready_while_the_server_is_down_behind_a_pooler() {
    let mut server = with_notes().await;
    let pooler = server.pooler("transaction", 2).await;
    let db = postgres(&pooler.url, 2).await;
    let is_ready = async || matches!(timeout(ms(2000), db.check(never())).await, Ok(Ok(())));
    assert!(is_ready().await);
    server.stop();
    for _ in 0..3 {
        assert!(!is_ready().await);
    }
    server.start().await;
    until("readiness", is_ready).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL's program"]
async fn it_is_ready_and_serves_while_the_server_has_no_spare_connection() {
    let options = "--max_connections=2 --superuser_reserved_connections=0";
    let server = Server::with(Store::Postgres, options).await;
    let (db, signal) = (postgres(&server.url, 4).await, never());
    fill_pool(&db, 2).await.unwrap();
    db.check(never()).await.unwrap();
    let busy = db.run(&signal, async |_| db.run(&signal, async |_| db.check(never()).await).await);
    within(2, "the check", busy).await.unwrap();
    let brief = |_| db.execute(&signal, "SELECT pg_sleep(0.01)", &[]);
    assert!(join_all((0..20).map(brief)).await.iter().all(Result::is_ok));
}

#[tokio::test]
#[ignore = "needs PostgreSQL's program and PgBouncer"]
async fn a_statement_takes_one_round_trip_and_a_transaction_one_more() {
    let server = with_notes().await;
    let pooler = server.pooler("transaction", 1).await;
    for (target, expected) in [(&server, (1, 3)), (&pooler, (4, 6))] {
        let proxy = Proxy::start(target.port()).await;
        let (db, signal) = (postgres(&target.url_at(proxy.port), 1).await, never());
        let (find, change) = ("SELECT id FROM notes WHERE text = $1", "UPDATE notes SET text = $1");
        let mut counted = (0, 0);
        for _ in 0..2 {
            text(&db, "1").await;
            let before = proxy.round_trips();
            db.query(&signal, find, &[&"x"]).await.unwrap();
            let between = proxy.round_trips();
            let both = db.transaction(&signal, async |db| {
                db.query(find, &[&"x"]).await?;
                Ok(db.execute(change, &[&"x"]).await?)
            });
            both.await.unwrap();
            counted = (between - before, proxy.round_trips() - between);
        }
        assert_eq!(counted, expected);
    }
}
