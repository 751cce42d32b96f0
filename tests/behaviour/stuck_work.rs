use lily::prelude::*;
use lily_tests::{Journal, Protocol, Served, eventually, journaled, ms};

macro_rules! singletons {
    ($($name:ident($($dependency:ident)?)),*) => {$(
        #[service(group = "stuck")]
        struct $name {
            journal: Arc<Journal>,
            $(_dependency: Arc<$dependency>,)?
        }

        impl ServiceTrait for $name {
            async fn dispose(&self, _: CleanupCancellation) -> Result<()> {
                if self.journal.count(concat!("block in ", stringify!($name))) > 0 {
                    self.journal.block_until("release");
                }
                self.journal.record(concat!("disposed ", stringify!($name)));
                Ok(())
            }
        }
    )*};
}

singletons!(Pool(), Repository(Pool), Mailer());

#[service(scoped)]
struct Session(Arc<Journal>, #[expect(dead_code)] Arc<Repository>);

impl ServiceTrait for Session {
    async fn dispose(&self, _: CleanupCancellation) -> Result<()> {
        self.0.record("disposed Session");
        Ok(())
    }
}

fn block(journal: &Journal) {
    journal.record("stuck");
    journal.block_until("release");
}

#[service(scoped)]
struct SlowToDrop(Arc<Journal>, #[expect(dead_code)] Arc<Repository>);

impl Drop for SlowToDrop {
    fn drop(&mut self) {
        block(&self.0);
    }
}

#[service(background, group = "stuck")]
struct Cruncher(Arc<Journal>, #[expect(dead_code)] Arc<Mailer>);

impl BackgroundService for Cruncher {
    async fn run(&self, _: ExecutionCancellation) -> Result<()> {
        if self.0.count("crunch") > 0 {
            block(&self.0);
        }
        Ok(())
    }
}

#[controller]
struct Stuck(Arc<Journal>);

#[controller("/", group = "stuck")]
impl Stuck {
    #[get("/")]
    async fn quick(&self) {}

    #[get("/action")]
    async fn action(&self, _: Service<Session>) {
        block(&self.0);
    }

    #[get("/helper")]
    async fn helper(&self, tasks: Tasks, _: Service<Session>) {
        let journal = self.0.clone();
        tasks.spawn_blocking(move || block(&journal));
    }

    #[get("/destructor")]
    async fn destructor(&self, _: Service<SlowToDrop>) {}

    #[get("/slow")]
    #[timeout("50ms")]
    async fn slow(&self) {
        std::future::pending().await
    }
}

async fn start(protocol: Protocol) -> (Served, Arc<Journal>) {
    Served::journaled(protocol, "stuck", |app| app.settings(|s| s.shutdown.timeout = ms(2000)))
        .await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn close_names_a_stuck_route_and_leaves_only_what_it_can_reach_undisposed() {
    let test = async |name: &str, undisposed: &[&str]| {
        let (served, journal) = start(Protocol::Http1).await;
        let mut client = served.client().await;
        let _reply = client.begin(&format!("GET /{name}")).await;
        journal.expect("stuck").await;

        let error = eventually("close", served.close()).await.unwrap_err();
        assert_eq!(error.report().still_running, [format!("GET /{name}")]);
        assert_eq!(error.report().undisposed, undisposed);
        assert_eq!(journal.with_prefix("disposed "), ["Mailer"]);
        assert!(
            error
                .to_string()
                .contains(&format!("still running: GET /{name}\n  left undisposed: Pool")),
            "{error}"
        );

        journal.record("release");
        served.settled().await;
        assert_eq!(served.close().await.unwrap_err(), error);
        assert!(matches!(served.started.await.unwrap(), Err(lily::StartError::Shutdown(_))));
        assert_eq!(journal.count("disposed Pool"), 0);
    };
    let with_session = ["Pool", "Repository", "Session"];
    tokio::join!(
        test("action", &with_session),
        test("helper", &with_session),
        test("destructor", &with_session[..2])
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn close_returns_and_disposes_the_rest_though_every_worker_is_stuck() {
    let (builder, journal) = journaled("stuck");
    journal.record("crunch");
    let served =
        Served::start(Protocol::Http1, builder.settings(|s| s.shutdown.timeout = ms(2000))).await;
    journal.expect("stuck").await;
    let error = served.close().await.unwrap_err();
    journal.record("release");
    assert_eq!(error.report().still_running, ["the background service Cruncher"]);
    assert_eq!(error.report().undisposed, ["Mailer"]);
    assert_eq!(error.report().disposed, ["Repository", "Pool"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_dispose_that_blocks_is_named_and_keeps_its_dependencies_undisposed() {
    let (served, journal) = start(Protocol::Http1).await;
    journal.record("block in Repository");
    let error = served.close().await.unwrap_err();
    journal.record("release");
    assert_eq!(error.report().still_running, ["the dispose of Repository"]);
    assert_eq!(error.report().undisposed, ["Pool"]);
    assert_eq!(error.report().disposed, ["Mailer"]);
}

#[test]
fn other_connections_and_their_deadlines_go_on_beside_a_blocked_worker() {
    // The client has its own runtime, so that it wakes none of the server's workers.
    let server =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
    let client = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    for protocol in Protocol::ALL {
        let (served, journal) = server.block_on(Served::journaled(protocol, "stuck", |app| {
            app.settings(|s| s.request.cooperation = ms(10))
        }));
        client.block_on(async {
            let mut blocked = served.client().await;
            blocked.call("GET /").await;
            assert_eq!(served.fetch("GET /slow").await.0, 504);
            let reply = blocked.begin("GET /action").await;
            journal.expect("stuck").await;
            assert_eq!(served.fetch("GET /").await.0, 204);
            assert_eq!(served.fetch("GET /slow").await.0, 504);
            journal.record("release");
            assert_eq!(reply.await.status(), 204);
            served.stop().await;
        });
    }
}
