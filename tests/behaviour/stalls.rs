//! Clients that stall: the stall timeout, the budget, and floods on HTTP/2.

use futures_util::future::join_all;
use futures_util::{SinkExt, StreamExt, stream};
use lily::Body;
use lily::prelude::*;
use lily_tests::frames::{self, LARGEST_WINDOW};
use lily_tests::{Client, Journal, Protocol, Raw, Served, eventually, logged, ms, request, until};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::sleep;
use tokio_tungstenite::tungstenite::Message as Frame;

const MIB: usize = 1 << 20;

#[controller]
struct Transfers(Arc<Journal>);

#[controller("/", group = "stalls")]
impl Transfers {
    #[get("/bytes/{length}")]
    async fn bytes(&self, length: usize) -> Bytes {
        self.0.record("answered");
        vec![b'x'; length].into()
    }

    #[get("/endless")]
    #[timeout("1h")]
    async fn endless(&self) -> Response {
        let journal = Arc::clone(&self.0);
        let chunks = stream::repeat_with(move || {
            journal.record("chunk");
            Ok::<_, Error>(Bytes::from(vec![b'x'; 64 * 1024]))
        });
        self.0.record("answered");
        Response::new(Body::from_stream(chunks))
    }

    #[post("/whole")]
    async fn whole(&self, body: Bytes) -> String {
        format!("{} bytes", body.len())
    }

    #[post("/streamed")]
    async fn streamed(&self, mut body: BodyStream) -> Result<&'static str> {
        while body.chunk().await?.is_some() {}
        Ok("all read")
    }

    #[post("/later")]
    async fn later(&self, mut body: BodyStream) -> Result<String> {
        self.0.gate("read").await;
        let mut length = 0;
        while let Some(chunk) = body.chunk().await? {
            length += chunk.len();
        }
        Ok(format!("{length} bytes"))
    }

    #[post("/ignored")]
    async fn ignored(&self) -> Sse {
        self.0.gate("read").await;
        Sse::new(stream::pending())
    }

    #[get("/events")]
    async fn events(&self) -> Sse {
        let journal = Arc::clone(&self.0);
        Sse::new(stream::once(async move {
            journal.gate("speak").await;
            Event::data("at last")
        }))
    }

    #[get("/socket")]
    async fn socket(&self, upgrade: WebSocketUpgrade) -> Response {
        upgrade.accept(async |mut socket| {
            while let Some(message) = socket.recv().await {
                socket.send(message).await?;
            }
            Ok(())
        })
    }
}

async fn serve(protocol: Protocol, edit: fn(&mut lily::Settings)) -> (Served, Arc<Journal>) {
    Served::journaled(protocol, "stalls", |app| app.settings(edit)).await
}

fn post(path: &str, length: usize) -> String {
    format!("POST {path} HTTP/1.1\r\nhost: a\r\ncontent-length: {length}\r\n\r\n")
}

async fn http2(served: &Served, window: u32) -> Raw {
    let mut raw = served.raw().await;
    raw.send(frames::preface(window)).await;
    raw
}

async fn holds(served: &Served, bytes: impl std::ops::RangeBounds<usize>) {
    until("the budget's level", async || bytes.contains(&served.buffered_bytes())).await;
}

#[tokio::test]
async fn a_body_that_stops_gets_408_whatever_else_its_connection_carries() {
    for path in ["/whole", "/streamed"] {
        let (served, _) = serve(Protocol::Http1, |s| s.server.stall_timeout = ms(200)).await;
        let mut raw = served.raw().await;
        assert!(raw.send(post(path, 10) + "abc").await.until("\r\n").await.contains("408"));

        let mut raw = http2(&served, 65_535).await;
        raw.send(frames::head(1, &format!("POST {path}"), &[])).await;
        let mut io = raw.into_io();
        let mut received = Vec::new();
        let pings = async {
            while !String::from_utf8_lossy(&received).contains("stopped coming") {
                io.write_all(&frames::ping()).await.unwrap();
                io.read_buf(&mut received).await.unwrap();
            }
        };
        eventually("a 408", pings).await;
        served.stop().await;
    }
}

#[tokio::test]
async fn a_response_that_nobody_reads_is_cut_long_before_its_deadline() {
    for (protocol, window) in
        Protocol::ALL.into_iter().flat_map(|it| [(it, 0), (it, LARGEST_WINDOW)])
    {
        let (served, journal) = serve(protocol, |s| s.server.stall_timeout = ms(200)).await;
        let mut client = Client::try_connect(served.address, protocol, window).await.unwrap();
        let _unread = client.call("GET /endless").await;
        client.freeze();
        journal.expect("answered").await;
        served.settled().await;
        holds(&served, ..=0).await;
        assert!(journal.count("chunk") == 0 || window > 0 || !protocol.is_http2());
        served.stop().await;
    }
}

