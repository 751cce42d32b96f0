use lily::prelude::*;
use lily_tests::{Client, Journal, Protocol, Served, ms, request};

#[controller]
struct Waits(Arc<Journal>);

#[controller("/", group = "disconnect")]
impl Waits {
    #[get("/wait")]
    #[post("/wait")]
    async fn by_default(&self, cancellation: ExecutionCancellation) -> Result<&'static str> {
        self.wait(cancellation).await
    }

    #[get("/overridden")]
    #[on_disconnect(finish)]
    async fn finishing_get(&self, cancellation: ExecutionCancellation) -> Result<&'static str> {
        self.wait(cancellation).await
    }

    #[post("/overridden")]
    #[on_disconnect(cancel)]
    async fn cancelling_post(&self, cancellation: ExecutionCancellation) -> Result<&'static str> {
        self.wait(cancellation).await
    }

    #[get("/deaf")]
    async fn deaf(&self) {
        let _work = self.0.on_drop("dropped");
        self.0.record("waiting");
        std::future::pending().await
    }

    #[get("/large")]
    async fn large(&self, cancellation: ExecutionCancellation) -> Bytes {
        self.0.record("waiting");
        cancellation.cancelled().await;
        vec![b'x'; 30_000_000].into()
    }

    #[post("/hang")]
    #[timeout("300ms")]
    async fn hang(&self, cancellation: ExecutionCancellation) -> Result<&'static str> {
        self.wait(cancellation).await
    }

    async fn wait(&self, cancellation: ExecutionCancellation) -> Result<&'static str> {
        self.0.record("waiting");
        let result = cancellation.run(self.0.gate("release")).await;
        self.0.record(format_args!("ended {:?}", cancellation.reason()));
        Ok(result.map(|()| "done")?)
    }
}

async fn start(protocol: Protocol) -> (Served, Arc<Journal>) {
    Served::journaled(protocol, "disconnect", |app| {
        app.settings(|s| s.request.cooperation = ms(50))
    })
    .await
}

/// Sends a request, and leaves once the action runs: by closing, by a TCP reset, or by dropping the
/// request, which on HTTP/2 resets only its stream.
async fn leave(served: &Served, journal: &Journal, line: &str, way: &str) -> Option<Client> {
    let mut client = served.client().await;
    let reply = client.start(request(line), "").await;
    journal.expect("waiting").await;
    match way {
        "close" => drop(client),
        "reset" => client.reset(),
        _ => {
            drop(reply);
            return Some(client);
        }
    }
    None
}

const WAYS: [&str; 3] = ["close", "reset", "drop the request"];

#[tokio::test]
async fn a_disconnect_cancels_a_get_and_what_asks_for_it() {
    for protocol in Protocol::ALL {
        for (line, way) in ["GET /wait", "HEAD /wait", "POST /overridden"]
            .into_iter()
            .flat_map(|l| WAYS.map(|w| (l, w)))
        {
            let (served, journal) = start(protocol).await;
            let _client = leave(&served, &journal, line, way).await;
            journal.expect("ended Some(ClientDisconnected)").await;
            served.stop().await;
        }
    }
}

#[tokio::test]
async fn a_disconnect_lets_a_post_and_what_asks_for_it_finish() {
    for protocol in Protocol::ALL {
        for (line, way) in
            ["POST /wait", "GET /overridden"].into_iter().flat_map(|l| WAYS.map(|w| (l, w)))
        {
            let (served, journal) = start(protocol).await;
            let _client = leave(&served, &journal, line, way).await;
            // Two round trips later, the server has seen the client go.
            served.fetch("GET /nowhere").await;
            served.fetch("GET /nowhere").await;
            journal.record("release");
            served.stop().await;
            assert_eq!(journal.with_prefix("ended "), ["None"], "{line}, {way}");
        }
    }
}

#[tokio::test]
async fn work_that_ignores_a_disconnect_is_dropped_after_the_window() {
    for protocol in Protocol::ALL {
        let (served, journal) = start(protocol).await;
        leave(&served, &journal, "GET /deaf", "close").await;
        journal.expect("dropped").await;
        served.stop().await;
    }
}

#[tokio::test]
async fn the_deadline_still_ends_a_post_whose_client_has_gone() {
    for protocol in Protocol::ALL {
        let (served, journal) = start(protocol).await;
        leave(&served, &journal, "POST /hang", "reset").await;
        journal.expect("ended Some(DeadlineExceeded)").await;
        served.stop().await;
    }
}

#[tokio::test]
async fn a_disconnect_is_seen_behind_a_pipelined_request() {
    let (served, journal) = start(Protocol::Http1).await;
    let mut raw = served.raw().await;
    raw.send("GET /wait HTTP/1.1\r\nhost: a\r\n\r\n").await;
    journal.expect("waiting").await;
    raw.send("GET /nowhere HTTP/1.1\r\nhost: a\r\n\r\n").await;
    drop(raw);
    journal.expect("ended Some(ClientDisconnected)").await;
    served.stop().await;
}

#[tokio::test]
async fn a_whole_post_and_a_half_close_get_their_response() {
    for protocol in Protocol::HTTP1 {
        let (served, journal) = start(protocol).await;
        let mut raw = served.raw().await;
        raw.send("POST /wait HTTP/1.1\r\nhost: a\r\ncontent-length: 2\r\n\r\nhi")
            .await
            .half_close()
            .await;
        journal.expect("waiting").await;
        served.fetch("GET /nowhere").await;
        journal.record("release");
        let (text, _) = raw.rest().await;
        assert!(text.starts_with("HTTP/1.1 200") && text.ends_with("done"), "{text}");
        served.stop().await;
    }
}

#[tokio::test]
async fn a_half_close_cancels_a_get_whose_response_is_still_written() {
    for protocol in Protocol::HTTP1 {
        let (served, journal) = start(protocol).await;
        let mut client = served.client().await;
        let reply = client.begin("GET /wait").await;
        journal.expect("waiting").await;
        client.half_close();
        reply.await.problem(503).await;

        let mut client = served.client().await;
        let reply = client.begin("GET /large").await;
        journal.expect_times("waiting", 2).await;
        client.half_close();
        let reply = reply.await;
        // Longer than both windows, during which the response does not fit into the sockets.
        assert_eq!(served.fetch("POST /hang").await.0, 504);
        assert_eq!(reply.text().await.len(), 30_000_000);
        served.stop().await;
    }
}

#[tokio::test]
async fn a_request_that_runs_on_after_its_reset_counts_against_the_stream_limit() {
    let (served, journal) = start(Protocol::Http2).await;
    let mut client = served.client().await;
    for count in 1..=200 {
        let reply = client.start(request("POST /wait"), "").await;
        journal.expect_times("waiting", count).await;
        drop(reply);
    }
    let refusal = client.start(request("GET /nowhere"), "").await.await.unwrap_err();
    assert_eq!(
        refusal.downcast_ref::<h2::Error>().unwrap().reason(),
        Some(h2::Reason::REFUSED_STREAM)
    );
    journal.record("release");
    served.settled().await;
    assert_eq!(client.call("GET /nowhere").await.status(), 404);
    served.stop().await;
}
