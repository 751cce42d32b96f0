use lily::prelude::*;
use lily_tests::{Journal, Protocol, Served, ms, request};

struct Refuse;

impl Guard for Refuse {
    async fn can_activate(&self, _: &mut Request, _: ExecutionCancellation) -> Result<()> {
        Err(Error::forbidden("No."))
    }
}

#[controller]
struct Uploads(Arc<Journal>);

#[controller("/", group = "bodies")]
impl Uploads {
    #[post("/whole")]
    async fn whole(&self, body: Bytes) -> String {
        self.0.record("action");
        body.len().to_string()
    }

    #[post("/brief")]
    #[timeout("100ms")]
    async fn brief(&self, _: Bytes) {}

    #[post("/roomy")]
    #[body_limit("3KiB")]
    async fn roomy(&self, body: Bytes) -> String {
        body.len().to_string()
    }

    #[post("/held")]
    async fn held(&self, _body: Bytes) {
        self.0.record("holding");
        self.0.gate("release").await;
    }

    #[post("/streamed")]
    async fn streamed(&self, mut body: BodyStream) -> Result<String> {
        let mut length = 0;
        while let Some(chunk) = body.chunk().await? {
            length += chunk.len();
        }
        Ok(length.to_string())
    }

    #[post("/later")]
    async fn later(&self, mut body: BodyStream, tasks: Tasks) -> StatusCode {
        let journal = self.0.clone();
        tasks.spawn(async move {
            while let Some(chunk) = body.chunk().await.unwrap() {
                journal.record(String::from_utf8_lossy(&chunk));
            }
            journal.record("complete");
        });
        StatusCode::ACCEPTED
    }

    #[post("/echo")]
    async fn echo(&self, body: BodyStream) -> Streaming {
        Streaming::new(body)
    }

    #[post("/ignored")]
    async fn ignored(&self) -> &'static str {
        "ignored"
    }

    #[post("/refused")]
    #[guard(Refuse {})]
    async fn refused(&self, _: Bytes) {}
}

fn head(target: &str, more: &str) -> String {
    format!("POST {target} HTTP/1.1\r\nhost: a\r\n{more}\r\n\r\n")
}

#[tokio::test]
async fn a_body_past_its_limit_gets_413() {
    for protocol in Protocol::ALL {
        let limits =
            |s: &mut lily::Settings| (s.request.body_limit, s.request.upload_limit) = (1024, 2048);
        let (served, _) = Served::journaled(protocol, "bodies", |app| app.settings(limits)).await;
        for (target, limit) in [("/whole", 1024), ("/streamed", 2048), ("/roomy", 3072)] {
            let (mut client, line) = (served.client().await, format!("POST {target}"));
            assert_eq!(
                client.send(request(&line), vec![0; limit]).await.text().await,
                limit.to_string()
            );
            let problem = client.send(request(&line), vec![0; limit + 1]).await.problem(413).await;
            assert!(
                problem["detail"].as_str().unwrap().contains(&format!("{}.0 KiB", limit / 1024)),
                "{problem}"
            );
        }
        served.stop().await;
    }
}

#[tokio::test]
async fn the_default_limits_hold_for_announced_and_for_chunked_bodies() {
    let (served, _) = Served::journaled(Protocol::Http1, "bodies", |app| app).await;
    for (target, limit) in [("/whole", 8 << 20), ("/streamed", 256 << 20)] {
        let announced =
            head(target, &format!("content-length: {}\r\nexpect: 100-continue", limit + 1));
        assert!(served.raw().await.send(announced).await.until("\r\n").await.contains("413"));
    }
    let mut raw = served.raw().await;
    raw.send(head("/whole", "transfer-encoding: chunked")).await;
    for _ in 0..9 {
        raw.send(format!("100000\r\n{}\r\n", "x".repeat(1 << 20))).await;
    }
    assert!(raw.until("\r\n").await.contains("413"));
    drop(raw);
    let reply = served.client().await.send(request("POST /whole"), vec![0; 8 << 20]).await;
    assert_eq!(reply.status(), 200);
    served.stop().await;
}

#[tokio::test]
async fn bodies_past_the_limit_over_all_requests_get_503_until_others_end() {
    for protocol in [Protocol::Http1, Protocol::Http2] {
        let (served, journal) = Served::journaled(protocol, "bodies", |app| {
            app.settings(|s| s.server.buffered_bodies = 1500)
        })
        .await;
        let (mut holder, mut client) = (served.client().await, served.client().await);
        let held = holder.start(request("POST /held"), vec![0; 1000]).await;
        journal.expect("holding").await;
        let reply = client.send(request("POST /whole"), vec![0; 501]).await;
        assert_eq!(reply.header("retry-after"), Some("1"));
        reply.problem(503).await;
        journal.record("release");
        held.await.unwrap();
        served.settled().await;
        assert_eq!(
            served.client().await.send(request("POST /whole"), vec![0; 1500]).await.status(),
            200
        );
        served.stop().await;
    }
}

