use std::convert::Infallible;

use futures_util::{FutureExt, StreamExt, stream};
use lily::prelude::*;
use lily_tests::{Client, Journal, Protocol, Served, logged, ms};

#[service(scoped)]
struct Cursor(Arc<Journal>);

impl ServiceTrait for Cursor {
    async fn dispose(&self, _: CleanupCancellation) -> Result<()> {
        self.0.record("disposed");
        Ok(())
    }
}

/// Fifty megabytes that say when they are freed.
struct Large<G>(Vec<u8>, G);

impl<G> AsRef<[u8]> for Large<G> {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

#[controller]
struct Rows(Arc<Journal>);

#[controller("/streams", group = "streams")]
impl Rows {
    #[get("/gated")]
    async fn gated(&self, _: Service<Cursor>, cancellation: ExecutionCancellation) -> Streaming {
        let journal = self.0.clone();
        self.first_then(cancellation, async move {
            journal.gate("release").map(|()| Ok("last".into())).await
        })
    }

    #[get("/stalling")]
    #[timeout("100ms")]
    async fn stalling(&self, _: Service<Cursor>, cancellation: ExecutionCancellation) -> Streaming {
        self.first_then(cancellation, std::future::pending())
    }

    #[get("/cooperating")]
    #[timeout("100ms")]
    async fn cooperating(&self, cancellation: ExecutionCancellation) -> Streaming {
        self.first_then(cancellation.clone(), async move {
            cancellation.cancelled().map(|()| Ok("last".into())).await
        })
    }

    #[get("/failing")]
    async fn failing(&self, _: Service<Cursor>, cancellation: ExecutionCancellation) -> Streaming {
        self.first_then(cancellation, async { Err(Error::internal("a stream, on purpose")) })
    }

    #[get("/panicking")]
    async fn panicking(
        &self,
        _: Service<Cursor>,
        cancellation: ExecutionCancellation,
    ) -> Streaming {
        self.first_then(cancellation, async { panic!("a stream, on purpose") })
    }

    #[get("/declaring/{length}")]
    async fn declaring(
        &self,
        length: u64,
        cancellation: ExecutionCancellation,
    ) -> Result<Response> {
        let mut response =
            self.first_then(cancellation, async { Ok("last".into()) }).into_response()?;
        response.headers_mut().insert("content-length", length.into());
        Ok(response)
    }

    #[get("/endless/{size}")]
    #[timeout("100ms")]
    async fn endless(&self, size: usize, _: Service<Cursor>) -> Streaming {
        Streaming::new(stream::repeat(Ok::<_, Infallible>(Bytes::from(vec![b'x'; size]))))
    }

    #[get("/large")]
    #[timeout("300ms")]
    async fn large(&self, _: Service<Cursor>) -> Bytes {
        Bytes::from_owner(Large(vec![0; 50_000_000], self.0.on_drop("freed")))
    }

    #[get("/small")]
    #[timeout("100ms")]
    async fn small(&self, _: Service<Cursor>) -> &'static str {
        "small"
    }

    /// Sends "first" and then the outcome of `rest`, and records the signal that its drop sees.
    fn first_then(
        &self,
        cancellation: ExecutionCancellation,
        rest: impl Future<Output = Result<Bytes>> + Send + 'static,
    ) -> Streaming {
        let witness = Witness(self.0.clone(), cancellation);
        let chunks = stream::once(async { Ok("first".into()) }).chain(stream::once(rest));
        Streaming::new(chunks.inspect(move |_| _ = &witness)).content_type("text/csv")
    }
}

struct Witness(Arc<Journal>, ExecutionCancellation);

impl Drop for Witness {
    fn drop(&mut self) {
        self.0.record(format_args!("stream dropped, {:?}", self.1.reason()));
    }
}

async fn start(protocol: Protocol) -> (Served, Arc<Journal>) {
    Served::journaled(protocol, "streams", |app| app.settings(|s| s.request.cooperation = ms(50)))
        .await
}

#[tokio::test]
async fn a_scoped_service_outlives_the_stream_that_uses_it() {
    for protocol in Protocol::ALL {
        let (served, journal) = start(protocol).await;
        let mut client = served.client().await;
        let mut reply = client.call("GET /streams/gated").await;
        assert_eq!(reply.header("content-type"), Some("text/csv"));
        assert_eq!(reply.chunk().await.unwrap().unwrap(), "first");
        journal.record("release");
        assert_eq!(reply.text().await, "last");
        served.settled().await;
        assert_eq!(journal.events(), ["release", "stream dropped, None", "disposed"]);
        served.stop().await;
    }
}

