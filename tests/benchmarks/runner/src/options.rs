//! The command line.

use clap::builder::PossibleValuesParser;
use clap::{Parser, value_parser};

use crate::sides::{SIDES, Side};
use crate::workloads::{WORKLOADS, Workload};

/// Compares Lily with hyper, axum and actix-web. Prints a Markdown table for each workload, and
/// leaves callgrind's profiles in target/callgrind.
#[derive(Parser)]
#[command(bin_name = "run")]
pub struct Options {
    /// The sides to run, separated by commas [default: all]
    #[arg(long, value_delimiter = ',', value_parser = side_names())]
    only: Vec<String>,
    /// The workloads to run, separated by commas [default: all]
    #[arg(long, value_delimiter = ',', value_parser = workload_names())]
    workload: Vec<String>,
    /// Skips wrk, whose figures need a quiet machine
    #[arg(long)]
    pub instructions_only: bool,
    /// How many times wrk visits each side
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    pub rounds: u32,
    /// How long each visit lasts
    #[arg(long, default_value_t = 2, value_parser = value_parser!(u32).range(1..))]
    pub seconds: u32,
    /// The core that the servers are pinned to
    #[arg(long, default_value_t = 0)]
    pub server_core: u32,
    /// The core that wrk is pinned to
    #[arg(long, default_value_t = 1)]
    pub wrk_core: u32,
}

impl Options {
    pub fn sides(&self) -> Vec<&'static Side> {
        let chosen = |side: &&Side| admits(&self.only, side.name);
        SIDES.iter().filter(chosen).collect()
    }

    pub fn workloads(&self) -> Vec<&'static Workload> {
        let chosen = |workload: &&Workload| admits(&self.workload, workload.name);
        WORKLOADS.iter().filter(chosen).collect()
    }
}

fn admits(filter: &[String], name: &str) -> bool {
    filter.is_empty() || filter.iter().any(|wanted| wanted == name)
}

fn side_names() -> PossibleValuesParser {
    PossibleValuesParser::new(SIDES.iter().map(|side| side.name))
}

fn workload_names() -> PossibleValuesParser {
    PossibleValuesParser::new(WORKLOADS.iter().map(|workload| workload.name))
}
