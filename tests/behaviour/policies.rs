use lily::prelude::*;
use lily_tests::{Journal, Protocol, Served, request};

struct User(String);

macro_rules! recording_middleware {
    ($($name:ident),*) => {$(
        struct $name(Arc<Journal>);

        #[middleware]
        impl $name {
            fn new(journal: Arc<Journal>) -> Self {
                journal.record(concat!("new ", stringify!($name)));
                Self(journal)
            }
        }

        impl Middleware for $name {
            async fn handle(&self, exchange: &mut Exchange, next: Next<'_>, _: ExecutionCancellation) -> Result<Response> {
                self.0.record(concat!("run ", stringify!($name)));
                let response = next.run(exchange).await;
                self.0.record(format_args!("run {} saw {}", stringify!($name), response.status().as_u16()));
                Ok(response)
            }
        }
    )*};
}

recording_middleware!(AppWide, OnController, OnAction);

#[guard(sets = User)]
struct SignedIn(Arc<Journal>);

impl Guard for SignedIn {
    async fn can_activate(&self, request: &mut Request, _: ExecutionCancellation) -> Result<()> {
        self.0.record("run SignedIn");
        let name =
            request.headers().get("user").ok_or_else(|| Error::unauthorized("Sign in first."))?;
        let user = User(name.to_str()?.to_owned());
        request.local_mut().insert(user);
        Ok(())
    }
}

struct Only(&'static str);

impl Guard for Only {
    async fn can_activate(&self, request: &mut Request, _: ExecutionCancellation) -> Result<()> {
        let is_allowed = request.local().get::<User>().is_some_and(|user| user.0 == self.0);
        if is_allowed { Ok(()) } else { Err(Error::forbidden("Not you.")) }
    }
}

#[guard]
struct AppGuard(Arc<Journal>);

impl Guard for AppGuard {
    async fn can_activate(&self, _: &mut Request, _: ExecutionCancellation) -> Result<()> {
        self.0.record("run AppGuard");
        Ok(())
    }
}

struct ReadsBody;

impl Middleware for ReadsBody {
    async fn handle(
        &self,
        exchange: &mut Exchange,
        next: Next<'_>,
        _: ExecutionCancellation,
    ) -> Result<Response> {
        match exchange.request_mut().bytes().await?.as_ref() {
            b"cached" => "from the cache".into_response(),
            _ => Ok(next.run(exchange).await),
        }
    }
}

struct Vault(Arc<Journal>);

#[controller("/vault", group = "policies")]
#[middleware(OnController)]
#[guard(SignedIn)]
impl Vault {
    async fn new(journal: Arc<Journal>) -> Result<Self> {
        journal.record("new Vault");
        Ok(Self(journal))
    }

    #[get("/")]
    #[middleware(OnAction)]
    #[guard(Only("ada"))]
    async fn open(&self, user: Local<User>) -> String {
        self.0.record("run action");
        user.0.clone()
    }

    #[post("/")]
    #[middleware(OnAction, ReadsBody {})]
    async fn store(&self, body: Bytes, missing: Option<Local<u8>>) -> Bytes {
        assert!(missing.is_none());
        body
    }
}

async fn start() -> (Served, Arc<Journal>) {
    Served::journaled(Protocol::Http1, "policies", |app| {
        app.guard::<AppGuard>().middleware::<AppWide>()
    })
    .await
}

#[tokio::test]
async fn app_middleware_then_guards_then_route_middleware_run_around_the_action() {
    let (served, journal) = start().await;
    assert_eq!(served.client().await.get_with("/vault", "user", "ada").await.text().await, "ada");
    let inward = ["AppWide", "AppGuard", "SignedIn", "OnController", "OnAction", "action"];
    let outward = ["OnAction saw 200", "OnController saw 200", "AppWide saw 200"];
    assert_eq!(journal.with_prefix("run "), [&inward[..], &outward].concat());
    served.stop().await;
}

#[tokio::test]
async fn a_refused_request_reaches_no_route_middleware() {
    let (served, journal) = start().await;
    served.client().await.get_with("/vault", "user", "eve").await.problem(403).await;
    assert_eq!(journal.with_prefix("run "), ["AppWide", "AppGuard", "SignedIn", "AppWide saw 403"]);
    served.stop().await;
}

#[tokio::test]
async fn app_middleware_sees_requests_that_match_no_route() {
    let (served, journal) = start().await;
    served.fetch("GET /nowhere").await;
    served.fetch("PUT /vault").await;
    assert_eq!(
        journal.with_prefix("run "),
        ["AppWide", "AppWide saw 404", "AppWide", "AppWide saw 405"]
    );
    served.stop().await;
}

#[tokio::test]
async fn controllers_and_policies_are_constructed_once_for_the_app() {
    let (served, journal) = start().await;
    let constructed = ["AppWide", "OnController", "OnAction", "Vault"];
    assert_eq!(journal.with_prefix("new "), constructed);
    for _ in 0..3 {
        served.client().await.get_with("/vault", "user", "ada").await;
    }
    assert_eq!(journal.with_prefix("new "), constructed);
    served.stop().await;
}

#[tokio::test]
async fn a_middleware_may_read_the_body_and_answer_or_pass_it_on() {
    let (served, _) = start().await;
    let mut client = served.client().await;
    for (body, expected) in [("cached", "from the cache"), ("fresh", "fresh")] {
        let reply = client.send(request("POST /vault").header("user", "ada"), body).await;
        assert_eq!(reply.text().await, expected);
    }
    served.stop().await;
}
