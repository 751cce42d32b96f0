use std::time::Duration;

use lily_tests::{Protocol, Raw, Served, app};

fn get(name: &str) -> String {
    format!("GET /files/{name} HTTP/1.1\r\nhost: a\r\n\r\n")
}

#[tokio::test]
async fn pipelined_requests_are_answered_in_order() {
    for protocol in Protocol::HTTP1 {
        let served = Served::start(protocol, app("routing")).await;
        let mut raw = served.raw().await;
        raw.send((0..100).map(|n| get(&n.to_string())).collect::<String>())
            .await
            .half_close()
            .await;
        let (text, _) = raw.rest().await;
        let answers: Vec<_> = text
            .split("HTTP/1.1 200")
            .skip(1)
            .map(|answer| answer.rsplit(' ').next().unwrap())
            .collect();
        assert_eq!(answers, (0..100).map(|n| n.to_string()).collect::<Vec<_>>());
        served.stop().await;
    }
}

#[tokio::test]
async fn requests_are_understood_as_they_are_really_sent() {
    let served = Served::start(Protocol::Http1, app("routing")).await;
    for (sent, expected) in [
        ("GET /files/a HTTP/1.0\r\n\r\n", "HTTP/1.0 200"),
        ("\r\nGET /files/a HTTP/1.1\nHOST: a\nConnection: Close\n\n", "HTTP/1.1 200"),
        (
            "GET http://a/files/%61/ HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n",
            "HTTP/1.1 200",
        ),
        ("GET /files/café HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n", "coffee"),
        ("OPTIONS * HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n", "HTTP/1.1 204"),
        ("CONNECT a:80 HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n", "HTTP/1.1 404"),
        ("this is not HTTP\r\n\r\n", "HTTP/1.1 400"),
    ] {
        let (text, _) = served.raw().await.send(sent).await.rest().await;
        assert!(text.contains(expected), "{sent:?} got {text:?}");
    }
    let mut raw = served.raw().await;
    for byte in "POST /tenants/a/ping HTTP/1.1\r\nhost: a\r\n\r\n".bytes() {
        raw.send([byte]).await;
        tokio::task::yield_now().await;
    }
    raw.until("HTTP/1.1 204").await;
    // As `curl --http2` asks in the clear. The offer is ignored, and the connection goes on.
    raw.send("GET /files/a HTTP/1.1\r\nhost: a\r\nconnection: upgrade\r\nupgrade: h2c\r\n\r\n")
        .await
        .until("file a")
        .await;
    raw.send(get("b")).await.until("file b").await;
    served.stop().await;
}

#[tokio::test]
async fn connections_with_no_request_do_not_hold_up_shutdown() {
    for protocol in Protocol::ALL {
        // If the drain waited for any of them, the test would give up first.
        let served = Served::start(
            protocol,
            app("routing").settings(|s| s.shutdown.timeout = Duration::from_secs(3600)),
        )
        .await;
        let before_tls = Raw::connect(served.address, Protocol::Http1).await;
        let (silent, mut half) = (served.raw().await, served.raw().await);
        half.send(if protocol.is_http2() { "PRI * HTTP/2.0\r\n" } else { "GET / HT" }).await;
        let (mut idle, mut frozen) = (served.client().await, served.client().await);
        idle.call("GET /files").await.text().await;
        frozen.call("GET /files").await.text().await;
        frozen.freeze();

        served.stop().await;
        idle.closed().await;
        for mut raw in [before_tls, silent, half] {
            raw.rest().await;
        }
    }
}

#[tokio::test]
async fn a_request_that_reached_the_kernel_before_shutdown_is_served() {
    let served = Served::start(Protocol::Http1, app("routing")).await;
    // No await, so the server cannot have seen the connection before it is closed.
    let mut stream = std::net::TcpStream::connect(served.address).unwrap();
    std::io::Write::write_all(&mut stream, get("queued").as_bytes()).unwrap();
    served.stop().await;
    assert!(std::io::read_to_string(stream).unwrap().ends_with("file queued"));
}

#[tokio::test]
async fn a_pipelining_client_does_not_keep_the_worker() {
    let (served, journal) = Served::journaled(Protocol::Http1, "limits", |app| app).await;
    let mut raw = served.raw().await;
    let batch = |count| "GET / HTTP/1.1\r\nhost:a\r\n\r\n".repeat(count);
    // The first makes hyper's buffer grow, so that the second is read at once.
    raw.send(batch(2000)).await;
    journal.expect_times("served", 2000).await;
    raw.send(batch(2000)).await;
    let mut seen = journal.count("served");
    while seen < 4000 {
        tokio::task::yield_now().await;
        let before = std::mem::replace(&mut seen, journal.count("served"));
        assert!(seen - before < 500, "{} requests in one turn", seen - before);
    }
    served.stop().await;
}

#[tokio::test]
async fn a_connection_serves_small_and_large_responses_in_any_order_and_after_a_rest() {
    for protocol in Protocol::HTTP1 {
        let (served, _) = Served::journaled(protocol, "shutdown", |app| app).await;
        let mut client = served.client().await;
        for _ in 0..2 {
            for _ in 0..20 {
                assert_eq!(client.call("GET /").await.status(), 204);
            }
            assert_eq!(client.call("GET /large").await.text().await.len(), 30_000_000);
        }
        served.stop().await;
    }
    let (served, _) = Served::journaled(Protocol::Http1, "limits", |app| app).await;
    let mut raw = served.raw().await;
    raw.send("GET / HTTP/1.1\r\nhost: a\r\n\r\nGET /nowh").await.until("ok").await;
    assert_eq!(served.fetch("GET /slow").await.0, 204);
    raw.send("ere HTTP/1.1\r\nhost: a\r\n\r\n").await.until("HTTP/1.1 404").await;
    served.stop().await;
}
