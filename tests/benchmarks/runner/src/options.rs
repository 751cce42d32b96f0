//! The command line.

use std::path::PathBuf;

use clap::builder::PossibleValuesParser;
use clap::{Parser, ValueEnum, value_parser};

use crate::sides::{SIDES, Side};
use crate::workloads::{self, Workload};

/// Compares Lily with hyper, axum, actix-web, xitca-web and ntex. Prints Markdown tables, and leaves callgrind's profiles in
/// target/callgrind.
#[derive(Parser)]
#[command(bin_name = "run")]
pub struct Options {
    /// The parts to run [default: all]
    #[arg(value_delimiter = ',')]
    parts: Vec<Part>,
    /// The sides to run, separated by commas [default: all]
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(SIDES.iter().map(|side| side.name)))]
    only: Vec<String>,
    /// The workloads of `requests` to run, separated by commas [default: all]
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(workloads::all().iter().map(|workload| workload.name)))]
    workload: Vec<String>,
    /// Skips the timing of `requests`, which needs a quiet machine
    #[arg(long)]
    pub instructions_only: bool,
    /// Draws the summary of `requests` into this SVG file
    #[arg(long)]
    pub chart: Option<PathBuf>,
    /// Draws `shedding` into this SVG file
    #[arg(long)]
    pub shedding_chart: Option<PathBuf>,
    /// How many times each side is timed
    #[arg(long, default_value_t = 7, value_parser = value_parser!(u32).range(1..))]
    pub rounds: u32,
    /// The cores that the servers are pinned to, each with a worker
    #[arg(long, default_value = "0")]
    pub server_cores: String,
    /// The core that wrk and h2load are pinned to
    #[arg(long, default_value = "1")]
    pub client_core: String,
    /// A PostgreSQL database to write to. Without one, its workloads are left out.
    #[arg(long)]
    pub postgres: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Part {
    /// Instructions and CPU time for each workload
    Requests,
    /// At rest, and for each idle connection
    Memory,
    /// At a fixed rate
    Latency,
    /// The locks that two workers wait for. It needs root, and runs only if it is named
    Contention,
    /// Twice the requests that Lily admits
    Overload,
    /// Successes against offered load, on an action that computes
    Shedding,
    /// A cold build, and a rebuild
    Compiler,
    /// `build()` of a large app, and of one ten times as large
    Startup,
}

impl Options {
    pub fn includes(&self, part: Part) -> bool {
        (self.parts.is_empty() && part != Part::Contention) || self.parts.contains(&part)
    }

    pub fn wants(&self, workload: &Workload) -> bool {
        admits(&self.workload, workload.name)
            && (self.postgres.is_some() || !workload.needs_postgres())
    }

    pub fn sides(&self, workload: &Workload) -> Vec<&'static Side> {
        let is_chosen = |side: &&Side| admits(&self.only, side.name) && side.serves(workload);
        SIDES.iter().filter(is_chosen).collect()
    }
}

fn admits(filter: &[String], name: &str) -> bool {
    filter.is_empty() || filter.iter().any(|wanted| wanted == name)
}
