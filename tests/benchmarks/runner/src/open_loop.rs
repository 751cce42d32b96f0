//! Clients that come at their own pace, whatever the server does, and give up after two seconds.

use std::cell::RefCell;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::{JoinSet, LocalSet};
use tokio::time::{Instant, sleep_until, timeout};

const PATIENCE: Duration = Duration::from_secs(2);
const PROBE_INTERVAL: Duration = Duration::from_millis(250);

pub struct Answer {
    /// When the request was made, counting from the start.
    pub sent: Duration,
    pub took: Duration,
    /// `None` if the client gave up, or its connection failed.
    pub status: Option<u16>,
}

/// Requests `path` at each of these times, and probes for liveness on new connections meanwhile.
pub fn run(address: SocketAddr, path: &str, times: Vec<Duration>) -> io::Result<[Vec<Answer>; 2]> {
    let end = times.last().copied().unwrap_or_default();
    let probes = (0..).map(|count| PROBE_INTERVAL * count).take_while(|time| *time <= end);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    Ok(LocalSet::new().block_on(&runtime, async {
        let requests = offer(address, path, times, true);
        tokio::join!(requests, offer(address, "/health/live", probes.collect(), false)).into()
    }))
}

async fn offer(
    address: SocketAddr,
    path: &str,
    times: Vec<Duration>,
    keeps_alive: bool,
) -> Vec<Answer> {
    let request: Rc<str> = format!("GET {path} HTTP/1.1\r\nhost: a\r\n\r\n").into();
    let (start, idle, mut clients) =
        (Instant::now(), Rc::new(RefCell::new(Vec::new())), JoinSet::new());
    for sent in times {
        if Instant::now() < start + sent {
            sleep_until(start + sent).await;
        }
        let (request, idle) = (Rc::clone(&request), Rc::clone(&idle));
        clients.spawn_local(async move {
            let connection = idle.borrow_mut().pop();
            let outcome = timeout(PATIENCE, exchange(address, connection, &request)).await;
            let (status, connection) = outcome.ok().and_then(Result::ok).unzip();
            idle.borrow_mut().extend(connection.filter(|_| keeps_alive));
            Answer { sent, took: start.elapsed() - sent, status }
        });
    }
    clients.join_all().await
}

/// Each side writes such a small answer at once.
async fn exchange(
    address: SocketAddr,
    idle: Option<TcpStream>,
    request: &str,
) -> io::Result<(u16, TcpStream)> {
    let mut connection = match idle {
        Some(connection) => connection,
        None => TcpStream::connect(address).await?,
    };
    // So that closed connections do not use up the ports.
    connection.set_zero_linger()?;
    connection.write_all(request.as_bytes()).await?;
    let mut answer = [0; 512];
    let length = connection.read(&mut answer).await?;
    let status =
        answer[..length].get(9..12).and_then(|code| str::from_utf8(code).ok()?.parse().ok());
    Ok((status.ok_or(io::ErrorKind::UnexpectedEof)?, connection))
}
