//! Checks that the servers give the same answers, then measures what an answer costs each of them.

mod callgrind;
mod chart;
mod client;
mod collector;
mod compiler;
mod contention;
mod cost;
mod fixtures;
mod load;
mod open_loop;
mod options;
mod pressure;
mod probe;
mod profile;
mod report;
mod server;
mod shedding;
mod sides;
mod table;
mod tokens;
mod tools;
mod workloads;
mod wrk;

use anyhow::{Context, Result};
use clap::Parser;

use crate::options::{Options, Part};

fn main() -> Result<()> {
    let options = Options::parse();
    tools::require(&["taskset", "valgrind", "vgdb", "wrk", "h2load"])?;
    tools::raise_descriptor_limit()?;
    fixtures::write()?;
    if let Some(url) = &options.postgres {
        tools::output(std::process::Command::new("psql").args([
            url,
            "--command",
            workload::database::SCHEMA,
        ]))?;
    }

    if options.includes(Part::Requests) {
        let mut results = Vec::new();
        for workload in workloads::all().into_iter().filter(|workload| options.wants(workload)) {
            let costs = cost::measure(&workload, &options).context(workload.name)?;
            println!("{}", report::details(&workload, &costs));
            results.push((workload, costs));
        }
        println!("{}", report::summary(&results));
        if let Some(file) = &options.chart {
            std::fs::write(file, chart::draw(&results))?;
        }
    }
    if options.includes(Part::Memory) {
        println!("{}", pressure::memory(&options)?);
    }
    if options.includes(Part::Latency) {
        println!("{}", pressure::latency(&options)?);
    }
    if options.includes(Part::Contention) && options.postgres.is_some() {
        tools::require(&["perf", "nm", "addr2line"])?;
        println!("{}", contention::measure(&options)?);
    }
    if options.includes(Part::Overload) {
        println!("{}", pressure::overload(&options)?);
    }
    if options.includes(Part::Shedding) {
        let (table, curves) = shedding::measure(&options)?;
        println!("{table}");
        if let Some(file) = &options.shedding_chart {
            std::fs::write(file, chart::draw_curves(&curves))?;
        }
    }
    if options.includes(Part::Compiler) {
        println!("{}", compiler::compile_times()?);
    }
    if options.includes(Part::Startup) {
        println!("{}", compiler::startup()?);
    }
    Ok(())
}
