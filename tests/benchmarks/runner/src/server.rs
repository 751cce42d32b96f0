//! A server process.

use std::io::{self, BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use rustix::param::clock_ticks_per_second;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use workload::launch::ANNOUNCEMENT;

use crate::sides::Side;
use crate::workloads::Workload;

/// Killed when dropped.
pub struct Server {
    process: Child,
    pub address: SocketAddr,
}

impl Server {
    /// Runs the side's binary through `launcher`, which must exec it, and waits until it listens.
    pub fn start(mut launcher: Command, side: &Side, workload: &Workload) -> Result<Self> {
        let binary = env::current_exe()?.with_file_name(side.binary);
        ensure!(binary.exists(), "{} was not built; leave it out with --only", side.binary);
        launcher.arg(binary).arg(workload.app).args(side.flags);
        // Lily's start-up lines would land in the middle of the report.
        launcher.env("LILY__LOG__FILTER", "warn");
        let mut process = launcher.stdout(Stdio::piped()).spawn()?;

        let mut output = BufReader::new(process.stdout.take().expect("stdout is piped"));
        let address = (&mut output)
            .lines()
            .map_while(Result::ok)
            .find_map(|line| line.strip_prefix(ANNOUNCEMENT)?.parse().ok())
            .with_context(|| format!("{} stopped before it listened", side.binary))?;
        // A full pipe would block a server that logs.
        thread::spawn(move || io::copy(&mut output, &mut io::sink()));
        Ok(Self { process, address })
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Keeps every thread of the server stopped while `action` runs.
    pub fn while_paused(&self, action: impl FnOnce() -> Result<()>) -> Result<()> {
        let pid = Pid::from_child(&self.process);
        kill_process(pid, Signal::STOP)?;
        waitpid(Some(pid), WaitOptions::UNTRACED)?;
        let outcome = action();
        kill_process(pid, Signal::CONT)?;
        outcome
    }

    /// User and system time so far, over all threads.
    pub fn cpu_time(&self) -> Result<Duration> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid()))?;
        // The name before the parenthesis may hold spaces. `utime` and `stime` come 11 fields later.
        let (_, fields) = stat.rsplit_once(')').context("no process name in /proc")?;
        let times = fields.split_whitespace().skip(11).take(2);
        let ticks = times.map(str::parse::<u64>).sum::<Result<u64, _>>()?;
        Ok(Duration::from_millis(ticks * 1000 / clock_ticks_per_second()))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
