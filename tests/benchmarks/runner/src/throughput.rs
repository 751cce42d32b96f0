//! Measures CPU time and requests per second under wrk.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::options::Options;
use crate::server::Server;
use crate::sides::Side;
use crate::workloads::Workload;
use crate::{CONNECTIONS, tools};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/wrk.lua");
const WARM_UP_SECONDS: u32 = 1;

#[derive(Clone)]
pub struct Round {
    pub cpu_micros_per_request: f64,
    pub requests_per_second: f64,
}

/// The last line that the script prints.
#[derive(Debug, Deserialize)]
struct Summary {
    requests: u64,
    micros: u64,
    bad_statuses: u64,
    socket_errors: u64,
}

/// Returns the rounds of each side. The sides take turns, so a slow spell hits all of them alike.
pub fn measure(sides: &[&Side], workload: &Workload, options: &Options) -> Result<Vec<Vec<Round>>> {
    let mut rounds = vec![Vec::new(); sides.len()];
    for number in 1..=options.rounds {
        eprintln!("{}: wrk, round {number} of {}", workload.name, options.rounds);
        for (side, rounds) in sides.iter().zip(&mut rounds) {
            let round = run_round(side, workload, options);
            rounds.push(round.with_context(|| format!("{} failed under wrk", side.name))?);
        }
    }
    Ok(rounds)
}

/// Each round gets a new process, so that one lucky memory layout cannot decide the median.
fn run_round(side: &Side, workload: &Workload, options: &Options) -> Result<Round> {
    let server = Server::start(tools::pinned(options.server_core), side, workload)?;
    run_wrk(&server, workload, options.wrk_core, WARM_UP_SECONDS)?;

    let before = server.cpu_time()?;
    let summary = run_wrk(&server, workload, options.wrk_core, options.seconds)?;
    let cpu_time = server.cpu_time()? - before;
    Ok(Round {
        cpu_micros_per_request: cpu_time.as_micros() as f64 / summary.requests as f64,
        requests_per_second: summary.requests as f64 * 1e6 / summary.micros as f64,
    })
}

fn run_wrk(server: &Server, workload: &Workload, core: u32, seconds: u32) -> Result<Summary> {
    let request = tools::folder("requests")?.join(workload.name);
    fs::write(&request, workload.measured.request.to_bytes())?;
    let output = tools::output(
        tools::pinned(core)
            .args(["wrk", "--threads=1", "--script", SCRIPT])
            .arg(format!("--connections={CONNECTIONS}"))
            .arg(format!("--duration={seconds}"))
            .arg(format!("http://{}", server.address))
            .arg("--")
            .arg(request),
    )?;
    let summary: Summary = serde_json::from_str(output.lines().last().unwrap_or_default())?;
    let failures = summary.bad_statuses + summary.socket_errors;
    ensure!(summary.requests > 0 && failures == 0, "{summary:?}");
    Ok(summary)
}