#[tokio::test]
async fn slow_and_quiet_clients_outlast_the_stall_timeout() {
    let (served, journal) = serve(Protocol::Http1, |s| s.server.stall_timeout = ms(1500)).await;
    let upload = async {
        let mut raw = served.raw().await;
        raw.send(post("/whole", 16)).await;
        for _ in 0..16 {
            sleep(ms(250)).await;
            raw.send("x").await;
        }
        raw.until("16 bytes").await;
    };
    // Too slowly for the kernel to call the socket writable within the timeout.
    let download = async {
        let mut socket = TcpStream::connect(served.address).await.unwrap();
        socket.write_all(b"GET /bytes/20000000 HTTP/1.0\r\n\r\n").await.unwrap();
        let mut rest = Vec::new();
        for _ in 0..40 {
            sleep(ms(100)).await;
            socket.read_exact(&mut [0; 40_000]).await.unwrap();
        }
        assert!(socket.read_to_end(&mut rest).await.unwrap() > 18_400_000);
    };
    let windowed = async {
        let mut client = Client::try_connect(served.address, Protocol::Http2, 100).await.unwrap();
        let mut reply = client.call("GET /bytes/1600").await;
        while reply.chunk().await.unwrap().is_some() {
            sleep(ms(250)).await;
        }
    };
    let mut client = served.client().await;
    let events = client.call("GET /events").await;
    let (mut socket, _) =
        tokio_tungstenite::client_async("ws://a/socket", served.raw().await.into_io())
            .await
            .unwrap();
    tokio::join!(upload, download, windowed);
    journal.record("speak");
    assert!(events.text().await.contains("at last"));
    socket.send(Frame::text("still here")).await.unwrap();
    assert_eq!(socket.next().await.unwrap().unwrap(), Frame::text("still here"));
    drop(socket);
    served.stop().await;
}

#[tokio::test]
async fn the_longest_stalled_body_makes_room_for_one_that_arrives() {
    let (served, _) = serve(Protocol::Http1, |s| s.server.buffered_bodies = 10 * MIB).await;
    let (mut first, mut second) = (served.raw().await, served.raw().await);
    for (raw, level) in [(&mut first, 4 * MIB), (&mut second, 7 * MIB)] {
        let length = level - served.buffered_bytes();
        raw.send(post("/whole", length + 1)).await.send(vec![0; length]).await;
        holds(&served, level..).await;
    }
    let mut client = served.client().await;
    assert_eq!(client.send(request("POST /whole"), vec![0; 4 * MIB]).await.status(), 200);
    assert!(first.until("\r\n\r\n").await.contains("503"));
    assert!(second.send("x").await.until("\r\n").await.contains("200"));
    assert!(!logged("cutting the clients that have stalled longest").is_empty());
    holds(&served, ..=0).await;
    drop((first, second));
    served.stop().await;
}

#[tokio::test]
async fn of_more_uploads_than_fit_some_are_completed() {
    for protocol in [Protocol::Http1, Protocol::Http2] {
        let (served, _) = serve(protocol, |s| s.server.buffered_bodies = 16 * MIB).await;
        let body = Bytes::from(vec![0; 4 * MIB]);
        let upload = async |_| {
            let mut client = served.client().await;
            client
                .start(request("POST /whole"), body.clone())
                .await
                .await
                .is_ok_and(|it| it.status() == 200)
        };
        let completed = join_all((0..20).map(upload)).await;
        assert!(
            completed.iter().filter(|is_completed| **is_completed).count() >= 2,
            "{completed:?}"
        );
        served.stop().await;
    }
}

#[tokio::test]
async fn unsent_responses_and_unread_data_stay_within_the_budget() {
    let (served, journal) = serve(Protocol::Http1, |s| s.server.buffered_bodies = 8 * MIB).await;
    let mut readers = http2(&served, 0).await;
    for id in frames::streams(40) {
        readers.send(frames::head(id, "GET /bytes/1000000", &[])).await;
    }
    journal.expect_times("answered", 40).await;
    holds(&served, 4 * MIB..=9 * MIB).await;
    assert!(served.in_flight() <= 10);
    drop(readers);
    holds(&served, ..=0).await;

    let mut uploads = Vec::new();
    for _ in 0..16 {
        let mut client = Client::connect(served.address, Protocol::Http2).await;
        uploads.push((client.start(request("POST /later"), vec![0; MIB]).await, client));
    }
    holds(&served, 6 * MIB..).await;
    let mut client = Client::connect(served.address, Protocol::Http2).await;
    assert_eq!(client.send(request("POST /whole"), vec![0; 7 * MIB]).await.status(), 200);
    journal.record("read");
    let mut refused = 0;
    for (reply, _client) in uploads {
        let reply = reply.await.unwrap();
        refused += usize::from(reply.status() == 503);
        assert!(reply.status() == 503 || reply.text().await == "1048576 bytes");
    }
    assert!(refused >= 8, "{refused}");
    served.stop().await;
}

