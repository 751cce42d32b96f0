//! As many requests as a server will take, for two seconds.

use std::fs;

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::client::Request;
use crate::load::CONNECTIONS;
use crate::options::Options;
use crate::server::Server;
use crate::tools;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/wrk.lua");

/// The last line that the script prints.
#[derive(Debug, Deserialize)]
pub struct Summary {
    pub requests: usize,
    micros: u64,
    bad_statuses: u64,
    socket_errors: u64,
}

impl Summary {
    pub fn per_second(&self) -> f64 {
        self.requests as f64 * 1e6 / self.micros as f64
    }
}

pub fn run(server: &Server, request: &Request, options: &Options) -> Result<Summary> {
    let file = tools::folder("requests")?.join("whole");
    fs::write(&file, request.to_bytes())?;
    let output = tools::output(
        tools::pinned(&options.client_core)
            .args(["wrk", "--threads=1", "--duration=1", "--script", SCRIPT])
            .arg(format!("--connections={CONNECTIONS}"))
            .arg(format!("http://{}", server.address))
            .arg("--")
            .arg(file),
    )?;
    let summary: Summary = serde_json::from_str(output.lines().last().unwrap_or_default())?;
    ensure!(
        summary.requests > 0 && summary.bad_statuses + summary.socket_errors == 0,
        "{summary:?}"
    );
    Ok(summary)
}
