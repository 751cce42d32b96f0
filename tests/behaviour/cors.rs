use lily::prelude::*;
use lily_tests::{Journal, Protocol, Served, app, ms, request};

const SHOP: &str = "https://shop.example";

#[guard]
struct Closed(Arc<Journal>);

impl Guard for Closed {
    async fn can_activate(&self, _: &mut Request, _: ExecutionCancellation) -> Result<()> {
        self.0.record("guard");
        Err(Error::unauthorized("No."))
    }
}

#[controller]
struct Api(Arc<Journal>);

#[controller("/", group = "cors")]
impl Api {
    #[get("/open")]
    async fn open(&self) {}

    #[put("/guarded")]
    #[guard(Closed)]
    async fn guarded(&self) {}

    #[post("/small")]
    #[body_limit("1B")]
    async fn small(&self, _: Bytes) {}

    #[get("/panic")]
    async fn panic(&self) {
        panic!("on purpose");
    }

    #[get("/slow")]
    #[timeout("10ms")]
    async fn slow(&self) {
        std::future::pending().await
    }

    #[get("/hold")]
    async fn hold(&self) {
        self.0.record("holding");
        self.0.gate("release").await;
    }
}

fn shop_only() -> Cors {
    Cors::new()
        .allow_origins(["HTTPS://Shop.Example:443/"])
        .allow_credentials()
        .expose_headers(["etag"])
}

#[tokio::test]
async fn an_allowed_origin_gets_its_headers_on_every_kind_of_response() {
    for protocol in [Protocol::Http1, Protocol::Http2] {
        let (served, journal) = Served::journaled(protocol, "cors", |app| {
            app.cors(shop_only())
                .settings(|s| (s.request.cooperation, s.server.max_in_flight) = (ms(10), 1))
        })
        .await;
        let check = async |line: &str, status: u16| {
            let mut client = served.client().await;
            let reply = client.send(request(line).header("origin", SHOP), "body").await;
            assert_eq!(reply.status(), status, "{line}");
            assert_eq!(reply.header("access-control-allow-origin"), Some(SHOP), "{line}");
            assert_eq!(reply.header("access-control-allow-credentials"), Some("true"));
            assert_eq!(reply.header("access-control-expose-headers"), Some("etag"));
            assert_eq!(reply.header("vary"), Some("origin"));
        };
        for (line, status) in [
            ("GET /open", 204),
            ("PUT /guarded", 401),
            ("GET /nowhere", 404),
            ("POST /small", 413),
            ("GET /panic", 500),
            ("GET /slow", 504),
        ] {
            check(line, status).await;
            served.settled().await;
        }
        let mut holder = served.client().await;
        let held = holder.begin("GET /hold").await;
        journal.expect("holding").await;
        check("GET /open", 503).await;
        journal.record("release");
        held.await;
        served.stop().await;
    }
}

#[tokio::test]
async fn a_preflight_is_answered_before_any_guard() {
    let (served, journal) =
        Served::journaled(Protocol::Http1, "cors", |app| app.cors(shop_only())).await;
    let mut client = served.client().await;
    let preflight = |origin| {
        let head = request("OPTIONS /guarded").header("origin", origin);
        head.header("access-control-request-method", "PUT")
            .header("access-control-request-headers", "authorization")
    };
    let reply = client.send(preflight(SHOP), "").await;
    assert_eq!(reply.status(), 204);
    assert_eq!(reply.header("access-control-allow-origin"), Some(SHOP));
    assert_eq!(reply.header("access-control-allow-methods"), Some("PUT"));
    assert_eq!(reply.header("access-control-allow-headers"), Some("authorization"));
    assert_eq!(reply.header("access-control-max-age"), Some("600"));

    let reply = client.send(preflight("https://shop.example.evil.example"), "").await;
    assert_eq!(reply.header("access-control-allow-origin"), None);
    reply.problem(403).await;
    let reply = client.get_with("/open", "origin", "https://evil.example").await;
    assert_eq!(
        (reply.header("access-control-allow-origin"), reply.header("vary")),
        (None, Some("origin"))
    );
    assert_eq!(journal.count("guard"), 0);
    served.stop().await;
}

