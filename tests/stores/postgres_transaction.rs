//! The request's transaction: whatever ends a request, its status and the stored rows agree.

use futures_util::future::join_all;
use lily::postgres::{Postgres, PostgresConfig, Transaction};
use lily::prelude::*;
use lily_tests::stores::{Server, Store};
use lily_tests::{Journal, Protocol, Served, journaled, ms, until};

use crate::common::{fill_pool, never, postgres, text};

const INSERT: &str = "INSERT INTO units VALUES ($1, $2)";

#[service(scoped, on_demand)]
struct Stock(Arc<Transaction>);

/// Records how many rows others can see as the response passes, and then tries to add one.
#[middleware]
struct Witness(Arc<Postgres>, Scoped<Transaction>, Arc<Journal>);

impl Middleware for Witness {
    async fn handle(
        &self,
        exchange: &mut Exchange,
        next: Next<'_>,
        _: ExecutionCancellation,
    ) -> Result<Response> {
        let response = next.run(exchange).await;
        self.2.record(format_args!(
            "saw {}",
            text(&self.0, "SELECT count(*) FROM units WHERE name = 'seen'").await
        ));
        let late = self.1.get(exchange.request()).await?.execute(INSERT, &[&"late", &0]).await;
        self.2.record(format_args!("late {}", late.unwrap_err()));
        Ok(response)
    }
}

#[middleware]
struct Refuse;

impl Middleware for Refuse {
    async fn handle(
        &self,
        _: &mut Exchange,
        _: Next<'_>,
        _: ExecutionCancellation,
    ) -> Result<Response> {
        Err(Error::forbidden("No."))
    }
}

#[controller]
struct Units(Arc<Postgres>, Arc<Journal>);

#[controller(group = "unit-of-work")]
impl Units {
    #[get("/{end}")]
    #[timeout("1500ms")]
    async fn work(
        &self,
        end: String,
        stock: Service<Stock>,
        own: Service<Transaction>,
        signal: ExecutionCancellation,
    ) -> Result<StatusCode> {
        let first = stock.0.execute(INSERT, &[&end, &1]).await?;
        assert_eq!(
            own.query("SELECT FROM units WHERE name = $1", &[&end]).await?.len() as u64,
            first
        );
        own.execute(INSERT, &[&end, &2]).await?;
        self.1.record(&end);
        let sleep = own.execute("SELECT pg_sleep(60), 'unit of work'", &[]);
        match end.as_str() {
            "error" => return Err(Error::conflict("No.")),
            "status" => return Ok(StatusCode::NOT_FOUND),
            "panic" => panic!("on purpose"),
            "deadline" | "disconnect" | "shutdown" => drop(sleep.await?),
            "stubborn" => std::future::pending().await,
            "too-late" => signal.cancelled().await,
            "dropped" => drop(tokio::time::timeout(ms(50), sleep).await),
            "queued" => {
                let write = tokio::time::timeout(ms(20), own.execute(INSERT, &[&"queued", &3]));
                drop(tokio::join!(own.execute("SELECT pg_sleep(0.3)", &[]), write));
            }
            "own-commit" => drop(own.execute("COMMIT", &[]).await?),
            "swallowed" => drop(own.execute("SELECT 1 / 0", &[]).await),
            // The constraint is deferred, so only the commit fails.
            "commit" => drop(own.execute(INSERT, &[&end, &2]).await?),
            _ => drop(self.0.query(&signal, "SELECT pg_sleep(0.02)", &[]).await?),
        }
        Ok(StatusCode::OK)
    }

    #[post("/seen")]
    #[middleware(Witness)]
    async fn seen(&self, own: Service<Transaction>) -> Result<()> {
        own.execute(INSERT, &[&"seen", &1]).await.map(drop)
    }

    #[post("/refused")]
    #[middleware(Witness, Refuse)]
    async fn refused(&self) {}

    #[post("/unused")]
    #[middleware(Witness)]
    async fn unused(&self) {}
}

async fn status_and_rows_agree(server: &Server, url: &str) {
    let observer = postgres(&server.url, 1).await;
    let create = "CREATE TABLE units (name text, part int, UNIQUE (name, part) DEFERRABLE INITIALLY DEFERRED)";
    observer.execute(&never(), create, &[]).await.unwrap();
    let rows = async |name: &str| {
        text(&observer, &format!("SELECT count(*) FROM units WHERE name = '{name}'")).await
    };
    let sleepers = "SELECT count(*) FROM pg_stat_activity WHERE state = 'active' AND query LIKE 'SELECT pg_sleep(60)%'";

    let mut config = PostgresConfig::new(url);
    config.pool_size = 3.try_into().unwrap();
    let (builder, journal) = journaled("unit-of-work");
    let builder = builder.instance(Arc::new(config)).settings(|it| it.shutdown.timeout = ms(2000));
    let served = Served::start(Protocol::Http1, builder).await;
    let mut client = served.client().await;
    for (end, status) in [
        ("ok", 200),
        ("error", 409),
        ("status", 404),
        ("panic", 500),
        ("deadline", 504),
        ("stubborn", 504),
        ("too-late", 504),
        ("dropped", 500),
        ("queued", 500),
        ("own-commit", 500),
        ("swallowed", 500),
        ("commit", 500),
        ("again", 200),
    ] {
        let reply = client.call(&format!("GET /{end}")).await;
        assert_eq!(reply.status(), status, "{end}");
        reply.text().await;
        assert_eq!(rows(end).await, if status == 200 { "2" } else { "0" }, "{end}");
    }

    assert_eq!(
        (served.fetch("POST /seen").await.0, served.fetch("POST /unused").await.0),
        (204, 204)
    );
    assert_eq!(served.fetch("POST /refused").await.0, 403);
    assert_eq!(journal.count("saw 1"), 3);
    let refusals = journal.with_prefix("late ");
    assert!(
        refusals.len() == 3 && refusals.iter().all(|it| it.contains("has ended")),
        "{refusals:?}"
    );

    // Each of these holds a transaction and also queries the pool.
    let lines: Vec<_> = (0..8).map(|number| format!("GET /crowd-{number}")).collect();
    assert!(
        join_all(lines.iter().map(|line| served.fetch(line)))
            .await
            .iter()
            .all(|(status, _)| *status == 200)
    );

    let leaving = served.begin("GET /disconnect").await;
    journal.expect("disconnect").await;
    drop(leaving);
    served.settled().await;
    until("the statements to stop", async || text(&observer, sleepers).await == "0").await;
    fill_pool(&served.container().get::<Postgres>().unwrap(), 3).await.unwrap();

    let interrupted = served.begin("GET /shutdown").await;
    journal.expect("shutdown").await;
    let (status, _) = tokio::join!(interrupted, served.stop());
    assert_eq!(status, 503);
    assert_eq!([rows("disconnect").await, rows("shutdown").await, rows("late").await], ["0"; 3]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL's program"]
async fn own_server_the_status_and_the_rows_agree_however_a_request_ends() {
    let server = Server::own(Store::Postgres, false).await;
    status_and_rows_agree(&server, &server.url).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the programs of PostgreSQL and PgBouncer"]
async fn own_server_they_also_agree_behind_a_pooler() {
    let server = Server::own(Store::Postgres, false).await;
    status_and_rows_agree(&server, &server.pooler("transaction", 6).await.url).await;
}
