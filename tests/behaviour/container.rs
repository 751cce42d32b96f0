use std::sync::atomic::{AtomicUsize, Ordering};

use lily::prelude::*;
use lily_tests::{Journal, Protocol, Served, app, journaled};

trait Notify: Send + Sync {
    fn channel(&self) -> &'static str;
}

trait Plugin: Send + Sync {
    fn name(&self) -> &'static str;
}

struct Mailer(Arc<Journal>);

#[service(provides = [dyn Notify, dyn Plugin], group = "container")]
impl Mailer {
    async fn new(journal: Arc<Journal>, _: Arc<Shared>) -> Result<Self, std::io::Error> {
        journal.record("new Mailer");
        Ok(Self(journal))
    }
}

impl ServiceTrait for Mailer {
    async fn initialize(&self) -> Result<()> {
        self.0.record("initialize Mailer");
        Ok(())
    }

    async fn dispose(&self, _: CleanupCancellation) -> Result<()> {
        self.0.record("dispose Mailer");
        Ok(())
    }
}

impl Notify for Mailer {
    fn channel(&self) -> &'static str {
        "mail"
    }
}

impl Plugin for Mailer {
    fn name(&self) -> &'static str {
        "mailer"
    }
}

#[service(provides = dyn Plugin, group = "container")]
struct Spelling;

impl Plugin for Spelling {
    fn name(&self) -> &'static str {
        "spelling"
    }
}

/// Ungrouped, and built because the group reaches it.
#[service]
struct Shared {
    #[init]
    tickets: AtomicUsize,
}

/// Ungrouped, and reached by no group.
struct Unreached;

#[service]
impl Unreached {
    fn new() -> Self {
        panic!("nothing needs this service");
    }
}

struct Ticket {
    number: usize,
    journal: Arc<Journal>,
}

#[service(transient)]
impl Ticket {
    fn new(shared: Arc<Shared>, journal: Arc<Journal>) -> Self {
        Self { number: shared.tickets.fetch_add(1, Ordering::Relaxed), journal }
    }
}

impl ServiceTrait for Ticket {
    async fn dispose(&self, _: CleanupCancellation) -> Result<()> {
        self.journal.record(format_args!("dispose Ticket {}", self.number));
        Ok(())
    }
}

struct Absent;

#[controller(group = "container")]
struct Wiring {
    notify: Arc<dyn Notify>,
    plugins: Vec<Arc<dyn Plugin>>,
    present: Option<Arc<Shared>>,
    absent: Option<Arc<Absent>>,
    ticket: Arc<Ticket>,
}

#[controller("/wiring")]
impl Wiring {
    #[get("/")]
    async fn describe(&self, first: Service<Ticket>, second: Service<Ticket>) -> String {
        let plugins: Vec<_> = self.plugins.iter().map(|plugin| plugin.name()).collect();
        let optional = (self.present.is_some(), self.absent.is_some());
        let tickets = [self.ticket.number, first.number, second.number];
        format!("{} {plugins:?} {optional:?} {tickets:?}", self.notify.channel())
    }
}

struct Sms;

impl Notify for Sms {
    fn channel(&self) -> &'static str {
        "sms"
    }
}

impl Plugin for Sms {
    fn name(&self) -> &'static str {
        "sms"
    }
}

#[tokio::test]
async fn each_form_of_dependency_is_injected() {
    let (served, journal) = Served::journaled(Protocol::Http1, "container", |app| app).await;
    assert_eq!(journal.events(), ["new Mailer", "initialize Mailer"]);
    assert_eq!(
        served.fetch("GET /wiring").await.1,
        r#"mail ["mailer", "spelling"] (true, false) [0, 1, 2]"#
    );

    let (by_type, by_interface) =
        (served.container().get::<Mailer>(), served.container().get::<dyn Notify>());
    assert!(std::ptr::addr_eq(Arc::as_ptr(&by_type.unwrap()), Arc::as_ptr(&by_interface.unwrap())));
    assert!(
        served
            .container()
            .get::<Ticket>()
            .is_err_and(|error| error.to_string().contains("not a singleton"))
    );
    assert!(served.container().get::<dyn Plugin>().is_err());
    assert!(served.container().get::<Unreached>().is_err());
    served.stop().await;
}

