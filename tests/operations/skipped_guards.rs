use lily::prelude::*;
use lily::testing::TestApp;
use lily_tests::app;

#[guard]
struct Closed;

impl Guard for Closed {
    async fn can_activate(&self, _: &mut Request, _: ExecutionCancellation) -> Result<()> {
        Err(Error::unauthorized("Closed."))
    }
}

#[controller]
struct Mixed;

#[controller("/mixed", group = "skipping")]
impl Mixed {
    #[get("/usual")]
    async fn usual(&self) {}

    #[get("/open")]
    #[skip_guard(Closed)]
    async fn open(&self) {}
}

#[controller]
struct Open;

#[controller("/open", group = "skipping")]
#[skip_guard(Closed)]
#[guard(RequireRole::new("clerk"))]
impl Open {
    #[get("/")]
    #[skip_guard(RequireRole)]
    async fn open(&self) {}

    #[get("/again")]
    #[skip_guard(RequireRole)]
    #[guard(Closed)]
    async fn closed_again(&self) {}
}

#[lily::test]
async fn a_route_is_open_only_where_it_says_so_and_only_to_the_guard_that_it_names() {
    let builder = app("skipping").guard_value(RateLimit::per_minute(4)).guard::<Closed>();
    let app = TestApp::start(builder).await.unwrap();
    let expected = [
        ("/mixed/usual", 401),
        ("/mixed/open", 204),
        ("/open", 204),
        ("/open/again", 401),
        ("/open", 429),
    ];
    for (target, status) in expected {
        assert_eq!(app.get(target).await.status(), status, "{target}");
    }
}

#[tokio::test]
async fn skipping_a_guard_that_is_not_there_fails_the_build() {
    let error = app("skipping").build().await.unwrap_err().to_string();
    assert_eq!(error.matches("`Closed` cannot be skipped").count(), 2, "{error}");
    assert!(error.contains("skipped_guards.rs:"), "{error}");
}
