//! What `lily::integration` gives to other crates.

use std::marker::PhantomData;
use std::time::Duration;

use lily::FromRequest;
use lily::http::HeaderValue;
use lily::integration::{
    Delivered, ErrorAdapter, Handler, MountKind, Observer, Protocol, Upgraded, register, switch_to,
};
use lily::prelude::*;
use lily::testing::TestApp;
use lily::tokio::io::{AsyncReadExt, AsyncWriteExt};
use lily_tests::{Journal, Served, app, journaled, logged};

trait Plan: Send + Sync + 'static {
    const NAME: &str;
}

struct Gold;
struct Silver;

impl Plan for Gold {
    const NAME: &str = "gold";
}

impl Plan for Silver {
    const NAME: &str = "silver";
}

#[guard]
struct HasPlan<P: Plan> {
    journal: Arc<Journal>,
    #[init]
    plan: PhantomData<P>,
}

impl<P: Plan> Guard for HasPlan<P> {
    async fn can_activate(&self, request: &mut Request, _: ExecutionCancellation) -> Result<()> {
        self.journal.record(P::NAME);
        let has_plan = request.headers().get("x-plan").is_some_and(|plan| plan == P::NAME);
        has_plan.then_some(()).ok_or(Error::forbidden("Upgrade first."))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the key {0} is taken")]
struct Taken(&'static str);

#[derive(Debug, thiserror::Error)]
#[error("the row {0} is corrupt")]
struct Corrupt(&'static str);

register!(ErrorAdapter::<Taken>::new().response(|_| Some(Error::conflict("That exists already."))));
register!(ErrorAdapter::<Corrupt>::new().log_text(|_| "a row is corrupt".to_owned()));

#[test]
fn an_adapter_sees_through_a_box_an_arc_and_a_debug_quote() {
    #[derive(Debug, thiserror::Error)]
    #[error("wrapped {0:?}")]
    struct Wrapper(#[source] Box<Corrupt>);

    assert_eq!(Error::from(Box::new(Taken("ada"))).status(), 409);
    assert_eq!(Error::from(Arc::new(Corrupt("ada"))).to_string(), "a row is corrupt");
    let wrapped = Error::from(Wrapper(Box::new(Corrupt("ada"))));
    assert_eq!(wrapped.to_string(), "wrapped a row is corrupt: a row is corrupt");
}

struct Shout(Arc<Journal>);

impl Protocol for Shout {
    const NAME: &str = "shout";

    async fn run(&mut self, mut connection: Upgraded) -> Result<()> {
        let mut word = [0; 5];
        connection.read_exact(&mut word).await?;
        connection.write_all(&word.to_ascii_uppercase()).await?;
        connection.flush().await?;
        connection.cancellation().cancelled().await;
        self.0.record(format_args!("{:?}", connection.cancellation().reason().unwrap()));
        Ok(())
    }

    async fn close(&mut self, has_failed: bool) {
        self.0.record(format_args!("closed {has_failed}"));
    }
}

#[controller]
struct Extended {
    journal: Arc<Journal>,
}

#[controller("/", group = "extended")]
impl Extended {
    #[get("/gold")]
    #[guard(HasPlan<Gold>)]
    async fn gold(&self) {}

    #[get("/silver")]
    #[guard(HasPlan<Silver>)]
    async fn silver(&self) {}

    #[get("/taken")]
    async fn taken(&self) -> Result<()> {
        Err(anyhow::Error::new(Taken("ada@example.com")).context("while saving").into())
    }

    #[get("/corrupt")]
    async fn corrupt(&self) -> Result<()> {
        let corrupt = Corrupt("grace@example.com");
        let quoting = format!("while loading, {corrupt}");
        Err(anyhow::Error::new(corrupt).context(quoting).into())
    }

    #[get("/hang/{id}")]
    async fn hang(&self, _id: u8) {
        std::future::pending().await
    }

    #[get("/download")]
    async fn download(&self) -> Result<Response> {
        let mut response = Download::new("Cargo.toml").into_response()?;
        let policy = HeaderValue::from_static("frame-ancestors 'none'");
        lily::integration::require_header(
            &mut response,
            "content-security-policy".parse()?,
            policy,
        );
        Ok(response)
    }

    #[get("/shout")]
    async fn shout(&self) -> Response {
        let switching = switch_to(Shout(Arc::clone(&self.journal)));
        let mut response =
            Response::new(lily::Body::deferred(|_, _| Box::pin(async { Ok(switching) })));
        response.headers_mut().insert("connection", HeaderValue::from_static("upgrade"));
        response.headers_mut().insert("upgrade", HeaderValue::from_static("shout"));
        response
    }
}

#[lily::test]
async fn a_generic_guard_is_injected_for_each_of_its_arguments() -> Result<()> {
    let (builder, journal) = journaled("extended");
    let app = TestApp::start(builder).await?;
    assert_eq!(app.get("/gold").header("x-plan", "gold").await.status(), 204);
    assert_eq!(app.get("/silver").header("x-plan", "gold").await.status(), 403);
    assert_eq!(journal.events(), ["gold", "silver"]);
    Ok(())
}

#[lily::test]
async fn an_adapter_gives_a_foreign_error_its_status_and_its_text_for_the_log() -> Result<()> {
    let app = TestApp::start(journaled("extended").0).await?;
    let taken = app.get("/taken").await;
    assert_eq!(taken.status(), 409);
    assert_eq!(taken.json::<serde_json::Value>().await["detail"], "That exists already.");
    assert_eq!(app.get("/corrupt").await.status(), 500);
    assert_eq!(logged("while loading, a row is corrupt").len(), 1);
    assert_eq!(logged("grace@example.com"), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_protocol_gets_the_bytes_behind_the_request_and_is_signalled_at_shutdown() {
    let (served, journal) =
        Served::journaled(lily_tests::Protocol::Http1, "extended", |it| it).await;
    let mut raw = served.raw().await;
    raw.send(
        "GET /shout HTTP/1.1\r\nhost: a\r\nconnection: upgrade\r\nupgrade: shout\r\n\r\nhello",
    )
    .await;
    assert!(raw.until("HELLO").await.starts_with("HTTP/1.1 101"));
    served.stop().await;
    assert_eq!(journal.events(), ["Shutdown", "closed false"]);
}

#[lily::test]
async fn a_protocol_takes_only_a_connection_that_asks_to_switch() -> Result<()> {
    let (builder, journal) = journaled("extended");
    let app = TestApp::start(builder).await?;
    assert_eq!(app.get("/shout").await.status(), 426);
    assert_eq!(app.get("/shout").http1().await.status(), 426);
    app.close().await?;
    assert_eq!(journal.events(), [""; 0]);
    Ok(())
}

#[lily::test(real_time)]
async fn required_headers_add_up() -> Result<()> {
    let app = TestApp::start(journaled("extended").0).await?;
    let response = app.get("/download").await;
    let policies = response.headers().get_all("content-security-policy");
    assert_eq!(Vec::from_iter(policies), ["sandbox", "frame-ancestors 'none'"]);
    Ok(())
}

struct Recorder(Arc<Journal>);

impl Observer for Recorder {
    type State = String;

    fn begin(&self, request: &Request, _: &lily::tracing::Span) -> String {
        assert_ne!(request.uri(), "/taken", "on purpose");
        request.uri().to_string()
    }

    fn delivered(&self, target: &mut String, request: &Request, response: &Delivered) {
        assert_eq!(request.param("id"), None);
        let (route, status) = (request.route(), response.status.as_u16());
        self.0
            .record(format_args!("> {target} {route:?} {status} {}s", response.elapsed.as_secs()));
    }

    fn finished(&self, target: String, _: &Request, cancelled: Option<CancelReason>) {
        self.0.record(format_args!("> {target} {cancelled:?}"));
    }

    fn flush(&self, _: Duration) {
        self.0.record("> flushed");
    }
}

#[lily::test]
async fn an_observer_sees_how_each_request_ended_and_its_panic_harms_none() -> Result<()> {
    let (builder, journal) = journaled("extended");
    let recorder = Recorder(Arc::clone(&journal));
    let app = TestApp::start(builder.health().observer(|_| Ok(recorder))).await?;
    for (target, status) in
        [("/absent", 404), ("/hang/1", 504), ("/taken", 409), ("/health/live", 200)]
    {
        assert_eq!(app.get(target).await.status(), status);
        app.idle().await;
    }
    app.close().await?;
    let expected = [
        "/absent None 404 0s",
        "/absent None",
        "/hang/1 Some(\"/hang/{id}\") 504 30s",
        "/hang/1 Some(DeadlineExceeded)",
        "flushed",
    ];
    assert_eq!(journal.with_prefix("> "), expected);

    let failing =
        journaled("extended").0.observer(|_| Err::<Recorder, _>(Error::internal("no collector")));
    assert!(failing.build().await.unwrap_err().to_string().contains("no collector"));
    Ok(())
}

struct PathEcho(MountKind);

impl Handler for PathEcho {
    fn name(&self) -> String {
        "an echo".to_owned()
    }

    fn kind(&self) -> MountKind {
        self.0
    }

    fn declare(needs: &mut lily::Needs) {
        Service::<Journal>::declare(needs);
    }

    async fn handle(&self, request: &mut Request) -> Result<Response> {
        Service::<Journal>::from_request(request).await?.record("handled");
        request.path_below_mount().to_owned().into_response()
    }
}

#[lily::test]
async fn a_handler_gets_the_requests_of_its_kind_behind_the_guards() -> Result<()> {
    let builder = journaled("extended").0.guard::<HasPlan<Gold>>();
    let builder = builder.handler("/echo", PathEcho(MountKind::Service));
    let builder = builder.handler("/page", PathEcho(MountKind::Page { is_public: true }));
    let app = TestApp::start(builder).await?;
    assert_eq!(app.post("/echo/a/b").header("x-plan", "gold").await.text().await, "/a/b");
    for (request, status) in [
        (app.post("/echo/a/b"), 403),
        (app.get("/page"), 200),
        (app.post("/page"), 405),
        (app.get("/page/below"), 404),
    ] {
        assert_eq!(request.await.status(), status);
    }
    Ok(())
}

#[config("search", library)]
#[derive(serde::Deserialize)]
struct SearchConfig {
    #[serde(default)]
    _url: String,
}

#[service(library)]
impl Search {
    fn new(_: Arc<SearchConfig>) -> Result<Self> {
        Err(Error::internal("no such server"))
    }
}

struct Search;

#[controller]
struct Finder {
    _search: Arc<Search>,
}

#[controller("/", group = "library")]
impl Finder {
    #[get("/")]
    async fn find(&self) {}
}

#[lily::test]
async fn the_failure_of_a_library_service_points_at_the_code_that_asks_for_it() {
    let error = app("library").build().await.unwrap_err().to_string();
    let line_of =
        |text| include_str!("integrations.rs").lines().position(|line| line == text).unwrap() + 1;
    let field = format!("integrations.rs:{}", line_of("    _search: Arc<Search>,"));
    assert!(error.contains("no such server") && error.contains(&field), "{error}");
}