#[tokio::test]
async fn a_committed_response_that_cannot_finish_keeps_its_status_and_is_visibly_cut() {
    for protocol in Protocol::ALL {
        for (name, reason) in [
            ("stalling", "DeadlineExceeded"),
            ("failing", "RequestFailed"),
            ("panicking", "RequestFailed"),
        ] {
            let (served, journal) = start(protocol).await;
            let mut client = served.client().await;
            let reply = client.call(&format!("GET /streams/{name}")).await;
            assert_eq!(reply.status(), 200, "{name}");
            assert_eq!(reply.read().await, (b"first".to_vec(), false), "{name}");
            served.settled().await;
            assert_eq!(journal.events(), [&format!("stream dropped, Some({reason})"), "disposed"]);
            if protocol.is_http2() {
                assert_eq!(client.call("GET /nowhere").await.status(), 404);
            }
            served.stop().await;
        }
    }
    assert!(
        logged("GET /streams/stalling")
            .iter()
            .any(|line| line.contains("response cut") && line.contains("#[timeout]"))
    );
}

#[tokio::test]
async fn a_cut_http_1_0_response_ends_in_a_reset() {
    let (served, _) = start(Protocol::Http1).await;
    let (text, was_orderly) =
        served.raw().await.send("GET /streams/stalling HTTP/1.0\r\n\r\n").await.rest().await;
    assert!(text.starts_with("HTTP/1.0 200") && !was_orderly, "{text}");
    served.stop().await;
}

#[tokio::test]
async fn a_stream_that_ends_inside_the_window_is_complete() {
    for protocol in Protocol::ALL {
        let (served, _) = start(protocol).await;
        assert_eq!(served.fetch("GET /streams/cooperating").await, (200, "firstlast".to_owned()));
        served.stop().await;
    }
}

#[tokio::test]
async fn a_stream_is_held_to_the_length_that_it_declares() {
    for protocol in [Protocol::Http1, Protocol::Http2] {
        let (served, _) = start(protocol).await;
        for (length, is_complete) in [(9, true), (10, false), (7, false)] {
            let mut client = served.client().await;
            let reply = client.call(&format!("GET /streams/declaring/{length}")).await;
            assert_eq!(reply.header("content-length"), Some(&*length.to_string()));
            assert_eq!(reply.read().await.1, is_complete, "{length}");
        }
        served.stop().await;
    }
}

#[tokio::test]
async fn no_chunk_restarts_the_deadline() {
    for protocol in Protocol::ALL {
        let (served, _) = start(protocol).await;
        for size in [0, 1000] {
            let mut client = served.client().await;
            let mut reply = client.call(&format!("GET /streams/endless/{size}")).await;
            while let Ok(chunk) = reply.chunk().await {
                assert!(chunk.is_some(), "a cut stream must not look complete");
            }
        }
        served.stop().await;
    }
}

#[tokio::test]
async fn a_client_that_stops_reading_is_cut_at_the_deadline_and_the_memory_is_freed() {
    for protocol in Protocol::ALL {
        // A small window stops HTTP/2 at its flow control, and a large one at the full socket.
        for window in [65_535, 1 << 30] {
            let (served, journal) = start(protocol).await;
            let mut client = Client::try_connect(served.address, protocol, window).await.unwrap();
            let _reply = client.call("GET /streams/large").await;
            client.freeze();
            journal.expect("freed").await;
            journal.expect("disposed").await;
            served.stop().await;
        }
    }
}

#[tokio::test]
async fn a_window_of_zero_costs_only_its_stream() {
    for protocol in Protocol::HTTP2 {
        let (served, journal) = start(protocol).await;
        let mut client = Client::try_connect(served.address, protocol, 0).await.unwrap();
        let reply = client.call("GET /streams/small").await;
        assert_eq!(reply.status(), 200);
        assert_eq!(reply.read().await, (Vec::new(), false));
        journal.expect("disposed").await;
        assert_eq!(client.call("OPTIONS /streams/small").await.status(), 204);
        served.stop().await;
    }
}

#[tokio::test]
async fn a_reset_ends_a_committed_response_at_once() {
    for protocol in Protocol::ALL {
        let (served, journal) = start(protocol).await;
        let mut client = served.client().await;
        let mut reply = client.call("GET /streams/gated").await;
        reply.chunk().await.unwrap();
        client.reset();
        journal.expect("disposed").await;
        assert_eq!(journal.events(), ["stream dropped, Some(ClientDisconnected)", "disposed"]);
        served.stop().await;
    }
}

#[tokio::test]
async fn a_half_close_after_the_commit_does_not_end_a_stream() {
    for protocol in Protocol::HTTP1 {
        let (served, journal) = start(protocol).await;
        let mut client = served.client().await;
        let reply = client.call("GET /streams/gated").await;
        client.half_close();
        assert_eq!(served.fetch("GET /streams/cooperating").await.0, 200);
        journal.record("release");
        assert_eq!(reply.text().await, "firstlast");
        journal.expect("stream dropped, None").await;
        served.stop().await;
    }
}

#[tokio::test]
async fn head_on_a_stream_claims_no_length_and_drops_the_stream() {
    for protocol in Protocol::ALL {
        let (served, journal) = start(protocol).await;
        let mut client = served.client().await;
        let reply = client.call("HEAD /streams/gated").await;
        assert_eq!(
            (reply.header("content-type"), reply.header("content-length")),
            (Some("text/csv"), None)
        );
        assert_eq!(reply.text().await, "");
        journal.expect("disposed").await;
        served.stop().await;
    }
}