#[tokio::test]
async fn a_body_that_stops_coming_gets_504_at_the_deadline_and_then_a_close() {
    for protocol in Protocol::HTTP1 {
        let (served, _) = Served::journaled(protocol, "bodies", |app| {
            app.settings(|s| s.request.cooperation = ms(60_000))
        })
        .await;
        let (text, _) =
            served.raw().await.send(head("/brief", "content-length: 100") + "x").await.rest().await;
        assert!(text.starts_with("HTTP/1.1 504") && text.contains("connection: close"), "{text}");
        served.stop().await;
    }
    let (served, _) = Served::journaled(Protocol::Http2, "bodies", |app| app).await;
    let (mut sender, connection) =
        h2::client::handshake(tokio::net::TcpStream::connect(served.address).await.unwrap())
            .await
            .unwrap();
    tokio::spawn(connection);
    let (response, mut upload) =
        sender.send_request(request("POST http://a/brief").body(()).unwrap(), false).unwrap();
    upload.send_data("x".into(), false).unwrap();
    assert_eq!(response.await.unwrap().status(), 504);
    served.stop().await;
}

#[tokio::test]
async fn a_truncated_body_fails_extraction() {
    for protocol in Protocol::HTTP1 {
        let (served, journal) = Served::journaled(protocol, "bodies", |app| app).await;
        for (framing, part) in
            [("content-length: 100", "part"), ("transfer-encoding: chunked", "4\r\npart\r\n")]
        {
            let mut raw = served.raw().await;
            raw.send(head("/whole", framing) + part).await.half_close().await;
            assert!(raw.until("\r\n").await.contains("400"));
        }
        served.stop().await;
        assert_eq!(journal.count("action"), 0);
    }
}

#[tokio::test]
async fn a_body_cut_short_by_a_reset_of_its_stream_never_reaches_the_action() {
    let (served, journal) = Served::journaled(Protocol::Http2, "bodies", |app| app).await;
    let (mut sender, connection) =
        h2::client::handshake(tokio::net::TcpStream::connect(served.address).await.unwrap())
            .await
            .unwrap();
    tokio::spawn(connection);
    for reason in [h2::Reason::CANCEL, h2::Reason::NO_ERROR] {
        let (_response, mut upload) =
            sender.send_request(request("POST http://a/whole").body(()).unwrap(), false).unwrap();
        upload.send_data("part".into(), false).unwrap();
        let mut round_trip = || {
            sender.send_request(request("GET http://a/nowhere").body(()).unwrap(), true).unwrap().0
        };
        round_trip().await.unwrap();
        upload.send_reset(reason);
        round_trip().await.unwrap();
    }
    served.stop().await;
    assert_eq!(journal.count("action"), 0);
}

#[tokio::test]
async fn a_client_that_sends_a_large_unwanted_body_reads_the_response_and_not_a_reset() {
    for protocol in Protocol::ALL {
        let (served, _) = Served::journaled(protocol, "bodies", |app| app).await;
        for (target, status) in [("/ignored", 200), ("/refused", 403), ("/nowhere", 404)] {
            if protocol.is_http2() {
                let mut client = served.client().await;
                let reply =
                    client.send(request(&format!("POST {target}")), vec![0; 5_000_000]).await;
                assert_eq!((reply.status().as_u16(), reply.read().await.1), (status, true));
            } else {
                // It writes everything before it reads anything, as many clients do.
                let mut raw = served.raw().await;
                raw.send(head(target, "content-length: 20000000"))
                    .await
                    .send(vec![0; 20_000_000])
                    .await;
                let (text, was_orderly) = raw.rest().await;
                assert!(text.starts_with(&format!("HTTP/1.1 {status}")) && was_orderly, "{text}");
                assert!(text.contains("connection: close"), "{text}");
            }
        }
        served.stop().await;
    }
}

#[tokio::test]
async fn continue_is_sent_only_when_the_body_is_read() {
    let (served, _) = Served::journaled(Protocol::Http1, "bodies", |app| app).await;
    let mut raw = served.raw().await;
    let expecting = |target| head(target, "content-length: 2\r\nexpect: 100-continue");
    assert_eq!(
        raw.send(expecting("/whole")).await.until("\r\n\r\n").await,
        "HTTP/1.1 100 Continue\r\n\r\n"
    );
    assert!(raw.send("hi").await.until("\r\n\r\n2").await.starts_with("HTTP/1.1 200"));
    assert!(raw.send(expecting("/refused")).await.until("\r\n").await.starts_with("HTTP/1.1 403"));
    drop(raw);
    served.stop().await;
}

#[tokio::test]
async fn a_body_streams_back_while_it_arrives() {
    for protocol in Protocol::ALL {
        let (served, _) = Served::journaled(protocol, "bodies", |app| app).await;
        let sent: Vec<u8> = (0..20_000_000_u32).map(|n| (n % 251) as u8).collect();
        let mut client = served.client().await;
        let received = client.send(request("POST /echo"), sent.clone()).await.read().await;
        assert!(received == (sent, true));
        served.stop().await;
    }
}

#[tokio::test]
async fn a_helper_may_read_the_body_after_the_response_and_through_the_drain() {
    let (served, journal) = Served::journaled(Protocol::Http1, "bodies", |app| app).await;
    let (mut raw, mut idle) = (served.raw().await, served.client().await);
    idle.call("GET /nowhere").await;
    raw.send(head("/later", "content-length: 6")).await.until("202").await;
    raw.send("one").await;
    journal.expect("one").await;
    drop(served.close());
    idle.closed().await;
    raw.send("two").await;
    journal.expect("complete").await;
    assert_eq!(served.stop().await.requests_finished, 1);
}