#[tokio::test]
async fn listed_methods_and_headers_replace_the_mirrored_ones() {
    let cors =
        Cors::new().allow_any_origin().allow_methods(["get", "post"]).allow_headers(["x-one"]);
    let (served, _) = Served::journaled(Protocol::Http1, "cors", |app| app.cors(cors)).await;
    let head = request("OPTIONS /guarded")
        .header("origin", SHOP)
        .header("access-control-request-method", "PUT");
    let reply = served.client().await.send(head, "").await;
    assert_eq!(reply.header("access-control-allow-origin"), Some("*"));
    assert_eq!(reply.header("access-control-allow-methods"), Some("GET, POST"));
    assert_eq!(reply.header("access-control-allow-headers"), Some("x-one"));
    served.stop().await;
}

#[tokio::test]
async fn an_unsafe_or_useless_policy_fails_the_build() {
    for (cors, cause) in [
        (
            Cors::new().allow_any_origin().allow_credentials(),
            "lets every site act as a signed-in user",
        ),
        (Cors::new().allow_origins(["null"]), "sandboxed frame"),
        (Cors::new(), "allows no origin"),
        (Cors::new().allow_origins(["shop.example"]), "no browser would send"),
        (Cors::new().allow_origins(["https://shop.example/app"]), "no browser would send"),
        (Cors::new().allow_origins(["https://*.example"]), "no browser would send"),
        (Cors::new().allow_origins([SHOP]).allow_headers(["two words"]), "not the name of"),
    ] {
        let error = app("routing").cors(cors).build().await.unwrap_err().to_string();
        assert!(error.contains(cause) && error.contains("cors.rs:"), "{error}");
    }
}

#[service(group = "cors-routes")]
struct Tenants;

impl lily::AllowOrigin for Tenants {
    async fn allows(&self, origin: &str) -> Result<bool> {
        match origin {
            "https://slow.example" => std::future::pending().await,
            "https://broken.example" => Err(Error::internal("on purpose")),
            _ => Ok(origin == "https://tenant.example"),
        }
    }
}

#[controller]
struct Widgets;

#[controller("/widgets", group = "cors-routes")]
#[cors(Cors::new().allow_origins_from::<Tenants>())]
impl Widgets {
    #[put("/")]
    #[timeout("200ms")]
    async fn replace(&self) {}

    #[delete("/")]
    #[cors(shop_only())]
    async fn remove(&self) {}
}

#[tokio::test]
async fn the_nearest_policy_decides_and_may_ask_a_service() {
    let (other, tenant) = ("https://other.example", "https://tenant.example");
    let builder = app("cors-routes").cors(Cors::new().allow_origins([other]));
    let served =
        Served::start(Protocol::Http1, builder.settings(|s| s.request.cooperation = ms(10))).await;
    let mut client = served.client().await;
    for (method, path, allowed) in
        [("PUT", "/widgets", tenant), ("DELETE", "/widgets", SHOP), ("PUT", "/nowhere", other)]
    {
        for origin in [SHOP, tenant, other] {
            let preflight =
                request(&format!("OPTIONS {path}")).header("access-control-request-method", method);
            for head in [preflight, request(&format!("{method} {path}"))] {
                let reply = client.send(head.header("origin", origin), "").await;
                let expected = (origin == allowed).then_some(origin);
                assert_eq!(
                    reply.header("access-control-allow-origin"),
                    expected,
                    "{method} {path}"
                );
                reply.read().await;
            }
        }
    }
    for (origin, status) in [("https://slow.example", 504), ("https://broken.example", 500)] {
        client
            .send(request("PUT /widgets").header("origin", origin), "")
            .await
            .problem(status)
            .await;
    }
    served.stop().await;
}
