//! Checks that the servers give the same answers, then measures what an answer costs each of them.

mod callgrind;
mod client;
mod instructions;
mod options;
mod probe;
mod profile;
mod report;
mod server;
mod sides;
mod throughput;
mod tools;
mod workloads;

use anyhow::{Context, Result};
use clap::Parser;

use crate::options::Options;
use crate::report::Report;
use crate::server::Server;
use crate::sides::Side;
use crate::workloads::Workload;

/// Keep-alive connections in every measurement.
const CONNECTIONS: usize = 32;

fn main() -> Result<()> {
    let options = Options::parse();
    let sides = options.sides();
    let workloads = options.workloads();

    tools::require(&["taskset", "valgrind", "vgdb"])?;
    if !options.instructions_only {
        tools::require(&["wrk"])?;
    }

    for workload in &workloads {
        for side in &sides {
            check(side, workload, &options)
                .with_context(|| format!("{} failed the {} check", side.name, workload.name))?;
        }
    }
    for workload in &workloads {
        println!("{}", measure(&sides, workload, &options)?);
    }
    Ok(())
}

fn check(side: &Side, workload: &Workload, options: &Options) -> Result<()> {
    let server = Server::start(tools::pinned(options.server_core), side, workload)?;
    let mut probes = workload.checked.iter().chain([&workload.measured]);
    probes.try_for_each(|probe| probe.check(server.address))
}

fn measure(sides: &[&Side], workload: &Workload, options: &Options) -> Result<Report> {
    let counts = sides
        .iter()
        .map(|side| instructions::measure(side, workload, options))
        .collect::<Result<Vec<_>>>()?;
    let mut report = Report::new(workload, sides);
    report.add_exact("Instructions/request", &counts, |count| count.total);
    report.add_exact("Outside mimalloc", &counts, |count| count.outside_mimalloc);

    if !options.instructions_only {
        let rounds = throughput::measure(sides, workload, options)?;
        report.add_sampled("CPU µs/request", 2, &rounds, |round| round.cpu_micros_per_request);
        report.add_sampled("Requests/s", 0, &rounds, |round| round.requests_per_second);
    }
    Ok(report)
}
