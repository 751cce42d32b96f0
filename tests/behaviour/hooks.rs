use std::time::Duration;

use futures_util::FutureExt;
use lily::prelude::*;
use lily::testing::TestApp;
use lily_tests::{Journal, Protocol, Served, journaled, logged, ms};
use tokio::time::Instant;

/// Not `Clone`, and stored by every invocation under the same type.
struct Note(&'static str);

struct Bomb;

impl Drop for Bomb {
    fn drop(&mut self) {
        panic!("a destructor, on purpose");
    }
}

#[service(scoped)]
struct Lease(Arc<Journal>);

impl ServiceTrait for Lease {
    async fn dispose(&self, cleanup: CleanupCancellation) -> Result<()> {
        self.0.record(format_args!("end Lease disposed, cancelled: {}", cleanup.is_cancelled()));
        Ok(())
    }
}

#[service(scoped)]
struct Explosive(#[init(Bomb)] Bomb);

struct Unmakeable;

#[service(scoped)]
impl Unmakeable {
    fn new(_: Arc<Lease>) -> Self {
        panic!("a constructor, on purpose");
    }
}

/// Each does what the request's query says of it, such as `?Outer=refuse`.
macro_rules! layers {
    ($($name:ident),*) => {$(
        #[middleware]
        struct $name(Arc<Journal>);

        impl Middleware for $name {
            async fn handle(&self, exchange: &mut Exchange, next: Next<'_>, _: ExecutionCancellation) -> Result<Response> {
                handle(stringify!($name), exchange, next).await
            }

            async fn on_request_termination(&self, context: &mut TerminationContext<'_>, cleanup: CleanupCancellation) -> Result<()> {
                hook(stringify!($name), &self.0, context, cleanup).await
            }
        }
    )*};
}

layers!(Outer, Middle, Inner);

fn order<'a>(name: &str, request: &'a Request) -> &'a str {
    let mut orders = request.uri().query().unwrap_or_default().split('&');
    orders.find_map(|order| order.strip_prefix(name)?.strip_prefix('=')).unwrap_or_default()
}

async fn handle(name: &'static str, exchange: &mut Exchange, next: Next<'_>) -> Result<Response> {
    let order = order(name, exchange.request()).to_owned();
    assert!(exchange.termination_state_mut().insert(Note(name)).is_none());
    match order.as_str() {
        "refuse" => Err(Error::forbidden("No.")),
        "hang" => std::future::pending().await,
        "never_poll" => {
            drop(next.run(exchange));
            ().into_response()
        }
        "abandon" | "abandon_and_hang" => {
            assert!(next.run(exchange).now_or_never().is_none());
            exchange.termination_state_mut().insert(Note("after abandoning"));
            if order == "abandon" { ().into_response() } else { std::future::pending().await }
        }
        "hang_afterwards" => {
            next.run(exchange).await;
            std::future::pending().await
        }
        _ => Ok(next.run(exchange).await),
    }
}

async fn hook(
    name: &str,
    journal: &Arc<Journal>,
    context: &mut TerminationContext<'_>,
    cleanup: CleanupCancellation,
) -> Result<()> {
    assert!(!cleanup.is_cancelled() && context.request().local().get::<Note>().is_none());
    let Note(note) = context.state_mut().remove().unwrap();
    journal.record(format_args!("end {name} read {note}: {:?}", context.reason()));
    match order(name, context.request()) {
        "failing_hook" => Err(Error::internal("a hook, on purpose")),
        "panicking_hook" => panic!("a hook, on purpose"),
        "endless_hook" => {
            let _work = journal.on_drop("end hook dropped");
            cleanup.cancelled().await;
            journal.record("end hook signalled");
            std::future::pending().await
        }
        _ => Ok(()),
    }
}

#[controller]
struct Chain(Arc<Journal>);

#[controller("/hooks", group = "hooks")]
#[middleware(Outer, Middle, Inner)]
#[timeout("50ms")]
impl Chain {
    #[get("/ok")]
    async fn ok(&self, _: Service<Lease>) {}

    #[get("/hang")]
    async fn hang(&self, _lease: Service<Lease>) {
        let _work = self.0.on_drop("end action dropped");
        std::future::pending().await
    }

    #[get("/panic")]
    async fn panic(&self, _: Service<Lease>) {
        tokio::task::yield_now().await;
        panic!("an action, on purpose");
    }

    #[get("/unmakeable")]
    async fn unmakeable(&self, _: Service<Unmakeable>) {}

    #[get("/bomb_in_future")]
    async fn bomb_in_future(&self, _: Service<Lease>) {
        let _bomb = Bomb;
        std::future::pending().await
    }

    #[get("/bomb_in_scope")]
    async fn bomb_in_scope(&self, _: Service<Lease>, _: Service<Explosive>) {}

    #[get("/bomb_alone")]
    async fn bomb_alone(&self, _: Service<Explosive>) {}
}

const DISPOSED: &str = "Lease disposed, cancelled: false";

