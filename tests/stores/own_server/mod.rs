//! What the three have in common: starting only when used, TLS, an unreachable server, and a restart.

mod mixed_faults;
mod mongodb;
mod postgres;
mod postgres_addresses;
mod redis;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use lily::mongodb::bson::doc;
use lily::mongodb::{Mongo, MongoConfig};
use lily::postgres::{Postgres, PostgresConfig};
use lily::prelude::*;
use lily::redis::{AsyncTypedCommands, Redis, RedisConfig};
use lily_tests::stores::{PASSWORD, Server, Store, free_port};
use lily_tests::{Protocol, Served, app, ms, until};

const STORES: [Store; 3] = [Store::Postgres, Store::Mongo, Store::Redis];

#[controller]
struct OnPostgres(Arc<Postgres>);

#[controller(group = "Postgres")]
impl OnPostgres {
    #[get("/")]
    async fn ping(&self, cancellation: ExecutionCancellation) -> Result<()> {
        self.0.query(&cancellation, "SELECT 1", &[]).await.map(drop)
    }
}

#[controller]
struct OnMongo(Arc<Mongo>);

#[controller(group = "Mongo")]
impl OnMongo {
    #[get("/")]
    async fn ping(&self, cancellation: ExecutionCancellation) -> Result<()> {
        let ping = |db: lily::mongodb::Database| async move {
            Ok(db.run_command(doc! { "ping": 1 }).await?)
        };
        self.0.run(&cancellation.bridge(), ping).await.map(drop)
    }
}

#[controller]
struct OnRedis(Arc<Redis>);

#[controller(group = "Redis")]
impl OnRedis {
    #[get("/")]
    async fn ping(&self, cancellation: ExecutionCancellation) -> Result<String> {
        Ok(self.0.connection(&cancellation.bridge()).ping().await?)
    }
}

/// An app that uses one store, and has no configuration for the other two.
fn using(store: Store, url: &str, ca_file: Option<PathBuf>) -> AppBuilder {
    macro_rules! configured {
        ($config:ty) => {{
            let mut config = <$config>::new(url);
            (config.connect_timeout, config.ca_file, config.readiness) = (ms(1000), ca_file, true);
            app(&format!("{store:?}")).health().instance(Arc::new(config))
        }};
    }
    match store {
        Store::Postgres => configured!(PostgresConfig),
        Store::Mongo => configured!(MongoConfig),
        Store::Redis => configured!(RedisConfig),
        Store::MySql => unreachable!("it is not among `STORES`"),
    }
}

fn url(store: Store, password: &str, port: u16) -> String {
    match store {
        Store::Postgres => format!("postgres://me:{password}@localhost:{port}/db"),
        Store::Mongo => format!("mongodb://me:{password}@localhost:{port}/db"),
        Store::Redis => format!("redis://me:{password}@localhost:{port}"),
        Store::MySql => unreachable!("it is not among `STORES`"),
    }
}

#[tokio::test]
async fn an_absent_or_silent_server_fails_the_build_in_time_and_is_named_without_its_password() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for store in STORES {
        for port in [free_port(), silent.local_addr().unwrap().port()] {
            let began = Instant::now();
            let error = using(store, &url(store, PASSWORD, port), None).build().await.unwrap_err();
            let error = error.to_string();
            assert!(error.contains(&format!("localhost:{port}")), "{error}");
            assert!(!error.contains(PASSWORD), "{error}");
            assert!(
                began.elapsed() < Duration::from_secs(5),
                "{store:?} took {:?}",
                began.elapsed()
            );
        }
    }
}

#[tokio::test]
async fn no_part_of_a_password_that_needed_escaping_is_quoted() {
    for store in STORES {
        for mark in ["@", "/", "?", "#", ":", "%", " ", "?a=b&"] {
            let url = url(store, &format!("left{mark}right"), free_port());
            let error = using(store, &url, None).build().await.unwrap_err().to_string();
            assert!(!error.contains("left") && !error.contains("right"), "{error}");
        }
    }
}

