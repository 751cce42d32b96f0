use lily::http::Version;
use lily::prelude::*;
use lily_tests::{Protocol, Served, app};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

#[controller]
struct Files;

#[controller("/files", group = "routing")]
impl Files {
    #[get("/")]
    async fn list(&self) -> &'static str {
        "list"
    }

    #[get("/new")]
    async fn form(&self, request: &Request) -> String {
        format!("form at {} for {}", request.uri().path(), request.route().unwrap())
    }

    #[get("/{name}")]
    async fn find(&self, name: String) -> String {
        format!("file {name}")
    }

    #[delete("/{other_name}")]
    async fn remove(&self, other_name: String) -> String {
        format!("removed {other_name}")
    }

    #[route("PURGE", "/{name}")]
    async fn purge(&self, _name: String) -> &'static str {
        "purged"
    }

    #[get("/{name}/versions/{version}")]
    async fn version(&self, version: u8, name: String) -> String {
        format!("{name} v{version}")
    }

    #[get("/tree/{*rest}")]
    async fn tree(&self, rest: String, request: &Request) -> String {
        assert_eq!(request.param("rest").unwrap(), rest);
        format!("tree {rest}")
    }

    #[get("/tree/top")]
    async fn top(&self) -> &'static str {
        "top"
    }

    #[get("/café")]
    async fn cafe(&self) -> &'static str {
        "coffee"
    }

    #[cfg(any())]
    #[get("/absent/route")]
    async fn absent(&self) {}
}

#[controller]
struct Tenants;

#[controller("/tenants/{tenant}", group = "routing")]
impl Tenants {
    #[post("/ping")]
    async fn ping(&self) {}

    #[get("/name")]
    async fn name(&self, tenant: String) -> String {
        self.shout(&tenant)
    }

    fn shout(&self, text: &str) -> String {
        text.to_uppercase()
    }
}

#[tokio::test]
async fn paths_reach_their_actions() {
    let cases = [
        ("GET /files", "list"),
        ("GET /files/", "list"),
        ("GET /files/new", "form at /files/new for /files/new"),
        ("GET /files/new/?x=1", "form at /files/new for /files/new"),
        ("GET /files/%6Eew", "form at /files/new for /files/new"),
        ("GET /files/newer", "file newer"),
        ("GET /files/a%2Fb-%252F", "file a/b-%2F"),
        ("GET /files/a+b%20c", "file a+b c"),
        ("GET /files/.hidden..txt", "file .hidden..txt"),
        ("DELETE /files/new", "removed new"),
        ("PURGE /files/a", "purged"),
        ("GET /files/a/versions/7", "a v7"),
        ("GET /files/tree/a/b%20c/", "tree a/b c/"),
        ("GET /files/tree/top/", "top"),
        ("GET /files/caf%C3%A9", "coffee"),
        ("GET /files/caf%c3%a9", "coffee"),
        ("GET /tenants/acme/name", "ACME"),
    ];
    for protocol in Protocol::ALL {
        let served = Served::start(protocol, app("routing")).await;
        let mut client = served.client().await;
        for (line, expected) in cases {
            let reply = client.call(line).await;
            assert_eq!(reply.version() == Version::HTTP_2, protocol.is_http2());
            assert!(reply.header("date").is_some());
            assert_eq!(reply.text().await, expected, "{line} on {protocol:?}");
        }
        served.stop().await;
    }
}

#[tokio::test]
async fn wrong_paths_get_problems() {
    let cases = [
        ("GET /nowhere", 404),
        ("GET /Files", 404),
        ("GET //files", 404),
        ("GET /files//", 404),
        ("GET /files//versions/1", 404),
        ("GET /files/absent/route", 404),
        ("GET /files/../files", 400),
        ("GET /files/./new", 400),
        ("GET /files/%2e%2E/new", 400),
        ("GET /files/tree/..%2Fsecret", 400),
        ("GET /files/tree//etc/passwd", 400),
        ("GET /files/%2fetc%2fpasswd", 400),
        ("GET /files/tree/..%5Csecret", 400),
        ("GET /files/100%", 400),
        ("GET /files/%zz", 400),
        ("GET /files/%FF", 400),
    ];
    for protocol in [Protocol::Http1, Protocol::Http2] {
        let served = Served::start(protocol, app("routing")).await;
        let mut client = served.client().await;
        for (line, status) in cases {
            println!("{line} on {protocol:?}");
            client.call(line).await.problem(status).await;
        }
        let problem = client.call("GET /files/a/versions/256").await.problem(400).await;
        assert_eq!(problem["errors"][0]["field"], "version");
        served.stop().await;
    }
}

#[tokio::test]
async fn other_methods_are_answered_from_the_route_table() {
    for protocol in Protocol::ALL {
        let served = Served::start(protocol, app("routing")).await;
        let mut client = served.client().await;

        let refused = client.call("POST /files/a").await;
        assert_eq!(refused.header("allow"), Some("DELETE, GET, HEAD, OPTIONS, PURGE"));
        refused.problem(405).await;

        let options = client.call("OPTIONS /tenants/acme/ping").await;
        assert_eq!(
            (options.status().as_u16(), options.header("allow")),
            (204, Some("OPTIONS, POST"))
        );

        let head = client.call("HEAD /files/abc").await;
        assert_eq!(head.header("content-length"), Some("8"));
        assert_eq!(head.header("content-type"), Some("text/plain; charset=utf-8"));
        assert_eq!(head.text().await, "");

        let missing = client.call("HEAD /nowhere").await;
        assert_eq!(missing.status(), 404);
        assert_eq!(missing.text().await, "");
        served.stop().await;
    }
}

#[tokio::test]
async fn the_app_lists_its_routes_in_source_order() {
    let app = app("routing").build().await.unwrap();
    let routes: Vec<_> = app.routes().iter().map(ToString::to_string).collect();
    assert_eq!(routes[..2], ["GET /files -> Files::list", "GET /files/new -> Files::form"]);
    assert_eq!(routes.last().unwrap(), "GET /tenants/{tenant}/name -> Tenants::name");
    assert_eq!(routes.len(), 11);
    app.close().await.unwrap();
}

#[test]
fn any_encoded_text_arrives_as_itself() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let served = runtime.block_on(Served::start(Protocol::Http1, app("routing")));
    let client = std::cell::RefCell::new(runtime.block_on(served.client()));
    let config =
        Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let property = |name: String| {
        let encoded: String = name.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let reply = runtime.block_on(client.borrow_mut().call(&format!("DELETE /files/{encoded}")));
        let has_dots = name.split(['/', '\\']).any(|segment| segment == "." || segment == "..");
        let climbs = has_dots || name.starts_with(['/', '\\']);
        prop_assert_eq!(reply.status(), if climbs { 400 } else { 200 });
        let text = runtime.block_on(reply.text());
        prop_assert!(climbs || text.strip_prefix("removed ") == Some(&name));
        Ok(())
    };
    TestRunner::new(config).run(&prop_oneof![".{1,12}", "[a./%\\\\]{1,6}"], property).unwrap();
    runtime.block_on(served.stop());
}
