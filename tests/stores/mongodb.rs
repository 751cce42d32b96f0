use std::time::{Duration, Instant};

use lily::mongodb::bson::{Document, doc};
use lily::mongodb::mongodb::Client;
use lily::mongodb::{Mongo, MongoConfig};
use lily::prelude::*;
use lily_tests::stores::{Server, Store};
use lily_tests::{Journal, Protocol, Served, until};

#[controller]
struct Slow {
    mongo: Arc<Mongo>,
    journal: Arc<Journal>,
}

#[controller(group = "mongodb")]
impl Slow {
    #[get("/{way}")]
    #[timeout("700ms")]
    async fn slow(&self, way: String, cancellation: ExecutionCancellation) -> Result<()> {
        let token = if way == "deaf" { CancellationToken::new() } else { cancellation.bridge() };
        let journal = Arc::clone(&self.journal);
        let operation = |db: lily::mongodb::Database| async move {
            let notes = db.collection::<Document>("notes");
            let slow = doc! { "$where": "sleep(60000) || true" };
            let result = match way.as_str() {
                "write" => notes.delete_many(slow).await.map(drop),
                "stubborn" => {
                    let _ = notes.find_one(slow.clone()).await;
                    notes.find_one(slow).await.map(drop)
                }
                _ => notes.find_one(slow).await.map(drop),
            };
            journal.record(format!("{way} ran to its end"));
            Ok(result?)
        };
        self.mongo.run(&token, operation).await
    }
}

#[tokio::test]
#[ignore = "needs MongoDB"]
async fn after_a_504_the_operation_is_gone_from_the_server_and_was_never_dropped() {
    let server = Server::any(Store::Mongo).await;
    let observer = Client::with_uri_str(&server.url).await.unwrap();
    let database = observer.default_database().unwrap();
    let notes = database.collection::<Document>("notes");
    notes.insert_one(doc! {}).await.unwrap();
    let running = async || {
        let current =
            doc! { "currentOp": 1, "active": true, "ns": format!("{}.notes", database.name()) };
        let answer = observer.database("admin").run_command(current).await.unwrap();
        answer.get_array("inprog").unwrap().len()
    };
    // With one connection, which the slow operation holds, a kill needs another.
    let separator = if server.url.contains('?') { '&' } else { '?' };
    let config = MongoConfig::new(format!("{}{separator}maxPoolSize=1", server.url));
    let (served, journal) =
        Served::journaled(Protocol::Http1, "mongodb", |app| app.instance(config.into())).await;

    for way in ["read", "write", "stubborn", "deaf"] {
        let reply = served.begin(&format!("GET /{way}")).await;
        until(way, async || running().await == 1).await;
        assert_eq!(reply.await, 504, "{way}");
        let began = Instant::now();
        journal.expect(&format!("{way} ran to its end")).await;
        until("the operation to end", async || running().await == 0).await;
        assert!(began.elapsed() < Duration::from_secs(1), "{way} took {:?}", began.elapsed());
    }

    let mongo: Arc<Mongo> = served.container().get().unwrap();
    let count = |db: lily::mongodb::Database| async move {
        Ok(db.collection::<Document>("notes").count_documents(doc! {}).await?)
    };
    let token = CancellationToken::new();
    assert_eq!(mongo.run(&token, count).await.unwrap(), 1);
    token.cancel();
    assert!(mongo.run(&token, count).await.unwrap_err().is_cancelled());
    assert_eq!(served.stop().await.disposed, ["Mongo"]);
}
