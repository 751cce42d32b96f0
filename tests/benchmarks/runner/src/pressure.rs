//! Many connections, a fixed rate, and too many requests.

use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};

use crate::client::{Connection, Request};
use crate::load::{CONNECTIONS, h2load};
use crate::options::Options;
use crate::server::Server;
use crate::sides::Kind;
use crate::table::{Table, number, sampled};
use crate::{tools, workloads, wrk};

const IDLE_CONNECTIONS: usize = 5000;
const RATE: usize = 8000;

pub fn memory(options: &Options) -> Result<Table> {
    let (workload, mut table) = (
        workloads::named("json"),
        Table::new("Resident memory", &["Side", "At rest, MiB", "An idle connection, KiB"]),
    );
    for side in options.sides(&workload) {
        let server = Server::pinned(side, &workload, options)?;
        workload.measured.check(server.address)?;
        let (at_rest, mut connections) = (server.memory("VmRSS")?, Vec::new());
        // Over four seconds, which is within every side's time for keeping a connection.
        for _ in 0..IDLE_CONNECTIONS / 25 {
            for _ in 0..25 {
                let mut connection = Connection::open(server.address)?;
                connection.send(&workload.measured.request.to_bytes())?;
                connection.receive()?;
                connections.push(connection);
            }
            thread::sleep(Duration::from_millis(10));
        }
        thread::sleep(Duration::from_secs(2));
        let each = (server.memory("VmRSS")? - at_rest) / IDLE_CONNECTIONS as f64;
        table.add(side.name, [number(at_rest / 1024.0), number(each)]);
    }
    Ok(table)
}

pub fn latency(options: &Options) -> Result<Table> {
    let workload = workloads::named("api");
    let mut sides: Vec<_> =
        options.sides(&workload).into_iter().map(|side| (side, vec![], vec![])).collect();
    for _ in 0..options.rounds {
        for (side, medians, tails) in &mut sides {
            let server = Server::pinned(side, &workload, options)?;
            let mut h2load = h2load("http", &server, &workload.measured.request, options)?;
            h2load.args(["--h1", "--warm-up-time=500ms", "--duration=2"]);
            h2load.args([format!("-c{CONNECTIONS}"), format!("--rps={}", RATE / CONNECTIONS)]);
            let answers = answers(&mut h2load)?;
            ensure!(
                answers.iter().all(|(status, _)| *status == 200),
                "requests to {} failed",
                side.name
            );
            medians.push(percentile(&answers, 50).context("no answers")?);
            tails.push(percentile(&answers, 99).context("no answers")?);
        }
    }
    let mut table =
        Table::new(&format!("`api` at {RATE} requests a second"), &["Side", "p50 µs", "p99 µs"]);
    sides.iter().for_each(|(side, medians, tails)| {
        table.add(side.name, [sampled(medians), sampled(tails)])
    });
    Ok(table)
}

/// Keeps 40,000 slow requests open, which is twice what Lily admits by default.
pub fn overload(options: &Options) -> Result<Table> {
    let (mut workload, quick) =
        (workloads::named("query"), workloads::named("query").measured.request);
    workload.measured.request = Request::new("GET /slow", &[], "");
    let headings = [
        "Side",
        "Served",
        "Refused",
        "p50 of a 503, ms",
        "p99 of a 503, ms",
        "Peak MiB",
        "Rate after / before",
    ];
    let mut table = Table::new("Overload", &headings);
    // actix-web takes HTTP/2 in the clear only on a listener of another kind.
    for side in options
        .sides(&workload)
        .into_iter()
        .filter(|side| side.kind != Kind::Bare && side.framework != "actix-web")
    {
        let server = Server::pinned(side, &workload, options)?;
        let before = wrk::run(&server, &quick, options)?.per_second();
        let answers = answers(
            h2load("http", &server, &workload.measured.request, options)?
                .args(["-n120000", "-c400", "-m100"]),
        )?;
        let (refused, served): (Vec<_>, Vec<_>) =
            answers.into_iter().partition(|(status, _)| *status == 503);
        ensure!(
            served.iter().all(|(status, _)| (200..300).contains(status)),
            "requests to {} failed",
            side.name
        );
        let after = wrk::run(&server, &quick, options)?.per_second();
        let [p50, p99] = [50, 99].map(|share| {
            percentile(&refused, share).map_or(String::new(), |micros| number(micros / 1000.0))
        });
        let [served, refused] = [served, refused].map(|answers| answers.len().to_string());
        table.add(
            side.name,
            [
                served,
                refused,
                p50,
                p99,
                number(server.memory("VmHWM")? / 1024.0),
                format!("{:.2}", after / before),
            ],
        );
    }
    Ok(table)
}

/// Each answer's status and microseconds.
fn answers(h2load: &mut Command) -> Result<Vec<(i32, u64)>> {
    let log = tools::folder("requests")?.join("log");
    fs::write(&log, "")?;
    tools::output(h2load.arg("--log-file").arg(&log))?;
    let answer = |line: &str| {
        let mut fields = line.split('\t').skip(1);
        Some((fields.next()?.parse().ok()?, fields.next()?.parse().ok()?))
    };
    fs::read_to_string(log)?
        .lines()
        .map(answer)
        .collect::<Option<_>>()
        .context("h2load's log is malformed")
}

fn percentile(answers: &[(i32, u64)], share: usize) -> Option<f64> {
    let mut times: Vec<_> = answers.iter().map(|(_, micros)| *micros).collect();
    times.sort_unstable();
    times.get(times.len() * share / 100).map(|micros| *micros as f64)
}
