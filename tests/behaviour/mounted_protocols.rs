//! A mounted service's trailers and upgrades, and gRPC's rules. The greeter example has tonic and a real client.

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use axum::extract::WebSocketUpgrade;
use axum::routing::{any, get, post};
use futures_util::{SinkExt, StreamExt};
use http_body_util::StreamBody;
use hyper::body::Frame;
use lily::Mounted;
use lily::http::{HeaderMap, HeaderValue};
use lily::prelude::*;
use lily_tests::{Journal, Protocol, Served, journaled, request};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_tungstenite::client_async;
use tokio_tungstenite::tungstenite::Message as Sent;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;

#[service(scoped, group = "mounted-protocols")]
struct Work(Arc<Journal>);

impl ServiceTrait for Work {
    async fn complete_scope(&self, has_succeeded: bool) -> Result<()> {
        self.0.record(format_args!("succeeded {has_succeeded}"));
        Ok(())
    }
}

fn with_trailers(length: usize) -> axum::response::Response {
    let trailers = HeaderMap::from_iter([("x-sum".parse().unwrap(), HeaderValue::from(length))]);
    let frames = [Frame::data(Bytes::from(vec![b'x'; length])), Frame::trailers(trailers)];
    let body = StreamBody::new(futures_util::stream::iter(frames.map(Ok::<_, Infallible>)));
    lily::http::Response::builder()
        .header("trailer", "x-sum")
        .body(axum::body::Body::new(body))
        .unwrap()
}

/// A stream that takes the signal for its end, and says that all went well.
async fn follow(request: axum::extract::Request) -> axum::body::Body {
    let signal = request.extensions().get::<ExecutionCancellation>().unwrap().clone();
    let end = futures_util::stream::once(async move {
        signal.cancelled().await;
        Frame::trailers(HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]))
    });
    let frames = futures_util::stream::iter([Frame::data(Bytes::from("first"))]).chain(end);
    axum::body::Body::new(StreamBody::new(frames.map(Ok::<_, Infallible>)))
}

fn router(work: Arc<Work>) -> Router {
    let echo = async |upgrade: WebSocketUpgrade| {
        upgrade.on_upgrade(async |mut socket| {
            while let Some(Ok(message)) = socket.recv().await {
                let _ = socket.send(message).await;
            }
        })
    };
    let wait = async move |request: axum::extract::Request| {
        let signal = request.extensions().get::<ExecutionCancellation>().unwrap().clone();
        work.0.record(format_args!("has {}", signal.remaining().unwrap().as_secs_f64().ceil()));
        signal.cancelled().await;
        work.0.record(format_args!("{:?}", signal.reason().unwrap()));
        [("grpc-status", "1")]
    };
    Router::new()
        .route("/small", get(async || with_trailers(1)))
        .route("/large", get(async || with_trailers(1 << 20)))
        .route("/socket", any(echo))
        .route("/shop.Till/Follow", post(follow))
        .route(
            "/shop.Till/Read",
            post(async |body: axum::body::Body| {
                [(
                    "grpc-status",
                    if axum::body::to_bytes(body, usize::MAX).await.is_ok() { "0" } else { "2" },
                )]
            }),
        )
        .route("/shop.Till/Wait", post(wait))
        .route("/shop.Till/Find", post(async || [("grpc-status", "6"), ("grpc-message", "Taken")]))
}

async fn serve(protocol: Protocol) -> (Served, Arc<Journal>) {
    let (builder, journal) = journaled("mounted-protocols");
    let builder =
        builder.handler("/", Mounted::injected(router).timeout(Duration::from_secs(90)).grpc());
    (Served::start(protocol, builder.middleware_value(Compression::new())).await, journal)
}

#[tokio::test]
async fn trailers_follow_a_body_on_both_protocols() {
    let (served, _) = serve(Protocol::Http1).await;
    let mut tcp = TcpStream::connect(served.address).await.unwrap();
    tcp.write_all(b"GET /small HTTP/1.1\r\nhost: a\r\nte: trailers\r\nconnection: close\r\n\r\n")
        .await
        .unwrap();
    let mut answer = String::new();
    tcp.read_to_string(&mut answer).await.unwrap();
    assert!(answer.ends_with("1\r\nx\r\n0\r\nx-sum: 1\r\n\r\n"), "{answer}");

    let (mut client, connection) =
        h2::client::handshake(TcpStream::connect(served.address).await.unwrap()).await.unwrap();
    tokio::spawn(connection);
    for (path, length) in [("small", 1), ("large", 1 << 20)] {
        let head = lily::http::Request::get(format!("http://a/{path}")).body(()).unwrap();
        let (mut body, mut read) =
            (client.send_request(head, true).unwrap().0.await.unwrap().into_body(), 0);
        while let Some(chunk) = body.data().await.transpose().unwrap() {
            body.flow_control().release_capacity(chunk.len()).unwrap();
            read += chunk.len();
        }
        assert_eq!(
            (read, &body.trailers().await.unwrap().unwrap()["x-sum"]),
            (length, &length.into())
        );
    }
}

