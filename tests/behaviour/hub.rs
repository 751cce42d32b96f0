//! A hub gives each subscriber every event in order, or ends its subscription.

use futures_util::{SinkExt, StreamExt};
use lily::hub::{Ended, Hub};
use lily::prelude::*;
use lily_tests::{Protocol, Served, app, until};
use tokio_tungstenite::tungstenite::Message as Frame;

#[controller]
struct Rooms(Arc<Hub<String>>);

#[controller(group = "hub")]
impl Rooms {
    #[get("/{room}/events")]
    async fn events(&self, room: String) -> Sse {
        self.0.subscribe(room).into_sse()
    }

    #[get("/{room}/socket")]
    async fn socket(&self, room: String, upgrade: WebSocketUpgrade) -> Response {
        let (hub, mut subscription) = (Arc::clone(&self.0), self.0.subscribe(room.clone()));
        upgrade.accept(async move |mut socket| {
            while let Some(Message::Text(text)) = subscription.forward(&mut socket).await {
                hub.publish(&room, &Event::data(text));
            }
            Ok(())
        })
    }
}

#[tokio::test]
async fn streams_and_sockets_share_a_topic_and_one_that_falls_behind_is_ended() {
    let hub = Arc::new(Hub::<String>::with_capacity(4));
    let served = Served::start(Protocol::Http1, app("hub").instance(Arc::clone(&hub))).await;
    let (mut first, mut second) = (served.client().await, served.client().await);
    let (mut stream, elsewhere) =
        (first.call("GET /a/events").await, second.call("GET /b/events").await);
    let tcp = tokio::net::TcpStream::connect(served.address).await.unwrap();
    let (mut socket, _) =
        tokio_tungstenite::client_async("ws://localhost/a/socket", tcp).await.unwrap();

    socket.send(Frame::text("one\ntwo")).await.unwrap();
    assert_eq!(stream.chunk().await.unwrap().unwrap(), "data: one\ndata: two\n\n");
    assert_eq!(socket.next().await.unwrap().unwrap(), Frame::text("one\ntwo"));

    // On this test's one thread, no subscriber runs between these.
    for _ in 0..5 {
        assert_eq!(hub.publish("a", &Event::data("flood")), 2);
    }
    assert_eq!(stream.text().await, "");
    let Frame::Close(Some(close)) = socket.next().await.unwrap().unwrap() else {
        panic!("it is open")
    };
    assert_eq!(u16::from(close.code), 1013);

    assert_eq!(hub.publish("b", &Event::data("still here")), 1);
    drop((elsewhere, second, socket));
    until("each topic to be forgotten", async || hub.topics() == 0).await;
}

#[tokio::test]
async fn a_subscription_has_no_gap_and_stays_ended() {
    let hub = Hub::<()>::with_capacity(2);
    let (mut quick, mut slow) = (hub.subscribe(()), hub.subscribe(()));
    for text in ["1", "2", "3"] {
        hub.publish(&(), &Event::data(text));
        assert_eq!(quick.recv().await.unwrap().text(), text);
    }
    for _ in 0..2 {
        assert_eq!(slow.recv().await.unwrap_err(), Ended::TooSlow);
    }
    drop(hub);
    assert_eq!(quick.recv().await.unwrap_err(), Ended::Closed);
}

#[tokio::test]
async fn large_events_fill_the_backlog_sooner() {
    let (hub, large) = (Hub::<()>::default(), Event::data("x".repeat(1 << 20)));
    let (mut quick, mut slow) = (hub.subscribe(()), hub.subscribe(()));
    for _ in 0..9 {
        hub.publish(&(), &large);
        assert_eq!(quick.recv().await.unwrap().text().len(), 1 << 20);
    }
    assert_eq!(slow.recv().await.unwrap_err(), Ended::TooSlow);
}