/// Checks the status, and what ended in which order, on each protocol. The connection must survive.
async fn check(target: &str, status: u16, ended: &[&str]) -> ShutdownReport {
    let mut report = None;
    for protocol in Protocol::ALL {
        let (served, journal) = Served::journaled(protocol, "hooks", |app| {
            app.settings(|s| s.request.cooperation = ms(10))
        })
        .await;
        let mut client = served.client().await;
        let reply = client.call(&format!("GET /hooks/{target}")).await;
        assert_eq!(reply.status(), status, "{target}");
        reply.text().await;
        served.settled().await;
        assert_eq!(journal.with_prefix("end "), ended, "{target}");
        assert_eq!(client.call("GET /nowhere").await.status(), 404);
        report = Some(served.stop().await);
    }
    report.unwrap()
}

#[tokio::test]
async fn dropped_invocations_get_their_hooks_innermost_first_between_the_action_and_the_scope() {
    let hooks = [
        "Inner read Inner: DeadlineExceeded",
        "Middle read Middle: DeadlineExceeded",
        "Outer read Outer: DeadlineExceeded",
    ];
    check("hang", 504, &[&["action dropped"][..], &hooks, &[DISPOSED]].concat()).await;
}

#[tokio::test]
async fn an_invocation_that_returned_or_was_never_reached_gets_no_hook() {
    check("ok", 204, &[DISPOSED]).await;
    check("ok?Middle=refuse", 403, &[]).await;
    check("ok?Middle=never_poll", 204, &[]).await;
    check("ok?Outer=hang", 504, &["Outer read Outer: DeadlineExceeded"]).await;
    check("ok?Outer=hang_afterwards", 504, &["Outer read Outer: DeadlineExceeded", DISPOSED]).await;
}

#[tokio::test]
async fn an_invocation_that_an_outer_middleware_dropped_gets_its_hook() {
    let abandoned = [
        "action dropped",
        "Inner read Inner: Abandoned",
        "Middle read Middle: Abandoned",
        DISPOSED,
    ];
    check("hang?Outer=abandon", 204, &abandoned).await;
    let around_a_gap = [
        "action dropped",
        "Inner read Inner: Abandoned",
        "Outer read Outer: DeadlineExceeded",
        DISPOSED,
    ];
    check("hang?Middle=abandon&Outer=hang_afterwards", 504, &around_a_gap).await;
}

#[tokio::test]
async fn a_hook_reads_what_its_own_invocation_stored_last() {
    let ended = [
        "Inner read Inner: Abandoned",
        "Middle read after abandoning: DeadlineExceeded",
        "Outer read Outer: DeadlineExceeded",
    ];
    check("ok?Inner=hang&Middle=abandon_and_hang", 504, &ended).await;
}

#[tokio::test]
async fn a_panic_costs_one_request_and_unwinds_the_whole_chain() {
    let ended = [
        "Inner read Inner: Panicked",
        "Middle read Middle: Panicked",
        "Outer read Outer: Panicked",
        DISPOSED,
    ];
    for target in ["panic", "unmakeable", "bomb_in_future"] {
        check(target, 500, &ended).await;
    }
    assert!(logged("route=\"GET /hooks/panic")[0].contains("an action, on purpose"));
}

#[tokio::test]
async fn a_panicking_destructor_is_counted_and_stops_no_other_cleanup() {
    assert_eq!(check("bomb_in_scope", 204, &[DISPOSED]).await.cleanup.panicked, 1);
    assert_eq!(check("bomb_alone", 204, &[]).await.cleanup.panicked, 1);
}

#[lily::test]
async fn a_hook_that_fails_panics_or_overruns_is_counted_and_the_rest_still_run() {
    let (builder, journal) = journaled("hooks");
    let app = TestApp::start(builder).await.unwrap();
    let response =
        app.get("/hooks/hang?Inner=endless_hook&Middle=panicking_hook&Outer=failing_hook").await;
    assert_eq!(response.status(), 504);
    let answered = Instant::now();
    app.idle().await;
    assert_eq!(answered.elapsed().as_secs_f64().round(), 5.0);
    let ended: Vec<_> = journal
        .with_prefix("end ")
        .iter()
        .map(|event| event.replace(": DeadlineExceeded", ""))
        .collect();
    let hooks = [
        "Inner read Inner",
        "hook signalled",
        "hook dropped",
        "Middle read Middle",
        "Outer read Outer",
    ];
    assert_eq!(ended, [&["action dropped"][..], &hooks, &[DISPOSED]].concat());

    let counts = app.close().await.unwrap().cleanup;
    assert_eq!((counts.failed, counts.panicked, counts.overran), (1, 1, 1));
    assert!(
        !logged("the termination hook of Inner on GET /hooks/hang overran its time").is_empty()
    );
}

#[lily::test]
async fn shutdown_shortens_a_running_hook_to_half_of_what_its_step_has_left() {
    let (builder, journal) = journaled("hooks");
    let app = TestApp::start(builder.settings(|s| s.shutdown.timeout = Duration::from_secs(2)))
        .await
        .unwrap();
    app.get("/hooks/hang?Inner=endless_hook").await;
    let error = app.close().await.unwrap_err();
    assert_eq!(error.report().elapsed.as_millis() / 10, 65);
    assert_eq!(
        error.report().failures,
        ["the termination hook of Inner on GET /hooks/hang overran its time"]
    );
    assert_eq!(journal.with_prefix("end ").last().unwrap(), DISPOSED);
}