#[tokio::test]
async fn axums_websocket_works_for_its_own_origin_and_ends_at_shutdown() {
    let (served, _) = serve(Protocol::Http1).await;
    let connect = async |origin: &str| {
        let mut handshake = "ws://localhost/socket".into_client_request().unwrap();
        handshake.headers_mut().insert("origin", origin.parse().unwrap());
        client_async(handshake, TcpStream::connect(served.address).await.unwrap()).await
    };
    assert!(connect("http://other.example").await.unwrap_err().to_string().contains("403"));
    let (mut socket, _) = connect("http://localhost").await.unwrap();
    for message in [Sent::text("hello"), Sent::binary(vec![7; 100_000])] {
        socket.send(message.clone()).await.unwrap();
        assert_eq!(socket.next().await.unwrap().unwrap(), message);
    }
    drop(connect("http://localhost").await.unwrap());
    assert!(served.stop().await.is_clean());
    assert!(socket.next().await.unwrap().is_err());
}

#[tokio::test]
async fn a_grpc_call_has_its_timeout_is_cancelled_by_a_reset_and_fails_its_scope() {
    let (served, journal) = serve(Protocol::Http2).await;
    let mut client = served.client().await;
    let call = |method: &str, timeout| {
        request(&format!("POST /shop.Till/{method}"))
            .header("content-type", "application/grpc+proto")
            .header("grpc-timeout", timeout)
    };
    for (method, timeout, status) in
        [("Find", "1S", "6"), ("Wait", "100m", "4"), ("Absent", "1S", "5")]
    {
        let reply = client.send(call(method, timeout), "").await;
        assert_eq!(
            (reply.status().as_u16(), reply.header("grpc-status")),
            (200, Some(status)),
            "{method}"
        );
        assert_eq!(reply.text().await, "");
    }
    assert_eq!((journal.count("has 1"), journal.count("succeeded true")), (1, 0));

    let unwanted = client.start(call("Wait", "99999999H"), "").await;
    journal.expect("has 90").await;
    drop(unwanted);
    journal.expect("ClientDisconnected").await;
}

#[tokio::test]
async fn a_stream_or_an_upload_that_lily_has_ended_says_why() {
    let builder = journaled("mounted-protocols").0.handler("/", Mounted::injected(router).grpc());
    let served = Served::start(
        Protocol::Http2,
        builder.settings(|it| (it.request.body_limit, it.request.upload_limit) = (10, 10)),
    )
    .await;
    let (mut client, connection) =
        h2::client::handshake(TcpStream::connect(served.address).await.unwrap()).await.unwrap();
    tokio::spawn(connection);
    let call = |method, timeout| {
        let head = lily::http::Request::post(format!("http://a/shop.Till/{method}"));
        head.header("content-type", "application/grpc")
            .header("grpc-timeout", timeout)
            .body(())
            .unwrap()
    };
    let mut body =
        client.send_request(call("Follow", "300m"), true).unwrap().0.await.unwrap().into_body();
    while body.data().await.is_some() {}
    assert_eq!(body.trailers().await.unwrap().unwrap()["grpc-status"], "4");

    let (reply, mut upload) = client.send_request(call("Read", "1M"), false).unwrap();
    upload.send_data(vec![0; 100].into(), true).unwrap();
    assert_eq!(reply.await.unwrap().headers()["grpc-status"], "8");
}

#[tokio::test]
async fn a_client_chooses_neither_grpcs_rules_nor_that_a_failed_call_succeeds() {
    for protocol in [Protocol::Http1, Protocol::Http2] {
        let (builder, journal) = journaled("mounted-protocols");
        let served = Served::start(protocol, builder.handler("/", Mounted::injected(router))).await;
        let mut client = served.client().await;
        let call = |target| request(target).header("content-type", "application/grpc");
        assert_eq!(client.send(call("POST /absent"), "").await.status(), 404);
        let reply = client.send(call("POST /shop.Till/Find"), "").await;
        assert_eq!((reply.status().as_u16(), reply.header("grpc-status")), (200, Some("6")));
        assert_eq!(journal.count("succeeded true"), 0);
    }
}
