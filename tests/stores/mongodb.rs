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
            let _ending = Ending(journal, way.clone());
            let result = match way.as_str() {
                "write" => notes.delete_many(slow).await.map(drop),
                "stubborn" => {
                    let _ = notes.find_one(slow.clone()).await;
                    notes.insert_one(doc! {}).await.map(drop)
                }
                _ => notes.find_one(slow).await.map(drop),
            };
            Ok(result?)
        };
        self.mongo.run(&token, operation).await
    }
}

struct Ending(Arc<Journal>, String);

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.record(format!("{} has ended", self.1));
    }
}

#[tokio::test]
#[ignore = "needs MongoDB"]
async fn after_a_504_the_operation_is_gone_from_the_server() {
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
        journal.expect(&format!("{way} has ended")).await;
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

#[tokio::test]
#[ignore = "needs MongoDB"]
async fn an_errors_text_does_not_quote_the_key_in_any_wrapper() {
    #[derive(Debug, thiserror::Error)]
    enum Wrapper {
        #[error(transparent)]
        Transparent(lily::mongodb::mongodb::error::Error),
        #[error("saving failed: {0}")]
        Quoting(#[source] lily::mongodb::mongodb::error::Error),
    }
    let server = Server::any(Store::Mongo).await;
    let client = Client::with_uri_str(&server.url).await.unwrap();
    let notes = client.default_database().unwrap().collection("notes");
    notes.insert_one(doc! { "_id": "x4711" }).await.unwrap();
    let error = notes.insert_one(doc! { "_id": "x4711" }).await.unwrap_err();
    assert!(error.to_string().contains("x4711"));
    let forms: [Error; 4] = [
        anyhow::Error::from(error.clone()).into(),
        Wrapper::Transparent(error.clone()).into(),
        Wrapper::Quoting(error.clone()).into(),
        error.into(),
    ];
    for text in forms.map(|error| error.to_string()) {
        assert!(text.contains("write") && !text.contains("x4711"), "{text}");
    }
}
