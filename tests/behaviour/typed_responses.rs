//! `Status`, `with_header`, `Html` and `ETag`.

use lily::prelude::*;
use lily::testing::TestApp;
use lily_tests::app;

#[controller]
struct Typed;

#[controller("/", group = "typed")]
#[middleware(ETag)]
impl Typed {
    #[get("/accepted/{id}")]
    async fn accepted(&self, id: u8) -> Status<202, Option<Json<u8>>> {
        Status((id > 0).then_some(Json(id)))
    }

    #[get("/headers/{text}")]
    async fn headers(&self, text: String) -> WithHeaders<Json<u8>> {
        Json(1)
            .with_header("x-total", 7)
            .with_header("x-total", text)
            .with_header("content-type", "application/vnd.a+json")
    }

    #[get("/help")]
    async fn help(&self) -> Html<String> {
        Html("<p>Help</p>".to_owned())
    }

    #[get("/list/{length}")]
    #[post("/list/{length}")]
    async fn list(&self, length: usize) -> WithHeaders<Json<Vec<u8>>> {
        Json(vec![0; length]).with_header("cache-control", "no-cache")
    }
}

#[lily::test]
async fn a_typed_response_sets_its_status_its_headers_and_its_type() -> Result<()> {
    let app = TestApp::start(app("typed")).await?;
    assert_eq!(app.get("/accepted/1").await.status(), 202);
    assert_eq!(app.get("/accepted/0").await.status(), 404);
    let response = app.get("/headers/more").await;
    assert_eq!(Vec::from_iter(response.headers().get_all("x-total")), ["7", "more"]);
    assert_eq!(
        Vec::from_iter(response.headers().get_all("content-type")),
        ["application/vnd.a+json"]
    );
    assert!(response.headers().contains_key("etag"));
    assert_eq!(app.get("/headers/a%0D%0Aset-cookie:%20b").await.status(), 500);
    let page = app.get("/help").await;
    assert_eq!(page.headers()["content-type"], "text/html; charset=utf-8");
    assert!(!page.headers().contains_key("etag"));
    Ok(())
}

#[lily::test]
async fn an_unchanged_json_answer_gets_304_with_or_without_compression() -> Result<()> {
    let app = TestApp::start(app("typed").middleware_value(Compression::new())).await?;
    for coding in ["identity", "gzip"] {
        let get = |target| app.get(target).header("accept-encoding", coding);
        let tag = get("/list/5000").await.headers()["etag"].to_str()?.to_owned();
        for condition in [tag.clone(), format!("\"other\", W/{tag}"), "*".to_owned()] {
            let response = get("/list/5000").header("if-none-match", &condition).await;
            assert_eq!(response.status(), 304, "{condition}");
            assert_eq!(response.headers()["cache-control"], "no-cache");
            assert_eq!(response.text().await, "");
        }
        assert_eq!(get("/list/5000").header("if-none-match", &tag).await.headers()["etag"], tag);
        assert_eq!(get("/list/5001").header("if-none-match", &tag).await.status(), 200);
        assert_eq!(app.post("/list/5000").header("if-none-match", &tag).await.status(), 200);
    }
    Ok(())
}
