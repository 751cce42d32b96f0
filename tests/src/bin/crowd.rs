//! Times the shutdown of an app with 10,000 idle connections and 1,000 event streams open, on Linux.
//! It runs the `fixture` program that was built beside it, and needs `ulimit -n 12000`.

use std::time::Instant;

use lily_tests::{Client, Process, Protocol, Usage};

#[lily::main]
async fn main() {
    let fixture = std::env::current_exe().unwrap().with_file_name("fixture");
    for protocol in [Protocol::Http1, Protocol::Http2] {
        let mut process = Process::spawn(&mut Process::command(fixture.to_str().unwrap()));
        let (address, mut clients, mut streams) = (process.address().await, Vec::new(), Vec::new());
        let at_rest = Usage::of(process.id());
        for number in 0..11_000 {
            let mut client = Client::connect(address, protocol).await;
            if number < 10_000 {
                client.call("GET /settings").await.text().await;
            } else {
                streams.push(tokio::spawn(client.call("GET /events").await.text()));
            }
            clients.push(client.lean());
        }
        let crowded = Usage::of(process.id());
        let began = Instant::now();
        process.signal("TERM").await;
        let (status, log) = process.exit().await;
        let elapsed = began.elapsed();
        assert!(status == Some(0) && log.contains("1000 cancelled"), "{log}");
        for stream in streams {
            stream.await.expect("each stream ends cleanly");
        }
        println!(
            "{protocol:?}: {elapsed:.0?} from SIGTERM to exit; from {at_rest:?} to {crowded:?}"
        );
    }
}
