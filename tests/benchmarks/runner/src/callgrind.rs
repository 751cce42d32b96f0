//! Runs a server under callgrind, and records only the stretch that the caller asks for.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::profile::Profile;
use crate::server::Server;
use crate::tools;

/// Keeps glibc's `memset` and `memcpy` off the `rep` instructions, which callgrind counts once for
/// every byte. That would charge thousands of instructions for clearing one buffer.
const NO_REP_INSTRUCTIONS: &str =
    "glibc.cpu.x86_rep_stosb_threshold=0x7fffffff:glibc.cpu.x86_rep_movsb_threshold=0x7fffffff";

pub struct Callgrind {
    /// Holds the control pipes, which a killed valgrind would otherwise leave behind.
    scratch: PathBuf,
}

impl Callgrind {
    /// The profile will be `callgrind/{name}.out` in the target directory.
    pub fn new(name: &str) -> Result<Self> {
        let scratch = tools::folder(&format!("callgrind/{name}"))?;
        Ok(Self { scratch })
    }

    pub fn launcher(&self, mut launcher: Command) -> Command {
        launcher
            .env("GLIBC_TUNABLES", NO_REP_INSTRUCTIONS)
            .args(["valgrind", "--tool=callgrind", "--quiet", "--fair-sched=yes"])
            .args(["--instr-atstart=no", "--compress-strings=no"])
            .arg(format!("--callgrind-out-file={}/dump", self.scratch.display()))
            .arg(self.pipes_flag());
        launcher
    }

    /// Profiles the server while `load` runs.
    pub fn record<T>(
        &self,
        server: &Server,
        load: impl FnOnce() -> Result<T>,
    ) -> Result<(Profile, T)> {
        self.tell(server, "instrumentation on")?;
        let output = load()?;
        self.tell(server, "dump")?;

        let path = self.scratch.with_added_extension("out");
        fs::rename(self.scratch.join("dump.1"), &path)?;
        Ok((Profile::parse(&fs::read_to_string(path)?), output))
    }

    fn tell(&self, server: &Server, order: &str) -> Result<()> {
        let pid = format!("--pid={}", server.pid());
        tools::output(Command::new("vgdb").args([&self.pipes_flag(), &pid, order]))?;
        Ok(())
    }

    fn pipes_flag(&self) -> String {
        format!("--vgdb-prefix={}/vgdb", self.scratch.display())
    }
}

impl Drop for Callgrind {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.scratch);
    }
}
