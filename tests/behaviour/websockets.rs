use futures_util::{SinkExt, StreamExt};
use lily::prelude::*;
use lily_tests::{Journal, Protocol, Served, eventually, ms};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{Error as Refusal, Message as Frame};
use tokio_tungstenite::{WebSocketStream, client_async};

#[service(group = "websockets")]
struct Room(Arc<Journal>);

impl ServiceTrait for Room {
    async fn dispose(&self, _: CleanupCancellation) -> Result<()> {
        self.0.record("end room");
        Ok(())
    }
}

#[service(scoped, group = "websockets")]
struct Seat(Arc<Room>);

impl ServiceTrait for Seat {
    async fn dispose(&self, _: CleanupCancellation) -> Result<()> {
        self.0.0.record("end seat");
        Ok(())
    }
}

#[guard]
struct Closed;

impl Guard for Closed {
    async fn can_activate(&self, _: &mut Request, _: ExecutionCancellation) -> Result<()> {
        Err(Error::unauthorized("No."))
    }
}

#[controller]
struct Chat;

#[controller("/", group = "websockets")]
impl Chat {
    #[get("/echo")]
    #[cors(Cors::new().allow_origins(["https://shop.example"]))]
    async fn echo(&self, mut upgrade: WebSocketUpgrade, seat: Service<Seat>) -> Response {
        upgrade.choose_protocol(["v2", "v1"]);
        upgrade.message_limit(1000).accept(async move |mut socket| {
            let _end = seat.0.0.on_drop("end handler");
            while let Some(message) = socket.recv().await {
                match &message {
                    Message::Text(order) if order == "fail" => {
                        return Err(Error::internal("secret"));
                    }
                    Message::Text(order) if order == "panic" => panic!("on purpose"),
                    Message::Text(order) if order == "leave" => {
                        socket.close_with(4000, &"é".repeat(100));
                        break;
                    }
                    Message::Text(order) if order == "hang" => {
                        socket.send(message).await?;
                        std::future::pending().await
                    }
                    _ => socket.send(message).await?,
                }
            }
            Ok(())
        })
    }

    #[get("/guarded")]
    #[guard(Closed)]
    async fn guarded(&self, upgrade: WebSocketUpgrade) -> Response {
        upgrade.accept(async |_| Ok(()))
    }

    #[get("/saving")]
    #[on_disconnect(finish)]
    async fn saving(
        &self,
        upgrade: WebSocketUpgrade,
        seat: Service<Seat>,
        cancellation: ExecutionCancellation,
    ) -> Response {
        upgrade.accept(async move |mut socket| {
            while socket.recv().await.is_some() {}
            seat.0.0.record(format!("left, {:?}", cancellation.reason()));
            Ok(())
        })
    }

    #[get("/helper")]
    async fn helper(&self, upgrade: WebSocketUpgrade, tasks: Tasks) -> Response {
        upgrade.accept(async move |mut socket| {
            tasks.spawn(async move { while socket.recv().await.is_some() {} });
            std::future::pending().await
        })
    }

    #[get("/close/{code}")]
    async fn close(&self, code: u16, upgrade: WebSocketUpgrade) -> Response {
        upgrade.accept(async move |mut socket| {
            socket.close_with(code, "");
            Ok(())
        })
    }

    #[get("/push")]
    async fn push(&self, upgrade: WebSocketUpgrade, _seat: Service<Seat>) -> Response {
        upgrade.accept(async |mut socket| {
            socket.send("news").await?;
            std::future::pending().await
        })
    }

    #[get("/busy")]
    async fn busy(&self, upgrade: WebSocketUpgrade, seat: Service<Seat>) -> Response {
        upgrade.accept(async move |mut socket| {
            let journal = &seat.0.0;
            journal.expect("go on").await;
            while let Some(Message::Text(text)) = socket.recv().await {
                journal.record(format!("got {text}"));
                let _ = socket.send("thanks").await;
            }
            Ok(())
        })
    }

    #[get("/slow")]
    async fn slow(&self) {
        std::future::pending().await
    }
}

struct Socket<Io>(WebSocketStream<Io>);

