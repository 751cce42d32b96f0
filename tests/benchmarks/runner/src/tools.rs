//! The outside programs that do the measuring, and the place for their files.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub fn require(tools: &[&str]) -> Result<()> {
    let path = env::var_os("PATH").unwrap_or_default();
    for tool in tools {
        let installed = env::split_paths(&path).any(|directory| directory.join(tool).is_file());
        ensure!(installed, "the benchmarks need `{tool}`, which is not on the PATH");
    }
    Ok(())
}

/// The servers inherit it.
pub fn raise_descriptor_limit() -> Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?)
}

/// Runs whatever is appended on these cores. A runtime that starts there takes a worker for each.
pub fn pinned(cores: &str) -> Command {
    let mut taskset = Command::new("taskset");
    taskset.arg("--cpu-list").arg(cores);
    taskset
}

/// Runs a command that must succeed, and returns what it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed: {complaint}");
    Ok(String::from_utf8(output.stdout)?)
}

/// A folder in the target directory, made if it is missing.
pub fn folder(name: &str) -> Result<PathBuf> {
    let runner = env::current_exe()?;
    let target = runner.ancestors().nth(2).context("no target directory")?;
    let folder = target.join(name);
    fs::create_dir_all(&folder)?;
    Ok(folder)
}
