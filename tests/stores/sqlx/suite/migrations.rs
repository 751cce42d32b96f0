//! Migrations run once, in any number of replicas, and a file that has run stays as it is.

use futures_util::future::join_all;
use lily::prelude::*;
use lily::sqlx::{Migrations, SqlxConfig};
use lily_tests::app;

use super::{GROUP, Db, Pool, fixture, migrator, number};

const FIRST: (i64, &str) = (1, "CREATE TABLE runs (id int);\nINSERT INTO runs VALUES (1);\n");
const SECOND: (i64, &str) = (2, "INSERT INTO runs VALUES (2);\n");

async fn migrate(config: &SqlxConfig, files: &[(i64, &str)]) -> Result<(), String> {
    Migrations::<Db>::new(migrator(files)).run(config).await.map(drop).map_err(|error| error.to_string())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the database"]
async fn replicas_that_start_together_run_each_file_once() {
    let fixture = fixture().await;
    for _ in 0..3 {
        let config = fixture.config.for_test::<Db>().await.unwrap();
        let start = |_| {
            let config = config.clone();
            tokio::spawn(async move { migrate(&config, &[FIRST, SECOND]).await })
        };
        for replica in join_all((0..6).map(start)).await {
            replica.unwrap().unwrap();
        }
        let pool = Pool::new(&config, &lily::Settings::default()).await.unwrap();
        assert_eq!(number(&pool, "SELECT count(*) FROM runs").await, 2);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the database"]
async fn a_file_that_is_changed_missing_or_wrong_is_named() {
    let fixture = fixture().await;
    let config = &fixture.config;
    let from_windows = format!("\u{feff}{}", FIRST.1.replace('\n', "\r\n"));
    migrate(config, &[(1, &from_windows)]).await.unwrap();
    migrate(config, &[FIRST, SECOND]).await.unwrap();
    // An older release, during a deploy.
    migrate(config, &[FIRST]).await.unwrap();
    for (files, expected) in [
        (&[FIRST, (2, "INSERT INTO runs VALUES (3);\n")][..], "`2_step.sql` was changed after it ran"),
        (&[SECOND], "migration 1 has run, but its file `1_….sql` is gone"),
        (&[FIRST, SECOND, SECOND], "have the same number"),
        (&[FIRST, SECOND, (3, "INSERT INTO runs VALUES (3); INSERT INTO absent VALUES (1)")], "`3_step.sql` failed"),
    ] {
        let error = migrate(config, files).await.unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
    assert_eq!(number(&fixture.observer, "SELECT count(*) FROM runs").await, 2);
}

/// Reads in its constructor, so it must come after the migrations.
struct Runs(i64);

#[service(on_demand)]
impl Runs {
    async fn new(pool: Arc<Pool>) -> Self {
        Self(number(&pool, "SELECT count(*) FROM runs").await)
    }
}

#[controller]
struct Home(Arc<Runs>);

actions!(
impl Home {
    #[get("/")]
    async fn runs(&self) -> Json<i64> {
        Json(self.0.0)
    }
}
);

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the database"]
async fn build_migrates_if_told_to_and_each_test_gets_a_database_of_its_own() {
    let fixture = fixture().await;
    let builder = |migrate| {
        let mut config = SqlxConfig::new(fixture.config.url.clone());
        config.migrate = migrate;
        let migrations = Migrations::<Db>::new(migrator(&[FIRST]));
        app(GROUP).only::<Home>().instance(Arc::new(config)).instance(Arc::new(migrations))
    };
    let error = builder(None).build().await.unwrap_err().to_string();
    assert!(error.contains("needs `migrate = true`"), "{error}");
    let app = builder(Some(true)).build().await.unwrap();
    assert_eq!(app.container().get::<Runs>().unwrap().0, 1);
    app.close().await.unwrap();
    migrate(&fixture.config, &[FIRST, SECOND]).await.unwrap();

    let fresh = builder(Some(false)).test_database::<Db>().await.unwrap();
    // Or a look at SQLite's file would create it again, in the middle of its folder's removal.
    let mode = if super::DIALECT.store.is_none() { "?mode=rw" } else { "" };
    let url = fresh.config::<SqlxConfig>().unwrap().url.clone();
    let mut gone = SqlxConfig::new(format!("{}{mode}", url.expose()));
    let app = fresh.build().await.unwrap();
    assert_eq!(app.container().get::<Runs>().unwrap().0, 1);
    app.close().await.unwrap();
    drop(app);
    gone.migrate = Some(false);
    let settings = lily::Settings::default();
    lily_tests::until("its removal", async || Pool::new(&gone, &settings).await.is_err()).await;
}
