//! MongoDB through elections, cancelled transactions and silences.

use futures_util::future::join_all;
use lily::mongodb::bson::{Document, doc};
use lily::mongodb::mongodb::Client;
use lily::mongodb::{Database, Mongo, MongoConfig};
use lily::prelude::*;
use lily_tests::stores::{Group, Proxy, Server, Store};
use lily_tests::{ms, until};
use tokio::sync::oneshot;

use crate::common::within;

async fn connect(url: &str) -> Result<Mongo> {
    let mut config = MongoConfig::new(url);
    config.connect_timeout = ms(2000);
    Mongo::new(config.into()).await
}

async fn insert(mongo: &Mongo, id: i32) -> Result<()> {
    let insert = |db: Database| async move {
        Ok(db.collection("notes").insert_one(doc! { "_id": id }).await?)
    };
    mongo.run(&CancellationToken::new(), insert).await.map(drop)
}

#[tokio::test]
#[ignore = "needs MongoDB's program"]
async fn a_transaction_that_is_cancelled_between_two_commands_is_aborted() {
    let set = Group::replica_set(1).await;
    let mongo = connect(&format!("{}&appName=@acct@", set.mongodb_url())).await.unwrap();
    insert(&mongo, 0).await.unwrap();
    // The first waits between its commands, and the second is cancelled while it runs.
    for (id, waits) in [(1, true), (2, false)] {
        let (token, (ends, ended)) = (CancellationToken::new(), oneshot::channel::<()>());
        let inner = token.clone();
        let transaction = |db: Database| async move {
            let (_ends, mut session) = (ends, db.client().start_session().await?);
            session.start_transaction().await?;
            db.collection("notes").insert_one(doc! { "_id": id }).session(&mut session).await?;
            inner.cancel();
            if waits {
                tokio::time::sleep(ms(100)).await;
            }
            Ok(session.commit_transaction().await?)
        };
        assert!(mongo.run(&token, transaction).await.unwrap_err().is_cancelled());
        let _ = ended.await;
        // It would fail after a commit, and wait while the transaction is open.
        within(5, "the same key", insert(&mongo, id)).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs MongoDB's program"]
async fn a_write_waits_out_an_election() {
    let mut set = Group::replica_set(3).await;
    let mongo = connect(&set.mongodb_url()).await.unwrap();
    insert(&mongo, 1).await.unwrap();
    let primary = set.primary().await.unwrap();
    set.0[primary].stop();
    within(20, "the write", insert(&mongo, 2)).await.unwrap();
    let observer = Client::with_uri_str(set.mongodb_url()).await.unwrap();
    let notes = observer.database("lily").collection::<Document>("notes");
    assert_eq!(notes.count_documents(doc! {}).await.unwrap(), 2);
}

#[tokio::test]
#[ignore = "needs MongoDB's program"]
async fn a_url_without_the_credentials_that_the_server_asks_for_is_refused() {
    let server = Server::with(Store::Mongo, "--auth").await;
    let admin = Client::with_uri_str(&server.url).await.unwrap().database("admin");
    admin
        .run_command(doc! { "createUser": "me", "pwd": "word", "roles": ["userAdmin"] })
        .await
        .unwrap();
    let error = connect(&server.url).await.unwrap_err().to_string();
    assert!(error.contains("requires authentication"), "{error}");
    connect(&(server.url.replace("//", "//me:word@") + "?authSource=admin")).await.unwrap();
}

#[tokio::test]
#[ignore = "needs MongoDB's program"]
async fn operations_that_meet_silence_give_their_connections_up() {
    let server = Server::own(Store::Mongo, false).await;
    let proxy = Proxy::start(server.port()).await;
    let mongo = connect(&format!("{}?maxPoolSize=2", server.url_at(proxy.port))).await.unwrap();
    proxy.silence_at("notes");
    tokio::select! {
        _ = join_all([1, 2].map(|id| insert(&mongo, id))) => panic!("they ended"),
        () = until("both", async || proxy.silenced() == 2) => proxy.heal(),
    }
    within(5, "another", insert(&mongo, 3)).await.unwrap();
}

#[tokio::test]
#[ignore = "needs MongoDB's program"]
async fn a_transaction_whose_commit_still_waits_for_a_connection_is_aborted() {
    let set = Group::replica_set(1).await;
    let mongo = connect(&format!("{}&maxPoolSize=1", set.mongodb_url())).await.unwrap();
    insert(&mongo, 0).await.unwrap();
    let token = CancellationToken::new();
    let inner = token.clone();
    let transaction = |db: Database| async move {
        let mut session = db.client().start_session().await?;
        session.start_transaction().await?;
        db.collection("notes").insert_one(doc! { "_id": 1 }).session(&mut session).await?;
        // One poll takes it as far as asking the pool.
        let mut commit = session.commit_transaction().into_future();
        assert!(futures_util::poll!(&mut commit).is_pending());
        inner.cancel();
        std::future::pending::<Result<()>>().await
    };
    assert!(mongo.run(&token, transaction).await.unwrap_err().is_cancelled());
    within(5, "the same key", insert(&mongo, 1)).await.unwrap();
}
