//! Puts an app under loads that are made to take its memory or its descriptors, beside an ordinary client. It runs
//! on Linux, and needs `ulimit -n 12000`. `loads [name…]` runs some of them.

mod app;
mod clients;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use lily::{BoxError, Bytes};
use lily_tests::{Client, Process, Protocol, Usage, ms, request};
use tokio::time::{sleep, timeout};

const MOST_MIB: usize = 400;
/// How long a load keeps its connections, once it has sent everything.
const LINGER: Duration = Duration::from_secs(4);
const RECOVERY: Duration = Duration::from_secs(20);
/// So little counts as nothing taken, since threads and code that were first used stay.
const WARM_UP_MIB: usize = 16;

#[lily::main]
async fn main() -> lily::Result<()> {
    let names: Vec<_> = std::env::args().skip(1).collect();
    if let [command, folder] = &names[..]
        && command == "serve"
    {
        return app::serve(folder).await;
    }
    let folder = tempfile::tempdir()?;
    let script: String =
        (0..200_000).map(|line| format!("let v{line} = {};\n", fastrand::u32(..))).collect();
    for (name, content) in [
        ("large.bin", vec![1; 10 << 20]),
        ("small.bin", vec![1; 250_000]),
        ("app.js", script.into()),
    ] {
        std::fs::write(folder.path().join(name), content)?;
    }
    println!(
        "| Load | Peak, MiB | Held, MiB | Afterwards, MiB | Ordinary requests | Failed | Slowest, ms |"
    );
    let mut have_passed = true;
    for load in clients::ALL
        .iter()
        .filter(|load| names.is_empty() || names.iter().any(|name| name == load.name))
    {
        have_passed &= passes(load, &folder.path().to_string_lossy()).await;
    }
    if have_passed { Ok(()) } else { Err(lily::Error::internal("a load broke a limit")) }
}

async fn passes(load: &clients::Load, folder: &str) -> bool {
    let limit = load.descriptors.map_or(String::new(), |most| format!("ulimit -n {most} && "));
    let mut command = Process::command("sh");
    command.args(["-c", &format!("{limit}exec \"$0\" serve \"$1\"")]);
    command.arg(std::env::current_exe().unwrap()).arg(folder);
    // The default in a container of 512 MiB.
    let mut server = Process::spawn(command.env("LILY__SERVER__BUFFERED_BODIES", "128MiB"));
    let (address, id) = (server.address().await, server.id());
    let resident = || Usage::of(id).resident_kib / 1024;
    for step in 0..8 {
        ordinary_request(address, step).await.unwrap();
    }

    let (at_rest, is_over) = (resident(), Arc::new(AtomicBool::new(false)));
    let ordinary = tokio::spawn(ordinary_client(address, Arc::clone(&is_over)));
    let connections = (load.run)(address).await;
    sleep(LINGER).await;
    let held = resident();
    let is_open = |stream: &tokio::net::TcpStream| loop {
        match stream.try_read(&mut [0; 1024]) {
            Ok(1..) => {}
            read => break read.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock),
        }
    };
    // These clients do nothing wrong.
    let is_innocent = matches!(load.name, "quiet-events" | "idle-sockets");
    let is_undisturbed = !is_innocent || connections.iter().all(is_open);
    is_over.store(true, Ordering::Relaxed);
    let (requests, failed, slowest) = ordinary.await.unwrap();
    drop(connections);

    let (ended, peak) = (Instant::now(), Usage::of(id).peak_kib / 1024);
    let is_back = || resident() <= at_rest + WARM_UP_MIB.max((peak - at_rest) / 4);
    while !is_back() && ended.elapsed() < RECOVERY {
        sleep(ms(250)).await;
    }
    println!(
        "| `{}` | {peak} | {held} | {} | {requests} | {failed} | {} |",
        load.name,
        resident(),
        slowest.as_millis()
    );
    peak < MOST_MIB && failed == 0 && is_undisturbed && is_back()
}

/// Gives how many requests it made, how many failed, and the longest time.
async fn ordinary_client(
    address: SocketAddr,
    is_over: Arc<AtomicBool>,
) -> (usize, usize, Duration) {
    let (mut requests, mut failed, mut slowest) = (0, 0, Duration::ZERO);
    while !is_over.load(Ordering::Relaxed) {
        let began = Instant::now();
        let outcome = timeout(Duration::from_secs(10), ordinary_request(address, requests)).await;
        if let Err(error) = outcome.unwrap_or_else(|late| Err(late.into())) {
            eprintln!("ordinary request {requests}: {error}");
            failed += 1;
        }
        (requests, slowest) = (requests + 1, slowest.max(began.elapsed()));
        sleep(ms(20)).await;
    }
    (requests, failed, slowest)
}

async fn ordinary_request(address: SocketAddr, step: usize) -> Result<(), BoxError> {
    let kinds = [
        ("GET /health/live", 0),
        ("POST /whole", 100),
        ("GET /files/small.bin", 0),
        ("POST /whole", 50_000),
    ];
    let (line, length) = kinds[step % 4];
    let protocol = [Protocol::Http1, Protocol::Http2][step / 4 % 2];
    let mut client = Client::try_connect(address, protocol, 65_535).await?;
    let reply = client.start(request(line), Bytes::from(vec![1; length])).await.await?;
    match (reply.status().as_u16(), reply.read().await) {
        (200, (_, true)) => Ok(()),
        (status, (body, _)) => {
            Err(format!("{line}: {status}, {:.150}", String::from_utf8_lossy(&body)).into())
        }
    }
}
