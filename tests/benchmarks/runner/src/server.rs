//! A server process.

use std::io::{self, BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use workload::launch::ANNOUNCEMENT;

use crate::load::Load;
use crate::options::Options;
use crate::sides::{Kind, Side};
use crate::workloads::Workload;
use crate::{collector, fixtures, tools};

/// Killed when dropped.
pub struct Server {
    process: Child,
    pub address: SocketAddr,
}

impl Server {
    pub fn pinned(side: &Side, workload: &Workload, options: &Options) -> Result<Self> {
        Self::start(tools::pinned(&options.server_cores), side, workload, options)
    }

    /// Runs the side's binary through `launcher`, which must exec it, and waits until it listens.
    pub fn start(
        mut launcher: Command,
        side: &Side,
        workload: &Workload,
        options: &Options,
    ) -> Result<Self> {
        launcher
            .arg(env::current_exe()?.with_file_name(side.binary(workload)))
            .arg(side.app(workload));
        launcher.arg("--folder").arg(fixtures::folder()?);
        launcher.args((side.kind == Kind::Equipped).then_some("--equipped"));
        launcher.args(matches!(workload.load, Load::H2load { .. }).then_some("--tls"));
        match (workload.app, &options.postgres) {
            (_, Some(url)) if workload.needs_postgres() => launcher.args(["--backend", url]),
            ("traced" | "upstream", _) => {
                launcher.arg(format!("--backend=http://{}", *collector::ADDRESS))
            }
            _ => &mut launcher,
        };
        let log = tools::folder("logs")?.join(side.name);
        let mut process =
            launcher.stdout(Stdio::piped()).stderr(fs::File::create(&log)?).spawn()?;

        let mut output = BufReader::new(process.stdout.take().expect("stdout is piped"));
        let address = (&mut output)
            .lines()
            .map_while(Result::ok)
            .find_map(|line| line.strip_prefix(ANNOUNCEMENT)?.parse().ok())
            .with_context(|| format!("it stopped before it listened: see {}", log.display()))?;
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

    /// User and system time so far, over all threads, also those that have ended.
    pub fn cpu_time(&self) -> Result<Duration> {
        Ok(nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(self.pid().try_into()?))?
            .now()?
            .into())
    }

    /// A figure in KiB, such as `VmRSS`.
    pub fn memory(&self, name: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid()))?;
        let mut words = status.split_whitespace().skip_while(|word| !word.starts_with(name));
        Ok(words.nth(1).context("no such figure")?.parse()?)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