#[tokio::test]
async fn bodies_that_are_never_read_give_the_connection_its_window_back() {
    let (served, journal) = serve(Protocol::Http2, |_| {}).await;
    let (mut client, mut replies) = (served.client().await, Vec::new());
    for _ in 0..4 {
        replies.push(client.start(request("POST /ignored"), vec![0; MIB]).await);
    }
    holds(&served, 4 * MIB..).await;
    journal.record("read");
    assert_eq!(client.send(request("POST /whole"), vec![0; MIB]).await.status(), 200);
    drop((replies, client));
    served.stop().await;
}

#[tokio::test]
async fn requests_that_send_no_body_give_up_their_places() {
    let (served, _) = serve(Protocol::Http2, |s| s.server.max_in_flight = 50).await;
    let mut silent = http2(&served, 65_535).await;
    for id in frames::streams(50) {
        silent.send(frames::head(id, "POST /whole", &[])).await;
    }
    until("all places to be taken", async || served.in_flight() == 50).await;
    until("a place", async || served.fetch("GET /bytes/1").await.0 == 200).await;
    assert!(served.in_flight() > 40);
    drop(silent);
    served.stop().await;
}

#[tokio::test]
async fn idle_connections_and_sockets_give_their_buffers_back() {
    let (served, _) = serve(Protocol::Http1, |_| {}).await;
    let mut raw = served.raw().await;
    let (mut socket, _) =
        tokio_tungstenite::client_async("ws://a/socket", served.raw().await.into_io())
            .await
            .unwrap();
    for _ in 0..2 {
        raw.send(post("/streamed", 2 * MIB))
            .await
            .send(vec![0; 2 * MIB])
            .await
            .until("all read")
            .await;
        assert!(served.buffered_bytes() > 0);
        holds(&served, ..=0).await;

        let message = Frame::binary(vec![7; 1_000_000]);
        socket.send(message.clone()).await.unwrap();
        assert_eq!(socket.next().await.unwrap().unwrap(), message);
        assert!(served.buffered_bytes() >= 1_000_000);
        holds(&served, ..=0).await;
    }
    drop(socket);
    served.stop().await;
}

#[tokio::test]
async fn a_socket_that_stops_inside_a_message_is_cut() {
    let (served, _) = serve(Protocol::Http1, |s| s.server.stall_timeout = ms(200)).await;
    let (mut socket, _) =
        tokio_tungstenite::client_async("ws://a/socket", served.raw().await.into_io())
            .await
            .unwrap();
    socket.get_mut().write_all(&[0x02, 0x82, 0, 0, 0, 0, 1, 2]).await.unwrap();
    let ping = async || socket.send(Frame::Ping(Bytes::new())).await.is_err();
    until("the socket to close", ping).await;
    served.settled().await;
    served.stop().await;
}

#[tokio::test]
async fn cancellations_and_small_frames_cost_no_other_stream_its_answer() {
    let (served, journal) = serve(Protocol::Http2, |_| {}).await;
    let mut bytes = [frames::acknowledgement(), frames::head(1, "POST /later", &[])].concat();
    for id in frames::streams(900).skip(1) {
        bytes.extend([frames::head(id, "GET /bytes/1", &[]), frames::cancel(id)].concat());
    }
    bytes.extend(frames::data(1, b"x", false).repeat(200_000));
    bytes.extend([frames::data(1, b"", true), frames::head(2001, "GET /bytes/9", &[])].concat());
    let mut raw = http2(&served, 65_535).await;
    raw.send(bytes).await.until("xxxxxxxxx").await;
    journal.record("read");
    raw.until("200000 bytes").await;
    // A read may end between a request and its cancellation.
    assert!(journal.count("answered") < 10);
    drop(raw);
    served.stop().await;
}

#[tokio::test]
async fn a_client_that_asks_on_and_reads_nothing_loses_its_connection() {
    let (served, _) = serve(Protocol::Http2, |_| {}).await;
    let mut io = http2(&served, LARGEST_WINDOW).await.into_io();
    io.write_all(&frames::head(1, "GET /endless", &[])).await.unwrap();
    holds(&served, 1..).await;
    let flood = async {
        for id in frames::streams(1_000_000).skip(1) {
            if io
                .write_all(&[frames::head(id, "GET /bytes/1", &[]), frames::cancel(id)].concat())
                .await
                .is_err()
            {
                return;
            }
            tokio::task::yield_now().await;
        }
        panic!("the connection is still open");
    };
    eventually("the connection to close", flood).await;
    holds(&served, ..=0).await;
    served.stop().await;
}
