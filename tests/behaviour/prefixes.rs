//! The app's prefix, several prefixes, a literal after a parameter, and `path_to!`.

use lily::prelude::*;
use lily::testing::TestApp;
use lily_tests::app;
use proptest::prelude::*;

#[controller]
struct Orders;

#[controller("/v1/orders", "/v2/orders", group = "prefixes")]
impl Orders {
    #[get("/")]
    async fn list(&self, request: &Request) -> Result<String> {
        path_to!(request, Self::cancel(3 + 4))
    }

    #[get("/{id}")]
    async fn find(&self, id: String) -> String {
        format!("find {id}")
    }

    #[get("/{id}.json")]
    async fn export(&self, id: String, request: &Request) -> String {
        assert_eq!(request.param("id").as_deref(), Some(&*id));
        format!("export {id}")
    }

    #[get("/{id}/lines")]
    async fn lines(&self, id: String) -> String {
        format!("lines {id}")
    }

    #[get("/all.json")]
    async fn all(&self) -> &'static str {
        "all"
    }

    #[post("/{id}:cancel")]
    async fn cancel(&self, id: u64) -> String {
        format!("cancel {id}")
    }

    #[get("/{id}:größe/{*rest}")]
    async fn rest(&self, id: String, rest: String) -> Json<[String; 2]> {
        Json([id, rest])
    }
}

#[controller]
struct Elsewhere;

#[controller("/v2", group = "prefixes")]
impl Elsewhere {
    #[get("/{*rest}")]
    async fn any(&self, _rest: String) -> &'static str {
        "elsewhere"
    }
}

#[lily::test]
async fn actions_stand_under_every_prefix_and_health_stays() -> Result<()> {
    let app = TestApp::start(app("prefixes").prefix("/api/").health()).await?;
    for (request, expected) in [
        (app.get("/api/v2/orders"), "/api/v1/orders/7:cancel"),
        (app.get("/api/v1/orders/7"), "find 7"),
        (app.get("/api/v2/orders/7.json"), "export 7"),
        (app.get("/api/v2/orders/a.b.json.json/"), "export a.b.json"),
        (app.get("/api/v2/orders/7.jsonp"), "find 7.jsonp"),
        (app.post("/api/v2/orders/7:cancel"), "cancel 7"),
        (app.get("/api/v2/orders/a.json/lines"), "lines a.json"),
        (app.get("/api/v2/orders/.json"), "find .json"),
        (app.get("/api/v2/orders/all.json"), "all"),
        (app.get("/api/v2/orders/a.json/other"), "elsewhere"),
        (app.get("/health/live"), "live"),
    ] {
        assert_eq!(request.await.text().await, expected);
    }
    for (request, status) in [
        (app.get("/v1/orders/7"), 404),
        (app.post("/api/v1/orders/7%3Acancel"), 400),
        (app.post("/api/v1/orders/a.json/lines"), 405),
        (app.post("/api/v1/orders/7"), 405),
        (app.post("/api/v1/orders/x:cancel"), 400),
        (app.get("/api/v1/orders/...json"), 400),
        (app.get("/api/v1/orders/a%2F...json"), 400),
    ] {
        assert_eq!(request.await.status(), status);
    }
    Ok(())
}

#[lily::test]
async fn a_prefix_that_no_request_could_reach_fails_the_build() {
    for prefix in ["api", "/{tenant}", "/a//b", "/a/..", "/a b"] {
        let error = app("prefixes").prefix(prefix).build().await.unwrap_err().to_string();
        assert!(error.contains("is no prefix"), "{error}");
    }
}

#[lily::test]
async fn a_made_path_brings_any_value_to_its_action_or_is_refused() -> Result<()> {
    use proptest::strategy::ValueTree;

    let app = TestApp::start(app("prefixes").prefix("/api")).await?;
    let (mut runner, mut made) = (proptest::test_runner::TestRunner::deterministic(), 0);
    let text = "[a./\\\\%?#: é\n2F]{0,5}";
    for _ in 0..400 {
        let (id, rest) = (text, text).new_tree(&mut runner).unwrap().current();
        let Ok(path) = path_to!(app, Orders::rest(&id, rest.as_str())) else { continue };
        assert_eq!(app.get(&path).await.json::<[String; 2]>().await, [id, rest], "{path}");
        made += 1;
    }
    assert!((100..400).contains(&made), "{made}");
    Ok(())
}