async fn open(
    served: &Served,
    path: &str,
    headers: &[(&'static str, &str)],
) -> Result<Socket<impl AsyncRead + AsyncWrite + Unpin + use<>>, u16> {
    let mut request = format!("ws://localhost{path}").into_client_request().unwrap();
    request.headers_mut().extend(
        headers
            .iter()
            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
            .collect::<lily::http::HeaderMap>(),
    );
    match eventually("the handshake", client_async(request, served.raw().await.into_io())).await {
        Ok((stream, _)) => Ok(Socket(stream)),
        Err(Refusal::Http(response)) => Err(response.status().as_u16()),
        Err(error) => panic!("{error}"),
    }
}

impl<Io: AsyncRead + AsyncWrite + Unpin> Socket<Io> {
    async fn next(&mut self) -> Frame {
        eventually("a frame", self.0.next()).await.unwrap().unwrap()
    }

    async fn ask(&mut self, frame: impl Into<Frame>) -> Frame {
        self.0.send(frame.into()).await.unwrap();
        self.next().await
    }
}

fn close_code(frame: Frame) -> u16 {
    let Frame::Close(Some(close)) = frame else { panic!("{frame:?} closes nothing") };
    assert!(!close.reason.contains("secret"));
    close.code.into()
}

#[tokio::test]
async fn a_socket_outlives_the_deadline_and_its_scope_lives_as_long() {
    for protocol in Protocol::HTTP1 {
        let (served, journal) = Served::journaled(protocol, "websockets", |app| {
            app.settings(|s| (s.request.timeout, s.request.cooperation) = (ms(500), ms(10)))
        })
        .await;
        let mut socket =
            open(&served, "/echo", &[("sec-websocket-protocol", "v0, v1")]).await.unwrap();
        // A later request's deadline has passed, so the socket's has too.
        assert_eq!(served.fetch("GET /slow").await.0, 504);
        for frame in [Frame::text("hello"), Frame::binary(vec![0xff; 1000])] {
            assert_eq!(socket.ask(frame.clone()).await, frame);
        }
        assert_eq!(socket.ask(Frame::Ping("a".into())).await, Frame::Pong("a".into()));
        assert!(journal.events().is_empty());
        assert!(socket.ask(Frame::Close(None)).await.is_close());
        drop(socket);
        served.settled().await;
        assert_eq!(journal.with_prefix("end "), ["handler", "seat"]);
        served.stop().await;
    }
}

#[tokio::test]
async fn shutdown_closes_with_1001_and_joins_the_handler_before_disposal() {
    for (protocol, order) in
        [(Protocol::Http1, "hello"), (Protocol::Http1Tls, "hello"), (Protocol::Http1, "hang")]
    {
        let (served, journal) = Served::journaled(protocol, "websockets", |app| {
            app.settings(|s| s.request.cooperation = ms(200))
        })
        .await;
        let mut socket = open(&served, "/echo", &[]).await.unwrap();
        socket.ask(order).await;
        let (_, code) = tokio::join!(served.stop(), async move { close_code(socket.next().await) });
        assert_eq!(code, 1001);
        assert_eq!(journal.with_prefix("end "), ["handler", "seat", "room"]);
    }
}

#[tokio::test]
async fn the_close_code_tells_what_ended_the_socket() {
    let (served, journal) = Served::journaled(Protocol::Http1, "websockets", |app| app).await;
    for (message, code) in
        [("fail", 1011), ("panic", 1011), ("leave", 4000), (&"x".repeat(1001), 1009)]
    {
        assert_eq!(close_code(open(&served, "/echo", &[]).await.unwrap().ask(message).await), code);
    }
    drop(open(&served, "/echo", &[]).await.unwrap());
    journal.expect_times("end seat", 5).await;
    served.stop().await;
}

#[tokio::test]
async fn a_client_that_answers_no_ping_counts_as_gone() {
    let (served, journal) = Served::journaled(Protocol::Http1, "websockets", |app| {
        app.settings(|s| (s.server.idle_timeout, s.request.cooperation) = (ms(400), ms(10)))
    })
    .await;
    let mut socket = open(&served, "/echo", &[]).await.unwrap();
    journal.expect("end seat").await;
    assert!(socket.next().await.is_ping());
    served.stop().await;
}

#[tokio::test]
async fn guards_and_the_origin_decide_before_the_upgrade() {
    let (served, _) = Served::journaled(Protocol::Http1, "websockets", |app| app).await;
    for (path, origin, refusal) in [
        ("/echo", "http://localhost", None),
        ("/echo", "https://shop.example", None),
        ("/echo", "https://evil.example", Some(403)),
        ("/guarded", "http://localhost", Some(401)),
    ] {
        assert_eq!(open(&served, path, &[("origin", origin)]).await.err(), refusal, "{origin}");
    }
    let with_cookie = [("origin", "https://shop.example"), ("cookie", "a=b")];
    assert_eq!(open(&served, "/echo", &with_cookie).await.err(), Some(403));
    assert_eq!(served.fetch("GET /echo").await.0, 426);
    served.stop().await;

    let (served, _) = Served::journaled(Protocol::Http2, "websockets", |app| app).await;
    assert_eq!(served.fetch("GET /echo").await.0, 426);
    served.stop().await;
}

#[tokio::test]
async fn a_frame_sent_with_the_handshake_is_not_lost() {
    let (served, _) = Served::journaled(Protocol::Http1, "websockets", |app| app).await;
    let mut raw = served.raw().await;
    let head = "GET /echo HTTP/1.1\r\nhost: a\r\nconnection: keep-alive, Upgrade\r\nupgrade: WebSocket\r\n\
        sec-websocket-version: 13\r\nsec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";
    raw.send([head.as_bytes(), b"\x81\x85\0\0\0\0early"].concat()).await;
    assert!(raw.until("early").await.starts_with("HTTP/1.1 101"));
    drop(raw);
    served.stop().await;
}

#[tokio::test]
async fn a_client_that_leaves_cancels_the_handler_unless_it_asks_to_finish() {
    let (served, journal) = Served::journaled(Protocol::Http1, "websockets", |app| {
        app.settings(|s| s.request.cooperation = ms(10))
    })
    .await;
    for path in ["/saving", "/helper"] {
        drop(open(&served, path, &[]).await.unwrap());
        served.settled().await;
    }
    assert_eq!(journal.with_prefix("left, "), ["None"]);
    served.stop().await;
}

#[tokio::test]
async fn a_client_that_pings_and_never_reads_is_not_buffered_for() {
    let (served, journal) = Served::journaled(Protocol::Http1, "websockets", |app| {
        app.settings(|s| (s.server.idle_timeout, s.request.cooperation) = (ms(400), ms(10)))
    })
    .await;
    let mut socket = open(&served, "/echo", &[]).await.unwrap();
    let pinging = async { while socket.0.feed(Frame::Ping(vec![0; 125].into())).await.is_ok() {} };
    eventually("the server to give up", pinging).await;
    journal.expect("end seat").await;
    served.stop().await;
}

#[tokio::test]
async fn a_reserved_close_code_is_never_sent() {
    let (served, _) = Served::journaled(Protocol::Http1, "websockets", |app| app).await;
    let reserved = [0, 999, 1004, 1005, 1006, 1015, 2999, 5000].map(|code| (code, 1011));
    for (code, sent) in reserved.into_iter().chain([(1008, 1008), (3000, 3000), (4999, 4999)]) {
        let mut socket = open(&served, &format!("/close/{code}"), &[]).await.unwrap();
        assert_eq!(close_code(socket.next().await), sent, "{code}");
    }
    served.stop().await;
}

#[tokio::test]
async fn a_handler_that_only_sends_answers_pings_and_ends_with_its_client() {
    let (served, journal) = Served::journaled(Protocol::Http1, "websockets", |app| {
        app.settings(|s| s.request.cooperation = ms(10))
    })
    .await;
    let mut socket = open(&served, "/push", &[]).await.unwrap();
    assert_eq!(socket.next().await, Frame::text("news"));
    assert_eq!(socket.ask(Frame::Ping("a".into())).await, Frame::Pong("a".into()));
    assert!(socket.ask(Frame::Close(None)).await.is_close());
    journal.expect("end seat").await;
    served.stop().await;
}

#[tokio::test]
async fn a_handler_that_only_sends_ends_when_its_client_falls_silent() {
    let (served, journal) = Served::journaled(Protocol::Http1, "websockets", |app| {
        app.settings(|s| (s.server.idle_timeout, s.request.cooperation) = (ms(400), ms(10)))
    })
    .await;
    let mut socket = open(&served, "/push", &[]).await.unwrap();
    socket.0.send(Frame::text("never read")).await.unwrap();
    journal.expect("end seat").await;
    served.stop().await;
}

#[tokio::test]
async fn a_busy_handler_gets_the_messages_that_came_before_the_close() {
    let (served, journal) = Served::journaled(Protocol::Http1, "websockets", |app| app).await;
    let mut socket = open(&served, "/busy", &[]).await.unwrap();
    for text in ["a", "b", "c"] {
        socket.0.send(Frame::text(text)).await.unwrap();
    }
    assert!(socket.ask(Frame::Close(None)).await.is_close());
    journal.record("go on");
    journal.expect("end seat").await;
    assert_eq!(journal.with_prefix("got "), ["a", "b", "c"]);
    served.stop().await;
}

#[tokio::test]
async fn a_message_that_arrives_with_the_close_is_still_answered() {
    let (served, _) = Served::journaled(Protocol::Http1, "websockets", |app| app).await;
    let mut socket = open(&served, "/echo", &[]).await.unwrap();
    socket.0.feed(Frame::text("last")).await.unwrap();
    assert_eq!(socket.ask(Frame::Close(None)).await, Frame::text("last"));
    drop(socket);
    served.stop().await;
}
