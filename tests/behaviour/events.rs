use std::time::Duration;

use futures_util::stream;
use lily::prelude::*;
use lily::testing::TestApp;
use lily_tests::{Journal, Protocol, Served, journaled, ms};
use tokio::time::Instant;

#[controller]
struct Feed(Arc<Journal>);

#[controller("/", group = "events")]
impl Feed {
    #[get("/fields")]
    async fn fields(&self, LastEventId(last): LastEventId) -> Result<Sse> {
        Ok(Sse::new(stream::iter([
            Event::data(format!("after {last:?}")).event("note").id("7").retry(ms(1500)),
            Event::data(" a\rb\r\n\nevent: c\n").event("x\ndata: y").id("1\r\0"),
            Event::json(&["a\nb"])?,
        ])))
    }

    #[get("/quiet")]
    #[post("/quiet")]
    #[timeout("40s")]
    async fn quiet(&self, tasks: Tasks, cancellation: ExecutionCancellation) -> Sse {
        let ((sender, events), journal) = (Sse::channel(1), self.0.clone());
        tasks.spawn(async move {
            sender.send(Event::data("hello")).await.unwrap();
            sender.closed().await;
            assert!(sender.send(Event::data("late")).await.is_err());
            journal.record(format_args!("ended {:?}", cancellation.reason()));
        });
        events
    }

    #[post("/unread")]
    #[on_disconnect(cancel)]
    async fn unread(&self, tasks: Tasks, cancellation: ExecutionCancellation) -> Sse {
        self.quiet(tasks, cancellation).await.heartbeat(Duration::ZERO)
    }

    #[get("/brief")]
    #[timeout("50ms")]
    async fn brief(&self) -> Sse {
        Sse::new(stream::pending())
    }

    #[get("/queued")]
    async fn queued(&self, cancellation: ExecutionCancellation) -> Result<Sse> {
        let (sender, events) = Sse::channel(2);
        sender.send(Event::data("a")).await?;
        sender.send(Event::data("b")).await?;
        cancellation.cancelled().await;
        Ok(events)
    }

    #[get("/flood")]
    async fn flood(&self, tasks: Tasks) -> Sse {
        let ((sender, events), journal) = (Sse::channel(4), self.0.clone());
        tasks.spawn(async move {
            while sender.send(Event::data("x".repeat(10_000))).await.is_ok() {
                journal.record("queued");
            }
        });
        events
    }
}

#[tokio::test]
async fn events_carry_their_fields_and_line_breaks_stay_data() {
    for protocol in Protocol::ALL {
        let (served, _) = Served::journaled(protocol, "events", |app| app).await;
        let mut client = served.client().await;
        let reply = client.get_with("/fields", "last-event-id", "6").await;
        assert_eq!(reply.header("content-type"), Some("text/event-stream"));
        assert_eq!(reply.header("cache-control"), Some("no-cache"));
        let expected = "event: note\nid: 7\nretry: 1500\ndata: after Some(\"6\")\n\n\
                        event: x data: y\nid: 1  \ndata:  a\ndata: b\ndata: \ndata: event: c\ndata: \n\n\
                        data: [\"a\\nb\"]\n\n";
        assert_eq!(reply.text().await, expected);
        served.stop().await;
    }
}

#[tokio::test]
async fn an_event_stream_ends_cleanly_at_its_deadline() {
    for protocol in Protocol::ALL {
        let (served, _) = Served::journaled(protocol, "events", |app| {
            app.settings(|s| s.request.cooperation = ms(60_000))
        })
        .await;
        assert_eq!(served.fetch("GET /brief").await, (200, String::new()));
        served.stop().await;
    }
}

#[lily::test]
async fn heartbeats_fill_the_silence_and_do_not_move_the_deadline() {
    let app = TestApp::start(journaled("events").0).await.unwrap();
    let sent = Instant::now();
    assert_eq!(app.get("/quiet").await.text().await, "data: hello\n\n:\n\n:\n\n");
    assert_eq!(sent.elapsed().as_millis() / 10, 4000);
    app.close().await.unwrap();
}

#[tokio::test]
async fn a_quiet_event_stream_ends_cleanly_as_soon_as_the_drain_begins() {
    for protocol in Protocol::ALL {
        let long =
            |app: AppBuilder| app.settings(|s| s.shutdown.timeout = Duration::from_secs(3600));
        let (served, journal) = Served::journaled(protocol, "events", long).await;
        let mut client = served.client().await;
        let mut reply = client.call("GET /quiet").await;
        assert_eq!(reply.chunk().await.unwrap().unwrap(), "data: hello\n\n");
        assert_eq!(served.stop().await.requests_cancelled, 1);
        assert_eq!(reply.text().await, "");
        assert_eq!(journal.events(), ["ended Some(Shutdown)"]);
    }
}

#[tokio::test]
async fn an_event_stream_ends_when_its_client_goes() {
    for protocol in Protocol::ALL {
        for (line, ending) in
            [("GET /quiet", "ended Some(ClientDisconnected)"), ("POST /quiet", "ended None")]
        {
            let (served, journal) = Served::journaled(protocol, "events", |app| app).await;
            let mut client = served.client().await;
            let mut reply = client.call(line).await;
            reply.chunk().await.unwrap();
            client.half_close();
            journal.expect(ending).await;
            served.stop().await;
        }
    }
}

#[lily::test]
async fn a_client_that_does_not_read_holds_the_sender_back() {
    let (builder, journal) = journaled("events");
    let app = TestApp::start(builder).await.unwrap();
    let _unread = app.get("/flood").await;
    app.idle().await;
    // A window of 64 KiB, the event that is being sent, and the channel.
    assert_eq!(journal.count("queued"), 6 + 1 + 4);
    app.close().await.unwrap();
}

#[tokio::test]
async fn a_client_is_seen_to_go_though_its_body_was_never_read() {
    let (served, journal) = Served::journaled(Protocol::Http1, "events", |app| app).await;
    let mut raw = served.raw().await;
    raw.send("POST /unread HTTP/1.1\r\nhost: a\r\ncontent-length: 5\r\n\r\n")
        .await
        .until("hello")
        .await;
    raw.half_close().await;
    journal.expect("ended Some(ClientDisconnected)").await;
    served.stop().await;
}

#[lily::test]
async fn events_that_were_accepted_before_the_signal_are_still_sent() {
    let app = TestApp::start(journaled("events").0).await.unwrap();
    assert_eq!(app.get("/queued").await.text().await, "data: a\n\ndata: b\n\n");
    app.close().await.unwrap();
}
