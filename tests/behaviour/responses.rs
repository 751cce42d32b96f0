use lily::http;
use lily::prelude::*;
use lily_tests::{Protocol, Served, app, logged};
use serde_json::json;

#[controller]
struct Answers;

#[controller("/answers", group = "responses")]
impl Answers {
    #[get("/nothing")]
    async fn nothing(&self) {}

    #[get("/bytes")]
    async fn bytes(&self) -> Bytes {
        Bytes::from_static(b"raw")
    }

    #[get("/status")]
    async fn status(&self) -> StatusCode {
        StatusCode::ACCEPTED
    }

    #[get("/pair")]
    async fn pair(&self) -> impl IntoResponse {
        (StatusCode::IM_A_TEAPOT, Json([1, 2]))
    }

    #[get("/created")]
    async fn created(&self) -> Result<Created<u8>, std::io::Error> {
        Ok(Created::new("/answers/7", 7))
    }

    #[get("/redirect")]
    async fn redirect(&self) -> Redirect {
        Redirect::to("/\\next page\r\nset-cookie: é")
    }

    #[get("/none")]
    async fn none(&self) -> Result<Option<String>> {
        Ok(None)
    }

    #[get("/with/{status}")]
    async fn with_body(&self, status: u16) -> Result<Response> {
        let head = http::Response::builder()
            .version(http::Version::HTTP_3)
            .status(status)
            .header("content-length", "99");
        Ok(head
            .header("keep-alive", "timeout=5")
            .header("transfer-encoding", "chunked")
            .body("body".into())?)
    }

    #[head("/sized")]
    async fn sized(&self) -> Result<Response> {
        Ok(http::Response::builder().header("content-length", "1234").body(Default::default())?)
    }

    #[get("/refused")]
    async fn refused(&self) -> Result<()> {
        let refusal = Error::conflict("It is \"taken\".")
            .with_field("name", "is in use")
            .with_cause("secret");
        Err(refusal.with_header(http::header::RETRY_AFTER, 5.into()).into_std())?
    }

    #[get("/io")]
    async fn io(&self) -> Result<()> {
        Err(std::io::Error::other("password=hunter2\nERROR forged"))?
    }

    #[get("/anyhow")]
    async fn anyhow(&self) -> anyhow::Result<()> {
        Err(anyhow::anyhow!("root cause").context("outer context"))
    }
}

#[tokio::test]
async fn plain_values_become_responses() {
    let cases = [
        ("nothing", 204, None, ""),
        ("bytes", 200, Some("application/octet-stream"), "raw"),
        ("status", 202, None, ""),
        ("pair", 418, Some("application/json"), "[1,2]"),
        ("created", 201, Some("application/json"), "7"),
        ("none", 404, Some("application/problem+json"), r#"{"title":"Not Found","status":404}"#),
    ];
    for protocol in Protocol::ALL {
        let served = Served::start(protocol, app("responses")).await;
        let mut client = served.client().await;
        for (name, status, content_type, text) in cases {
            let reply = client.call(&format!("GET /answers/{name}")).await;
            assert_eq!(
                (reply.status().as_u16(), reply.header("content-type")),
                (status, content_type),
                "{name}"
            );
            assert_eq!(reply.header("location"), (name == "created").then_some("/answers/7"));
            assert_eq!(reply.text().await, text);
        }
        let reply = client.call("GET /answers/redirect").await;
        assert_eq!(reply.status(), 303);
        assert_eq!(reply.header("location"), Some("/%5Cnext%20page%0D%0Aset-cookie:%20%C3%A9"));
        served.stop().await;
    }
}

#[tokio::test]
async fn a_head_that_contradicts_its_body_is_corrected() {
    for protocol in Protocol::ALL {
        let served = Served::start(protocol, app("responses")).await;
        let mut client = served.client().await;
        for (status, length, text) in [(200, Some("4"), "body"), (204, None, ""), (304, None, "")] {
            let reply = client.call(&format!("GET /answers/with/{status}")).await;
            assert_eq!((reply.status().as_u16(), reply.header("content-length")), (status, length));
            assert_eq!(reply.text().await, text);
        }
        client.call("GET /answers/with/103").await.problem(500).await;
        assert_eq!(client.call("HEAD /answers/sized").await.header("content-length"), Some("1234"));
        served.stop().await;
    }
}

#[tokio::test]
async fn an_errors_cause_is_logged_and_never_sent() {
    let served = Served::start(Protocol::Http1, app("responses")).await;
    let mut client = served.client().await;

    let reply = client.call("GET /answers/refused").await;
    assert_eq!(reply.header("retry-after"), Some("5"));
    let errors = [json!({"field": "name", "detail": "is in use"})];
    let expected =
        json!({"title": "Conflict", "status": 409, "detail": "It is \"taken\".", "errors": errors});
    assert_eq!(reply.problem(409).await, expected);

    for name in ["io", "anyhow"] {
        let problem = client.call(&format!("GET /answers/{name}")).await.problem(500).await;
        assert_eq!(problem, json!({"title": "Internal Server Error", "status": 500}));
    }
    assert!(logged("route=\"GET /answers/io")[0].contains(r"password=hunter2\nERROR forged"));
    assert!(logged("route=\"GET /answers/anyhow")[0].contains("outer context: root cause"));
    served.stop().await;
}
