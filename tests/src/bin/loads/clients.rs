//! The loads. Each gives back the connections that it keeps open.

use std::io::Write;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use lily_tests::{Client, Protocol, frames, request};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

const MIB: usize = 1 << 20;

pub(crate) struct Load {
    pub(crate) name: &'static str,
    /// The server's limit on open files, if it is to be lowered.
    pub(crate) descriptors: Option<usize>,
    pub(crate) run: fn(SocketAddr) -> BoxFuture<'static, Vec<TcpStream>>,
}

macro_rules! loads {
    ($($name:literal $(with $descriptors:literal)?: |$to:ident| $run:expr;)*) => {
        pub(crate) const ALL: &[Load] = &[$(Load {
            name: $name,
            descriptors: [$(Some($descriptors),)? None][0],
            run: |$to| Box::pin(async move { $run.await }),
        }),*];
    };
}

loads! {
    "ask-and-cancel": |to| ask_and_cancel(to);
    "files-no-window": |to| streams(to, 80, 0, "GET /files/large.bin", &[]);
    "small-files-no-window": |to| streams(to, 80, 0, "GET /files/small.bin", &[]);
    "files-unread": |to| streams(to, 80, frames::LARGEST_WINDOW, "GET /files/large.bin", &[]);
    "answers-no-window": |to| streams(to, 20, 0, "GET /bytes/1000000", &[]);
    "brotli-no-window": |to| streams(to, 2, 0, "GET /files/app.js", &[("accept-encoding", "br")]);
    "brotli-small-window": |to| streams(to, 2, 1, "GET /files/app.js", &[("accept-encoding", "br")]);
    "few-descriptors" with 1024: |to| streams(to, 6, 0, "GET /files/large.bin", &[]);
    "silent-connections" with 1024: |to| many(to, 3000, Vec::new());
    "unread-data": |to| unread_data(to);
    "broken-rules": |to| broken_rules(to);
    "stalled-gzip": |to| stalled_gzip(to);
    "no-bodies": |to| streams(to, 100, 65_535, "POST /whole", &[]);
    "unread-answers": |to| many(to, 500, b"GET /bytes/8000000 HTTP/1.1\r\nhost: a\r\n\r\n".into());
    "idle-sockets": |to| idle_sockets(to);
    "idle-uploaders": |to| idle_uploaders(to);
    "large-posts": |to| large_posts(to);
    "quiet-events": |to| many(to, 10_000, b"GET /events HTTP/1.1\r\nhost: a\r\n\r\n".into());
}

/// Connects, and sends as much as the server takes within a few seconds.
async fn send(to: SocketAddr, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(to).await.unwrap();
    let _ = timeout(Duration::from_secs(5), stream.write_all(bytes)).await;
    stream
}

async fn many(to: SocketAddr, count: usize, bytes: Vec<u8>) -> Vec<TcpStream> {
    let mut streams = Vec::new();
    while streams.len() < count {
        streams.extend(join_all((streams.len()..count).take(500).map(|_| send(to, &bytes))).await);
    }
    streams
}

/// Opens 200 streams on each connection, and reads nothing.
async fn streams(
    to: SocketAddr,
    connections: usize,
    window: u32,
    line: &str,
    headers: &[(&str, &str)],
) -> Vec<TcpStream> {
    let heads = frames::streams(200).flat_map(|id| frames::head(id, line, headers));
    many(to, connections, frames::preface(window).into_iter().chain(heads).collect()).await
}

async fn ask_and_cancel(to: SocketAddr) -> Vec<TcpStream> {
    let mut stream = send(to, &frames::preface(frames::LARGEST_WINDOW)).await;
    let mut ids = frames::streams(1_000_000);
    for _ in 0..500 {
        let ids: Vec<_> = ids.by_ref().take(100).collect();
        let heads = ids.iter().flat_map(|&id| frames::head(id, "GET /bytes/100000", &[]));
        for bytes in
            [heads.collect::<Vec<_>>(), ids.iter().flat_map(|&id| frames::cancel(id)).collect()]
        {
            if stream.write_all(&bytes).await.is_err() {
                return Vec::new();
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
    vec![stream]
}

async fn unread_data(to: SocketAddr) -> Vec<TcpStream> {
    let mut streams = many(to, 300, frames::preface(65_535)).await;
    let mut bytes = frames::acknowledgement();
    for id in frames::streams(4) {
        bytes.extend(frames::head(id, "POST /busy", &[]));
        bytes.extend(frames::data(id, &[1; 16_000], false).repeat(65));
    }
    let fill = async |stream: &mut TcpStream| {
        // The server's settings and its window come first.
        let _ = stream.read(&mut [0; 100]).await;
        let _ = timeout(Duration::from_secs(20), stream.write_all(&bytes)).await;
    };
    join_all(streams.iter_mut().map(fill)).await;
    streams
}

fn gzipped(path: &str, body: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(body).unwrap();
    post(path, "content-encoding: gzip\r\n", &encoder.finish().unwrap())
}

fn post(path: &str, headers: &str, body: &[u8]) -> Vec<u8> {
    let head =
        format!("POST {path} HTTP/1.1\r\nhost: a\r\ncontent-type: application/json\r\n{headers}");
    [format!("{head}content-length: {}\r\n\r\n", body.len()).as_bytes(), body].concat()
}

async fn broken_rules(to: SocketAddr) -> Vec<TcpStream> {
    let items = format!("[{}{{}}]", "{},".repeat(8 * MIB / 3 - 2));
    many(to, 4, gzipped("/items", items.as_bytes())).await
}

async fn stalled_gzip(to: SocketAddr) -> Vec<TcpStream> {
    let mut bytes = gzipped("/whole", &vec![0; 8 * MIB - 1000]);
    bytes.truncate(bytes.len() - 8);
    many(to, 64, bytes).await
}

async fn idle_sockets(to: SocketAddr) -> Vec<TcpStream> {
    let handshake = "GET /socket HTTP/1.1\r\nhost: a\r\nconnection: upgrade\r\nupgrade: websocket\r\n\
        sec-websocket-version: 13\r\nsec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";
    let message =
        [&[0x82, 0xff][..], &1_000_000u64.to_be_bytes(), &[0; 4], &vec![1; 1_000_000]].concat();
    let (mut sockets, mut echo) = (many(to, 500, handshake.into()).await, vec![0; 1_000_010]);
    for socket in &mut sockets {
        let _head = socket.read(&mut echo).await.unwrap();
        socket.write_all(&message).await.unwrap();
        socket.read_exact(&mut echo).await.unwrap();
    }
    sockets
}

async fn idle_uploaders(to: SocketAddr) -> Vec<TcpStream> {
    let mut streams = many(to, 1000, post("/streamed", "", &vec![1; 2_000_000])).await;
    for stream in &mut streams {
        let mut answer = [0; 200];
        let _length = stream.read(&mut answer).await.unwrap();
        assert!(answer.starts_with(b"HTTP/1.1 204"), "{}", String::from_utf8_lossy(&answer));
    }
    streams
}

async fn large_posts(to: SocketAddr) -> Vec<TcpStream> {
    let body = lily::Bytes::from(vec![1; MIB]);
    let one = async |_| {
        let mut client = Client::connect(to, Protocol::Http1).await;
        client
            .start(request("POST /whole"), body.clone())
            .await
            .await
            .is_ok_and(|reply| reply.status() == 200)
    };
    let mut served = 0;
    for _ in 0..10 {
        served +=
            join_all((0..200).map(one)).await.into_iter().filter(|is_served| *is_served).count();
    }
    assert!(served > 1000, "only {served} of 2,000 were served");
    Vec::new()
}