#[tokio::test]
async fn the_tables_are_read_from_the_configuration_file() {
    let folder = tempfile::tempdir().unwrap();
    let (file, port) = (folder.path().join("lily.toml"), free_port());
    for (store, table) in STORES.into_iter().zip(["postgres", "mongodb", "redis"]) {
        let build = async |text: String| {
            std::fs::write(&file, text).unwrap();
            app(&format!("{store:?}")).config_file(&file).build().await.unwrap_err().to_string()
        };
        let table_text = format!("[{table}]\nurl = \"{}\"\n", url(store, PASSWORD, port));
        let error = build(String::new()).await;
        assert!(error.contains(&format!("`{table}.url` is missing")), "{error}");
        let error = build(format!("{table_text}connect_timeout = \"soon\"")).await;
        assert!(error.contains("connect_timeout") && error.contains("a duration"), "{error}");
        let error = build(format!("{table_text}connect_timeout = \"200ms\"")).await;
        assert!(error.contains(&format!("localhost:{port}")), "{error}");
    }
}

#[tokio::test]
#[ignore = "needs the three servers' programs"]
async fn tls_is_spoken_to_a_trusted_server_and_to_no_other() {
    for store in STORES {
        let server = Server::own(store, true).await;
        let options = match store {
            Store::Postgres => "?sslmode=verify-full",
            Store::Mongo => "?tls=true",
            Store::Redis => "",
            Store::MySql => unreachable!("it is not among `STORES`"),
        };
        let url = format!("{}{options}", server.url);
        let error = using(store, &url, None).build().await.unwrap_err().to_string();
        assert!(error.contains("certificate"), "{error}");

        let ca_file = server.ca_file().with_extension("saved");
        let pem = std::fs::read_to_string(server.ca_file()).unwrap().replace('\n', "\r\n");
        std::fs::write(&ca_file, format!("\u{feff}{pem}")).unwrap();
        let ca_file = if store == Store::Mongo {
            let error = using(store, &url, Some(ca_file)).build().await.unwrap_err().to_string();
            assert!(error.contains("byte-order mark"), "{error}");
            server.ca_file()
        } else {
            ca_file
        };
        let served = Served::start(Protocol::Http1, using(store, &url, Some(ca_file))).await;
        assert!(served.fetch("GET /").await.0 < 300, "{store:?}");
        assert!(served.stop().await.is_clean());
    }
}

#[tokio::test]
#[ignore = "needs the three servers' programs"]
async fn the_app_recovers_by_itself_after_a_restart() {
    for store in STORES {
        let mut server = Server::own(store, false).await;
        let served = Served::start(Protocol::Http1, using(store, &server.url, None)).await;
        assert!(served.fetch("GET /").await.0 < 300);
        server.stop();
        let (status, problem) = served.fetch("GET /").await;
        assert!(status >= 500 && !problem.contains("localhost"), "{store:?}: {problem}");
        assert_eq!(served.fetch("GET /health/ready").await.0, 503, "{store:?}");
        server.start().await;
        until("readiness", async || served.fetch("GET /health/ready").await.0 == 200).await;
        until("recovery", async || served.fetch("GET /").await.0 < 300).await;
        assert!(served.stop().await.is_clean());
    }
}

#[tokio::test]
#[ignore = "needs the three servers' programs"]
async fn a_self_signed_certificate_is_trusted_as_its_own_authority() {
    for store in STORES {
        let server = Server::self_signed(store, "").await;
        let built = using(store, &server.url, Some(server.ca_file())).build().await;
        match store {
            Store::Mongo => assert!(built.unwrap_err().to_string().contains("CA:FALSE")),
            _ => assert!(built.unwrap().close().await.unwrap().is_clean()),
        }
        let other = server.ca_file().with_extension("other");
        std::fs::write(&other, lily_tests::certificate().0).unwrap();
        let error = using(store, &server.url, Some(other)).build().await.unwrap_err().to_string();
        assert!(error.contains("certificate"), "{error}");
    }
}

#[tokio::test]
#[ignore = "needs Redis's program"]
async fn by_default_an_outage_of_a_store_leaves_the_app_ready() {
    let mut server = Server::own(Store::Redis, false).await;
    let builder = app("Redis").health().instance(RedisConfig::new(&server.url).into());
    let served = Served::start(Protocol::Http1, builder).await;
    server.stop();
    assert_eq!(served.fetch("GET /").await.0, 500);
    assert_eq!(served.fetch("GET /health/ready").await.0, 200);
}

#[lily::test]
async fn under_a_paused_clock_a_store_says_so_and_points_at_who_needs_it() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = url(Store::Postgres, PASSWORD, silent.local_addr().unwrap().port());
    let error = using(Store::Postgres, &url, None).build().await.unwrap_err().to_string();
    assert!(error.contains("real_time") && error.contains("own_server/mod.rs:"), "{error}");
}
