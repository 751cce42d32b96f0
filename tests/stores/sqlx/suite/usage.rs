//! The pool in everyday use: SeaORM, a second database, errors, and what one borrower leaves to the next.

use lily::prelude::*;
use lily::sqlx::is_unique_violation;
use lily_tests::{Protocol, Served, app};
use sea_orm::{ActiveModelTrait, DatabaseConnection, EntityTrait, IntoActiveModel};

use super::{GROUP, DIALECT, Db, Pool, fixture, number};
use crate::common::never;

#[expect(unreachable_pub, reason = "the derives need it")]
mod unit {
    use sea_orm::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
    #[sea_orm(table_name = "units")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub name: String,
        pub part: i64,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

#[tokio::test]
#[ignore = "needs the database"]
async fn sea_orm_shares_the_pool_and_no_error_quotes_a_row() {
    let (fixture, signal) = (fixture().await, never());
    let pool = fixture.pool(1).await;
    let model = unit::Model { name: "ada@example.com".to_owned(), part: 1 };
    let insert = async |pool| Ok(model.clone().into_active_model().insert(&DatabaseConnection::from(pool)).await?);
    pool.with_pool(&signal, insert).await.unwrap();
    let find = async |pool| Ok(unit::Entity::find().all(&DatabaseConnection::from(pool)).await?);
    assert_eq!(pool.with_pool(&signal, find).await.unwrap(), std::slice::from_ref(&model));

    let again = sqlx::query(DIALECT.insert).bind(&model.name).bind(1_i64).execute(pool.executor(&signal));
    let error = Error::from(again.await.unwrap_err());
    assert!(is_unique_violation(&error) && error.status() == 500, "{error}");
    for text in [error, pool.with_pool(&signal, insert).await.unwrap_err()].map(|it| it.to_string()) {
        assert!(!text.contains("ada@") && (text.contains("uplicate") || text.contains("UNIQUE")), "{text}");
    }
}

#[tokio::test]
#[ignore = "needs the database"]
async fn a_borrower_leaves_no_transaction_and_no_setting_to_the_next() {
    let (fixture, signal) = (fixture().await, never());
    let pool = fixture.pool(1).await;
    let (set, is_set) = DIALECT.state;
    sqlx::query(set).execute(pool.executor(&signal)).await.unwrap();
    assert_eq!(number(&pool, is_set).await, 0);

    let refusal = sqlx::query("\u{feff}/* first */ begin").execute(pool.executor(&signal)).await.unwrap_err();
    assert!(refusal.to_string().contains("use `Transaction`"), "{refusal}");
    assert_eq!(Error::from(refusal).to_string().matches("commits by itself").count(), 1);

    let leave_open = async |pool: sqlx::Pool<Db>| {
        Ok(sqlx::raw_sql("BEGIN; INSERT INTO units VALUES ('open', 1)").execute(&pool).await?)
    };
    let error = pool.with_pool(&signal, leave_open).await.unwrap_err();
    assert!(error.to_string().contains("was left open"), "{error}");
    sqlx::query(DIALECT.insert).bind("next").bind(1_i64).execute(pool.executor(&signal)).await.unwrap();
    assert_eq!(number(&fixture.observer, "SELECT count(*) FROM units").await, 1);
    assert_eq!(number(&pool, "SELECT count(*) FROM units WHERE name = 'open'").await, 0);
}

#[service(table = "archive", on_demand)]
struct Archive(Arc<Pool>);

#[controller]
struct Both;

actions!(
impl Both {
    #[post("/")]
    async fn add(
        &self,
        main: Service<lily::sqlx::Transaction<Db>>,
        archive: Service<lily::sqlx::Transaction<Db, Archive>>,
    ) -> Result<()> {
        let insert = |part: i64| sqlx::query(DIALECT.insert).bind("both").bind(part);
        insert(1).execute(&*main).await?;
        insert(2).execute(&*archive).await?;
        Ok(())
    }
}
);

#[tokio::test]
#[ignore = "needs the database"]
async fn a_second_database_has_a_transaction_of_its_own() {
    let (main, archive) = (fixture().await, fixture().await);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("[archive]\nurl = '{}'", archive.config.url.expose())).unwrap();
    let builder = app(GROUP).only::<Both>().config_file(file.path()).instance(Arc::new(main.sized(1)));
    let served = Served::start(Protocol::Http1, builder).await;
    assert_eq!(served.fetch("POST /").await.0, 204);
    let part = "SELECT part FROM units";
    assert_eq!((number(&main.observer, part).await, number(&archive.observer, part).await), (1, 2));
    assert!(served.stop().await.is_clean());
}

#[tokio::test]
#[ignore = "needs the database"]
async fn a_clone_of_a_lent_pool_never_joins_a_later_transaction() {
    let (fixture, signal) = (fixture().await, never());
    let pool = fixture.pool(1).await;
    let kept = pool.with_pool(&signal, async |pool| Ok(pool)).await.unwrap();
    let later = pool.transaction(&signal, async |transaction| {
        sqlx::query(DIALECT.insert).bind("later").bind(1_i64).execute(transaction).await?;
        let mut stale = Box::pin(sqlx::query("SELECT * FROM units").fetch_all(&kept));
        assert!(futures_util::poll!(&mut stale).is_pending());
        let (stale, lent) = tokio::join!(stale, transaction.with_pool(async |_| Ok(())));
        assert!(stale.is_err());
        lent
    });
    later.await.unwrap_err();
    assert_eq!(number(&pool, "SELECT count(*) FROM units").await, 0);
}

/// A debug build copies a future at each level of `await`, and a scheduled job has many.
#[tokio::test]
#[ignore = "needs the database"]
async fn a_transactions_futures_are_small() {
    let (fixture, signal) = (fixture().await, never());
    let measure = fixture.observer.transaction(&signal, async |it| Ok(size_of_val(&it.with_pool(async |_| Ok(())))));
    assert!(size_of_val(&measure) < 4096, "{}", size_of_val(&measure));
    assert!(measure.await.unwrap() < 4096);
}
