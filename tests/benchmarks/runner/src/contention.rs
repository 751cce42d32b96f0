//! How often one of two workers finds a lock taken.
//!
//! The locks of `std` and `parking_lot` call a function of their own only then. perf puts a probe on each such function,
//! and records the lock's address and the caller's. That needs root, and x86-64.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};
use workload::database::POOL_SIZE;

use crate::load::{CONNECTIONS, Client};
use crate::options::Options;
use crate::server::Server;
use crate::sides::SIDES;
use crate::table::{Table, number};
use crate::{tools, workloads};

const SLOW_PATHS: [&str; 6] = [
    "Mutex>::lock_contended",
    "RwLock>::read_contended",
    "RwLock>::write_contended",
    "RawMutex>::lock_slow",
    "RawRwLock>::lock_shared_slow",
    "RawRwLock>::lock_exclusive_slow",
];
/// Source files that only pass a lock's call on.
const WRAPPERS: [&str; 5] =
    ["/rustc/", "/lock_api-", "/parking_lot-", "/loom/", "/support/sync.rs"];
const RECORDED: Duration = Duration::from_secs(8);

pub fn measure(options: &Options) -> Result<Table> {
    let headings = ["Workload", "Clients", "Requests", "Lock", "Waits", "Different locks"];
    let mut table = Table::new("Locks that were found taken, with two workers", &headings);
    let cores = format!("{},{}", options.server_cores, options.client_core);
    for workload in ["service-sqlx", "service-deadpool"].map(workloads::named) {
        // With more clients than the pool has connections, requests queue for one.
        for clients in [POOL_SIZE, CONNECTIONS] {
            let server = Server::start(tools::pinned(&cores), &SIDES[0], &workload, options)?;
            let mut client = Client::connect(&workload, &server, options)?;
            client.keep(clients);
            let probes = Probes::add(fs::read_link(format!("/proc/{}/exe", server.pid()))?)?;
            let (requests, waits) = thread::scope(|scope| {
                let (pid, probes) = (server.pid(), &probes);
                let (recording, mut requests) = (scope.spawn(move || probes.record(pid)), 0);
                while !recording.is_finished() {
                    requests += client.batch(10)?;
                }
                anyhow::Ok((requests, recording.join().expect("it does not panic")?))
            })?;
            let run = [clients.to_string(), number(requests as f64)];
            for (place, locks) in &waits {
                let distinct = locks.iter().collect::<BTreeSet<_>>().len();
                let cells = [place.clone(), locks.len().to_string(), distinct.to_string()];
                table.add(workload.name, run.iter().cloned().chain(cells));
            }
            if waits.is_empty() {
                table.add(workload.name, run.into_iter().chain(["none", "0", "0"].map(Into::into)));
            }
        }
    }
    Ok(table)
}

/// Removed when dropped.
struct Probes {
    group: String,
    binary: PathBuf,
}

impl Probes {
    fn add(binary: PathBuf) -> Result<Self> {
        let probes = Self { group: format!("contention{}", process::id()), binary };
        let symbols =
            |flag| tools::output(Command::new("nm").args(["--no-sort", flag]).arg(&probes.binary));
        let (readable, mangled) = (symbols("--demangle")?, symbols("--no-demangle")?);
        let slow_paths = readable.lines().zip(mangled.lines());
        let slow_paths =
            slow_paths.filter(|(name, _)| SLOW_PATHS.iter().any(|it| name.ends_with(it)));
        for (index, (_, line)) in slow_paths.enumerate() {
            let symbol = line.rsplit(' ').next().unwrap_or_default();
            let probe =
                format!("{}:at{index}={symbol} lock=%di:u64 caller=$stack0:u64", probes.group);
            let mut perf = Command::new("perf");
            tools::output(
                perf.args(["probe", "--no-demangle", "--exec"]).arg(&probes.binary).arg(probe),
            )?;
        }
        Ok(probes)
    }

    /// For each place in the source, the address of the lock at each wait.
    fn record(&self, pid: u32) -> Result<BTreeMap<String, Vec<u64>>> {
        let data = tools::folder("perf")?.join("contention.data");
        let mut record = Command::new("perf");
        record.args([
            "record",
            "--no-buildid",
            "--event",
            &format!("{}:*", self.group),
            "--pid",
            &pid.to_string(),
        ]);
        record.arg("--output").arg(&data).args(["sleep", &RECORDED.as_secs().to_string()]);
        tools::output(&mut record)?;
        let events = tools::output(
            Command::new("perf").args(["script", "--fields=trace", "--input"]).arg(&data),
        )?;

        let maps = fs::read_to_string(format!("/proc/{pid}/maps"))?;
        let first = maps.lines().find(|line| line.ends_with(&*self.binary.to_string_lossy()));
        let base =
            first.and_then(|line| line.split('-').next()).context("the binary is not mapped")?;
        let base = u64::from_str_radix(base, 16)?;
        let mut by_caller = BTreeMap::<u64, Vec<u64>>::new();
        for event in events.lines() {
            let field =
                |name| event.split(' ').find_map(|it| it.strip_prefix(name)?.parse::<u64>().ok());
            let (lock, caller) = field("lock=").zip(field("caller=")).context("a strange event")?;
            by_caller.entry(caller - base - 1).or_default().push(lock);
        }
        let mut waits = BTreeMap::<_, Vec<_>>::new();
        for (caller, locks) in by_caller {
            waits.entry(source_of(&self.binary, caller)?).or_default().extend(locks);
        }
        Ok(waits)
    }
}

impl Drop for Probes {
    fn drop(&mut self) {
        let _ = tools::output(Command::new("perf").args([
            "probe",
            "--del",
            &format!("{}:*", self.group),
        ]));
    }
}

/// The crate and the file whose code takes the lock.
fn source_of(binary: &Path, address: u64) -> Result<String> {
    let mut addr2line = Command::new("addr2line");
    let frames =
        tools::output(addr2line.args(["--inlines", &format!("{address:x}"), "--exe"]).arg(binary))?;
    let frame = frames.lines().find(|frame| !WRAPPERS.iter().any(|it| frame.contains(it)));
    let frame = frame.or(frames.lines().last()).context("no source")?;
    let (package, file) = frame.rsplit_once("/src/").unwrap_or(("", frame));
    let (package, file) = (package.rsplit('/').next(), file.split(':').next());
    Ok(format!("{}: {}", package.unwrap_or_default(), file.unwrap_or_default()))
}