#[tokio::test]
async fn a_transient_is_disposed_with_what_it_was_made_for() {
    let (served, journal) = Served::journaled(Protocol::Http1, "container", |app| app).await;
    served.fetch("GET /wiring").await;
    served.settled().await;
    assert_eq!(journal.with_prefix("dispose "), ["Ticket 2", "Ticket 1"]);
    served.stop().await;
    assert_eq!(journal.with_prefix("dispose ")[2..], ["Ticket 0", "Mailer"]);
}

#[tokio::test]
async fn what_an_instance_replaces_is_constructed_only_if_something_else_needs_it() {
    let sms = |app: AppBuilder| app.instance::<dyn Notify>(Arc::new(Sms));
    let (served, journal) = Served::journaled(Protocol::Http1, "container", sms).await;
    assert!(served.fetch("GET /wiring").await.1.starts_with(r#"sms ["mailer", "spelling"]"#));
    assert_eq!(journal.count("new Mailer"), 1);
    served.stop().await;

    let both = |app| sms(app).instance::<dyn Plugin>(Arc::new(Sms));
    let (served, journal) = Served::journaled(Protocol::Http1, "container", both).await;
    assert!(served.fetch("GET /wiring").await.1.starts_with(r#"sms ["sms"]"#));
    assert_eq!(journal.count("new Mailer"), 0);
    served.stop().await;
}

#[tokio::test]
async fn an_instance_serves_its_types_interfaces_and_stays_the_callers() {
    let (builder, journal) = journaled("container");
    let served =
        Served::start(Protocol::Http1, builder.instance(Arc::new(Mailer(journal.clone())))).await;
    assert!(served.fetch("GET /wiring").await.1.starts_with("mail"));
    served.stop().await;
    assert!(
        journal.events().iter().all(|event| !event.contains("Mailer")),
        "{:?}",
        journal.events()
    );
}

async fn own_container() -> (Container, Arc<Journal>) {
    let journal = Arc::new(Journal::default());
    (
        Container::builder().group("container").instance(journal.clone()).build().await.unwrap(),
        journal,
    )
}

#[tokio::test]
async fn a_container_of_the_callers_is_the_callers_to_close() {
    let (container, journal) = own_container().await;
    let served =
        Served::start(Protocol::Http1, AppBuilder::new("127.0.0.1:0").container(container.clone()))
            .await;
    assert_eq!(served.fetch("GET /wiring").await.0, 200);
    assert!(served.stop().await.disposed.is_empty());
    assert_eq!((journal.count("new Mailer"), journal.count("dispose Mailer")), (1, 0));

    let (first, second) = tokio::join!(container.close(), container.close());
    assert_eq!(first, second);
    assert_eq!(first.unwrap().disposed, ["Ticket", "Mailer"]);
    assert_eq!(journal.count("dispose Mailer"), 1);
}

#[tokio::test]
async fn only_one_app_ever_attaches_to_a_container() {
    let (container, _) = own_container().await;
    let build = || app("container").container(container.clone()).build();
    let first = build().await.unwrap();
    assert!(build().await.unwrap_err().to_string().contains("already built on this container"));
    first.close().await.unwrap();
    assert!(build().await.is_err());
    container.close().await.unwrap();
}

#[tokio::test]
async fn closing_a_container_closes_its_app_first() {
    let (container, _) = own_container().await;
    let served =
        Served::start(Protocol::Http1, app("container").container(container.clone())).await;
    assert_eq!(container.close().await.unwrap().disposed, ["Ticket", "Mailer"]);
    served.started.await.unwrap().unwrap();
}
