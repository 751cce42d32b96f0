//! Factories, generic services, bindings, and a second service of one kind.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use lily::prelude::*;
use lily::testing::TestApp;
use lily_tests::{Journal, app, journaled};

mod vendor {
    pub(super) struct Client(pub(super) std::sync::Arc<lily_tests::Journal>);
}

#[service(dispose = close_search, check = ping, group = "factories")]
async fn search(journal: Arc<Journal>) -> Result<vendor::Client> {
    journal.record("opened");
    Ok(vendor::Client(journal))
}

async fn close_search(client: &vendor::Client, _: CleanupCancellation) -> Result<()> {
    client.0.record("closed");
    Ok(())
}

async fn ping(client: &vendor::Client, _: ExecutionCancellation) -> Result<()> {
    (client.0.count("down") == 0).then_some(()).ok_or(Error::internal("down"))
}

#[service(scoped, provides = dyn std::fmt::Display + Send + Sync, dispose = forget, group = "factories")]
fn ticket(client: Arc<vendor::Client>) -> std::net::Ipv4Addr {
    client.0.record("ticket");
    [10, 0, 0, client.0.count("ticket") as u8].into()
}

async fn forget(address: &std::net::Ipv4Addr, _: CleanupCancellation) -> Result<()> {
    (address.octets()[3] == 1).then_some(()).ok_or(Error::internal("on purpose"))
}

#[controller]
struct Tickets;

#[controller("/", group = "factories")]
impl Tickets {
    #[get("/")]
    async fn show(&self, ticket: Service<dyn std::fmt::Display + Send + Sync>) -> String {
        ticket.to_string()
    }
}

#[lily::test]
async fn a_factory_makes_checks_and_disposes_a_foreign_type() -> Result<()> {
    let (builder, journal) = journaled("factories");
    let app = TestApp::start(builder.health()).await?;
    assert_eq!(app.get("/").await.text().await, "10.0.0.1");
    assert_eq!(app.get("/").await.text().await, "10.0.0.2");
    journal.record("down");
    assert_eq!(app.get("/health/ready").await.status(), 503);
    app.idle().await;
    let report = app.close().await.unwrap_or_else(|error| error.report().clone());
    assert_eq!(report.cleanup.failed, 1);
    assert_eq!(journal.events(), ["opened", "ticket", "ticket", "down", "closed"]);
    Ok(())
}

trait Entity: Send + Sync + 'static {
    const NAME: &str;
}

macro_rules! entities {
    ($($name:ident),*) => {$(
        struct $name;

        impl Entity for $name {
            const NAME: &str = stringify!($name);
        }
    )*};
}

entities!(User, Order, Session, Invoice);

#[service]
struct Repository<T: Entity> {
    journal: Arc<Journal>,
    #[init]
    calls: AtomicU32,
    #[init]
    entity: PhantomData<T>,
}

impl<T: Entity> Repository<T> {
    fn call(&self) -> String {
        format!("{} {}", T::NAME, self.calls.fetch_add(1, Relaxed))
    }
}

/// For one instantiation alone, which the generic type's own macro cannot see.
impl ServiceTrait for Repository<User> {
    async fn dispose(&self, _: CleanupCancellation) -> Result<()> {
        self.journal.record("disposed");
        Ok(())
    }
}

#[service(scoped)]
struct Cached<T: Entity>(Arc<Repository<T>>);

#[guard]
struct Counts<T: Entity>(Arc<Repository<T>>);

impl<T: Entity> Guard for Counts<T> {
    async fn can_activate(&self, _: &mut Request, _: ExecutionCancellation) -> Result<()> {
        self.0.journal.record(self.0.call());
        Ok(())
    }
}

#[service(background)]
struct Indexer<T: Entity>(Arc<Repository<T>>);

impl<T: Entity> BackgroundService for Indexer<T> {
    async fn run(&self, _: ExecutionCancellation) -> Result<()> {
        self.0.journal.record("indexing");
        Ok(())
    }
}

type Users = Repository<User>;

