use lily::prelude::*;
use lily_tests::{Journal, Protocol, Served, ms, request};
use tokio::time::Instant;

#[controller]
struct Load(Arc<Journal>);

#[controller("/", group = "limits")]
impl Load {
    #[get("/")]
    async fn index(&self) -> &'static str {
        self.0.record("served");
        "ok"
    }

    #[get("/hold")]
    async fn hold(&self) {
        self.0.record("holding");
        self.0.gate("release").await;
    }

    #[get("/slow")]
    async fn slow(&self) {
        tokio::time::sleep(ms(600)).await;
    }
}

const GET: &str = "GET / HTTP/1.1\r\nhost: a\r\n\r\n";

#[tokio::test]
async fn requests_past_the_limit_in_flight_get_503_until_others_end() {
    for protocol in Protocol::ALL {
        let (served, journal) = Served::journaled(protocol, "limits", |app| {
            app.settings(|s| s.server.max_in_flight = 2)
        })
        .await;
        let (mut first, mut second, mut third) =
            (served.client().await, served.client().await, served.client().await);
        let held = (first.begin("GET /hold").await, second.begin("GET /hold").await);
        journal.expect_times("holding", 2).await;
        let reply = third.call("GET /").await;
        assert_eq!(reply.header("retry-after"), Some("1"));
        reply.problem(503).await;
        journal.record("release");
        tokio::join!(held.0, held.1);
        served.settled().await;
        assert_eq!(third.call("GET /").await.status(), 200);
        served.stop().await;
    }
}

#[tokio::test]
async fn accepting_pauses_at_the_limit_of_connections() {
    let (served, journal) = Served::journaled(Protocol::Http1, "limits", |app| {
        app.settings(|s| s.server.max_connections = 1)
    })
    .await;
    let mut first = served.raw().await;
    first.send(GET).await.until("ok").await;
    let mut second = served.raw().await;
    second.send(GET).await;
    for _ in 0..3 {
        first.send(GET).await.until("ok").await;
    }
    assert_eq!(journal.count("served"), 4);
    drop(first);
    second.until("ok").await;
    served.stop().await;
}

#[tokio::test]
async fn a_head_past_its_size_or_its_number_of_headers_gets_431() {
    for protocol in Protocol::ALL {
        let (served, _) = Served::journaled(protocol, "limits", |app| app).await;
        let sized = |size| request("GET /").header("x-large", "x".repeat(size));
        let counted =
            |count| (0..count).fold(request("GET /"), |head, n| head.header(format!("x-{n}"), "1"));
        for (head, status) in
            [(sized(64_000), 200), (sized(66_000), 431), (counted(99), 200), (counted(101), 431)]
        {
            assert_eq!(served.client().await.send(head, "").await.status(), status);
        }
        served.stop().await;
    }
}

#[tokio::test]
async fn a_head_that_does_not_arrive_in_time_closes_the_connection() {
    for protocol in [Protocol::Http1, Protocol::Http2Tls, Protocol::Http1Tls] {
        let (served, _) = Served::journaled(protocol, "limits", |app| {
            app.settings(|s| s.server.head_timeout = ms(500))
        })
        .await;
        let unfinished = async |start: &str| served.raw().await.send(start).await.rest().await.0;
        let starts = tokio::join!(
            unfinished(""),
            unfinished("PRI * HTTP/2.0\r\n"),
            unfinished("GET / HTTP/1.1\r\nhos")
        );
        assert!(!format!("{starts:?}").contains("200"), "{starts:?}");
        served.stop().await;
    }
}

#[tokio::test]
async fn the_head_timeout_starts_with_a_later_requests_first_byte() {
    let (served, _) = Served::journaled(Protocol::Http1, "limits", |app| {
        app.settings(|s| s.server.head_timeout = ms(400))
    })
    .await;
    let mut raw = served.raw().await;
    raw.send(GET).await.until("ok").await;
    assert_eq!(served.fetch("GET /slow").await.0, 204);
    raw.send(GET).await.until("ok").await;
    assert_eq!(raw.send("GET / HT").await.rest().await.0, "");
    served.stop().await;
}

#[tokio::test]
async fn an_idle_connection_is_closed_but_not_one_with_a_request() {
    for protocol in Protocol::ALL {
        let (served, _) = Served::journaled(protocol, "limits", |app| {
            app.settings(|s| s.server.idle_timeout = ms(300))
        })
        .await;
        let (mut client, sent) = (served.client().await, Instant::now());
        assert_eq!(client.call("GET /slow").await.status(), 204);
        client.closed().await;
        assert!(sent.elapsed() >= ms(900));
        served.stop().await;
    }
}
