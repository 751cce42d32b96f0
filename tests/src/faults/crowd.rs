//! Clients that stall, keep silent or flood, drawn from the seed too. They get an app of their own.

use std::net::SocketAddr;

use fastrand::Rng;
use futures_util::future::join_all;
use futures_util::stream;
use lily::Body;
use lily::prelude::*;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::app::ZEROS;
use crate::{Protocol, frames, ms};

/// Small enough for the crowd alone to exhaust it.
const BUDGET: usize = 2 << 20;
const CLIENTS: usize = 24;

/// An app that the crowd can stall and fill.
pub(super) fn builder() -> AppBuilder {
    AppBuilder::new("127.0.0.1:0").group("crowd").settings(|s| {
        (s.server.buffered_bodies, s.server.max_in_flight) = (BUDGET, 40);
        (s.server.stall_timeout, s.log.filter) = (ms(150), "off".to_owned());
    })
}

/// Runs them, and gives how many got to send.
pub(super) async fn run(address: SocketAddr, [http1, http2]: [Protocol; 2], seed: u64) -> usize {
    let mut rng = Rng::with_seed(seed);
    let clients: Vec<_> = (0..CLIENTS)
        .map(|_| (draw(&mut rng), rng.u64(..300), rng.u64(..200), rng.bool()))
        .collect();
    let client = async |((is_http2, bytes), start, stay, resets): ((bool, Vec<u8>), _, _, _)| {
        sleep(ms(start)).await;
        let stream = TcpStream::connect(address).await.ok()?;
        if resets {
            stream.set_zero_linger().ok()?;
        }
        let mut io = if is_http2 { http2 } else { http1 }.secure(stream).await.ok()?;
        let _ = timeout(ms(200), async { io.write_all(&bytes).await.and(io.flush().await) }).await;
        sleep(ms(stay)).await;
        Some(())
    };
    join_all(clients.into_iter().map(client)).await.into_iter().flatten().count()
}

/// Whether a client speaks HTTP/2, and all that it sends. It reads nothing.
fn draw(rng: &mut Rng) -> (bool, Vec<u8>) {
    let (path, length) = (["whole", "streamed", "unread"][rng.usize(..3)], rng.usize(..200_000));
    let (post, ids) = (format!("POST /crowd/{path}"), frames::streams(rng.u32(1..20)));
    let get = ["GET /crowd/whole", "GET /crowd/streamed", "GET /crowd/text"][rng.usize(..3)];
    let mut bytes = frames::preface([0, 100, frames::LARGEST_WINDOW][rng.usize(..3)]);
    match rng.u8(..8) {
        0 => return (false, b"GET /crowd/whole HT"[..rng.usize(..19)].into()),
        1 => return (false, format!("{get} HTTP/1.1\r\nhost: a\r\n\r\n").into()),
        2 => {
            let declared = [length, 200_000][rng.usize(..2)];
            let head = format!("{post} HTTP/1.1\r\nhost: a\r\ncontent-length: {declared}\r\n\r\n");
            return (false, [head.into_bytes(), vec![0; length]].concat());
        }
        3 => {
            let handshake = b"GET /crowd/socket HTTP/1.1\r\nhost: a\r\nconnection: upgrade\r\nupgrade: websocket\r\n\
                sec-websocket-version: 13\r\nsec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n\x82\xfe\xff\xff";
            return (false, [&handshake[..], &vec![0; length.min(65_539)]].concat());
        }
        4 => bytes.extend(ids.flat_map(|id| frames::head(id, get, &[("accept-encoding", "gzip")]))),
        5 => bytes.extend(ids.flat_map(|id| {
            [frames::head(id, &post, &[]), frames::data(id, &[0; 3000], false)].concat()
        })),
        6 => bytes.extend(
            [frames::head(1, &post, &[]), frames::data(1, b"x", false).repeat(length / 100)]
                .concat(),
        ),
        _ => bytes.extend(
            frames::streams(100)
                .flat_map(|id| [frames::head(id, get, &[]), frames::cancel(id)].concat()),
        ),
    }
    (true, bytes)
}

#[controller(group = "crowd")]
struct Transfers;

#[controller("/crowd")]
impl Transfers {
    #[get("/whole")]
    async fn answer(&self) -> Bytes {
        ZEROS.slice(..6 << 20)
    }

    #[get("/streamed")]
    async fn endless(&self) -> Response {
        Response::new(Body::from_stream(stream::repeat_with(|| {
            Ok::<_, Error>(ZEROS.slice(..50_000))
        })))
    }

    #[get("/text")]
    #[middleware(Compression::new())]
    async fn compressed(&self) -> String {
        "x".repeat(50_000)
    }

    #[post("/whole")]
    async fn whole(&self, body: Bytes) -> Bytes {
        body
    }

    #[post("/streamed")]
    async fn streamed(&self, mut body: BodyStream) -> Result<()> {
        while body.chunk().await?.is_some() {}
        Ok(())
    }

    #[post("/unread")]
    async fn unread(&self) {
        sleep(ms(100)).await;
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