#[controller]
struct Rows(Arc<Users>, #[expect(dead_code)] Arc<Indexer<Order>>);

#[controller("/", group = "generic")]
impl Rows {
    #[get("/")]
    #[guard(Counts<Session>)]
    async fn list(
        &self,
        users: Service<Repository<User>>,
        orders: Service<Cached<Order>>,
    ) -> String {
        [self.0.call(), users.call(), orders.0.call()].join(", ")
    }
}

#[lily::test]
async fn a_generic_service_exists_once_for_each_type_that_is_asked_for() -> Result<()> {
    let (builder, journal) = journaled("generic");
    let app = TestApp::start(builder.guard::<Counts<Invoice>>()).await?;
    assert_eq!(app.get("/").await.text().await, "User 0, User 1, Order 0");
    assert_eq!(app.get("/").await.text().await, "User 2, User 3, Order 1");
    app.close().await?;
    assert_eq!(
        journal.events(),
        ["indexing", "Invoice 0", "Session 0", "Invoice 1", "Session 1", "disposed"]
    );
    Ok(())
}

trait Mail: Send + Sync {
    fn name(&self) -> &'static str;
}

#[service(provides = dyn Mail, group = "bind")]
struct Smtp;

impl Mail for Smtp {
    fn name(&self) -> &'static str {
        "smtp"
    }
}

#[config("hosted")]
#[derive(serde::Deserialize)]
struct HostedConfig {
    _key: String,
}

#[service(provides = dyn Mail, group = "bind")]
struct Hosted(#[expect(dead_code)] Arc<HostedConfig>);

impl Mail for Hosted {
    fn name(&self) -> &'static str {
        "hosted"
    }
}

#[controller]
struct Mailing(Arc<dyn Mail>);

#[controller("/", group = "bind")]
impl Mailing {
    #[get("/")]
    async fn name(&self) -> &'static str {
        self.0.name()
    }
}

#[lily::test]
async fn a_binding_chooses_one_provider_and_leaves_the_others_unbuilt() -> Result<()> {
    let bound =
        TestApp::start(app("bind").bind::<dyn Mail, Hosted>().bind::<dyn Mail, Smtp>()).await?;
    assert_eq!(bound.get("/").await.text().await, "smtp");
    for (builder, expected) in [
        (app("bind"), "choose one with `.bind::<dyn Mail, _>()`"),
        (app("bind").bind::<dyn Mail, Hosted>(), "`hosted._key` is missing"),
        (app("bind").bind::<dyn Mail, Mailing>(), "`Mailing` does not provide `dyn Mail`"),
    ] {
        let error = builder.build().await.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    Ok(())
}

#[config("ledger", library)]
#[derive(serde::Deserialize)]
struct LedgerConfig {
    url: String,
}

#[service(library)]
struct Ledger(Arc<LedgerConfig>, Arc<Journal>);

impl ServiceTrait for Ledger {
    async fn dispose(&self, _: CleanupCancellation) -> Result<()> {
        self.1.record(&self.0.url);
        Ok(())
    }
}

#[service(table = "archive", group = "second")]
struct Archive(Arc<Ledger>);

#[controller]
struct Ledgers(Arc<Ledger>, Arc<Archive>);

#[controller("/", group = "second")]
impl Ledgers {
    #[get("/")]
    async fn urls(&self) -> String {
        let archive: &Ledger = &self.1;
        format!("{} {}", self.0.0.url, archive.0.url)
    }
}

#[service(table = "spare", group = "no table")]
struct Spare(Arc<Plain>);

#[service(on_demand)]
struct Plain;

#[lily::test]
async fn a_second_service_of_one_kind_has_its_own_table_and_its_own_disposal() -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    let builder = |toml| {
        std::fs::write(&file, toml).unwrap();
        let (builder, journal) = journaled("second");
        (builder.config_file(file.path()), journal)
    };
    let (both, journal) = builder("ledger.url = 'main'\narchive.url = 'old'");
    let started = TestApp::start(both).await?;
    assert_eq!(started.get("/").await.text().await, "main old");
    started.close().await?;
    assert_eq!((journal.count("main"), journal.count("old")), (1, 1));
    assert_eq!(lily_tests::logged("nothing reads `archive"), [""; 0]);

    let error = builder("ledger.url = 'main'").0.build().await.unwrap_err().to_string();
    assert!(
        error.contains("`archive.url` is missing") && error.contains("factories.rs"),
        "{error}"
    );
    let error = app("no table").build().await.unwrap_err().to_string();
    assert!(error.contains("`Plain` must take exactly one `#[config]` type"), "{error}");
    Ok(())
}
