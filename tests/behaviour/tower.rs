use axum::routing::{get, post};
use lily::http::{HeaderName, HeaderValue, Uri};
use lily::prelude::*;
use lily_tests::{Journal, Protocol, Served, journaled, ms, request};
use tower_http::limit::RequestBodyLimitLayer;
use tower_http::set_header::{SetRequestHeaderLayer, SetResponseHeaderLayer};
use tower_http::timeout::TimeoutLayer;

use crate::helpers::Hooked;

#[controller]
struct Moved;

#[controller("/", group = "tower")]
impl Moved {
    #[lily::get("/old/moved")]
    async fn moved(&self, request: &Request) -> String {
        format!("lily {:?}", request.headers().get("x-layer"))
    }

    #[lily::post("/echo")]
    async fn echo(&self, body: Bytes) -> Bytes {
        body
    }

    #[lily::get("/slow")]
    #[middleware(Hooked)]
    async fn slow(&self) {
        std::future::pending().await
    }
}

#[tokio::test]
async fn a_layer_wraps_every_route() {
    let (name, value) = (HeaderName::from_static("x-layer"), HeaderValue::from_static("yes"));
    for protocol in [Protocol::Http1, Protocol::Http2] {
        let (served, _) = Served::journaled(protocol, "tower", |app| {
            app.layer(SetResponseHeaderLayer::appending(name.clone(), value.clone()))
                .layer(SetRequestHeaderLayer::appending(name.clone(), value.clone()))
                .layer(RequestBodyLimitLayer::new(5))
        })
        .await;
        let mut client = served.client().await;
        assert_eq!(client.call("GET /old/moved").await.text().await, "lily Some(\"yes\")");
        assert_eq!(client.send(request("POST /echo"), "hello").await.text().await, "hello");
        for (line, status) in [("GET /nowhere", 404), ("POST /echo", 413)] {
            let reply = served
                .client()
                .await
                .send(request(line), if status == 413 { "too long" } else { "" })
                .await;
            assert_eq!((reply.status().as_u16(), reply.header("x-layer")), (status, Some("yes")));
        }
        served.stop().await;
    }
}

#[tokio::test]
async fn what_a_layer_drops_gets_its_hooks() {
    let (served, journal) = Served::journaled(Protocol::Http1, "tower", |app| {
        app.layer(TimeoutLayer::with_status_code(StatusCode::REQUEST_TIMEOUT, ms(20)))
    })
    .await;
    assert_eq!(served.fetch("GET /slow").await.0, 408);
    served.stop().await;
    assert_eq!(journal.events(), ["hook"]);
}

fn old_app(journal: &Arc<Journal>) -> axum::Router {
    let journal = Arc::clone(journal);
    let wait = async move || {
        let _dropped = journal.on_drop("dropped");
        journal.record("waiting");
        journal.gate("release").await;
    };
    axum::Router::new()
        .route("/echo", post(async |body: Bytes| body))
        .route("/wait", get(wait))
        .fallback(async |uri: Uri| format!("axum {}", uri.path_and_query().unwrap()))
}

#[tokio::test]
async fn a_mounted_router_gets_what_no_action_takes() {
    for protocol in [Protocol::Http1, Protocol::Http2] {
        let (builder, journal) = journaled("tower");
        let served = Served::start(protocol, builder.mount("/old", old_app(&journal))).await;
        for (line, text) in [
            ("GET /old", "axum /"),
            ("GET /old/a%2Fb/?c", "axum /a%2Fb/?c"),
            ("GET /old/moved", "lily None"),
            ("DELETE /old/moved", "axum /moved"),
        ] {
            assert_eq!(served.fetch(line).await, (200, text.to_owned()));
        }
        assert_eq!(served.fetch("GET /older").await.0, 404);
        let (mut client, large) = (served.client().await, "x".repeat(1_000_000));
        assert!(client.send(request("POST /old/echo"), large.clone()).await.text().await == large);

        let waiting = client.begin("GET /old/wait").await;
        journal.expect("waiting").await;
        let closing = served.close();
        journal.record("release");
        assert_eq!(waiting.await.status(), 200);
        closing.await.unwrap();
    }
}

#[tokio::test]
async fn a_mounted_router_is_held_to_the_deadline() {
    let (builder, journal) = journaled("tower");
    let builder =
        builder.settings(|s| (s.request.timeout, s.request.cooperation) = (ms(50), ms(10)));
    let served = Served::start(Protocol::Http1, builder.mount("/", old_app(&journal))).await;
    assert_eq!(served.fetch("GET /wait").await.0, 504);
    journal.expect("dropped").await;
    let mut raw = served.raw().await;
    raw.send("CONNECT a:80 HTTP/1.1\r\nhost: a:80\r\n\r\n").await;
    assert!(raw.until("\r\n").await.starts_with("HTTP/1.1 400"));
    served.stop().await;
}
