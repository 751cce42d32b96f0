//! The fault test: seeded pipelines and faults over real sockets, checked by an oracle.
//!
//! A seed decides what each request and each client does, though not how the threads interleave. The
//! app and the clients only record what happened. The oracle knows Lily from its manual alone.

mod app;
mod crowd;
mod driver;
mod oracle;
mod plan;
mod record;

use std::time::{Duration, Instant};

use lily::App;
use tokio::runtime::{Builder, Runtime};

use self::driver::Target;
use crate::{Served, Usage, ms};

/// The requests between two looks of the oracle.
pub const BATCH: usize = 1000;

/// What a run has covered.
#[derive(Debug, Default)]
pub struct Tally {
    /// Requests that reached the app.
    pub requests: usize,
    /// Termination hooks that ran.
    pub hooks: usize,
    /// Scoped and transient services that were disposed.
    pub disposals: usize,
    /// Requests that saw their deadline.
    pub deadlines: usize,
    /// Requests that saw their client leave.
    pub disconnects: usize,
    /// Requests that shutdown cancelled.
    pub cancelled_by_shutdown: usize,
    /// Requests that panicked.
    pub panics: usize,
    /// Responses that were cut.
    pub cut: usize,
    /// Clients that stalled, kept silent or flooded.
    pub crowd: usize,
    /// Apps that were shut down under load.
    pub shutdowns: usize,
}

/// The app and the clients have a runtime each, so that the app's tasks can be counted.
pub struct Harness {
    server: Runtime,
    clients: Runtime,
    /// What has been covered so far.
    pub tally: Tally,
}

/// What must be the same whenever no request is in flight.
#[derive(Debug, PartialEq, Eq)]
struct Holdings {
    tasks: usize,
    descriptors: usize,
}

impl Default for Harness {
    fn default() -> Self {
        let runtime = |workers| {
            Builder::new_multi_thread().worker_threads(workers).enable_all().build().unwrap()
        };
        Self { server: runtime(3), clients: runtime(1), tally: Tally::default() }
    }
}

impl Harness {
    /// Builds an app, loads it with one batch, and shuts it down near the batch's end.
    pub fn round(&mut self, seed: u64) -> Result<(), String> {
        let before = self.holdings();
        let target = self.server.block_on(Target::start(seed.is_multiple_of(2)));
        let outcomes = self.clients.block_on(target.load(seed, true));
        let report = self.clients.block_on(target.app.close());
        let log = target.recorder.take();
        oracle::check_requests(&outcomes, &log, &mut self.tally)?;
        oracle::check_shutdown(&log, &report)?;
        self.tally.shutdowns += 1;
        budget_returns(&target.app)?;
        drop(target);
        self.crowd(seed)?;
        self.returns_to(&before)
    }

    /// After a crowd, an app must hold nothing, and serve as before.
    fn crowd(&mut self, seed: u64) -> Result<(), String> {
        let protocols = driver::protocols(seed.is_multiple_of(2));
        let served = self.server.block_on(Served::start(protocols[0], crowd::builder()));
        self.tally.crowd += self.clients.block_on(crowd::run(served.address, protocols, seed));
        budget_returns(&served)?;
        self.clients.block_on(async {
            match served.fetch("POST /crowd/whole").await.0 {
                200 => served.close().await.map(drop).map_err(|unclean| unclean.to_string()),
                status => Err(format!("after the crowd, a request got {status}")),
            }
        })
    }

    /// Loads two apps, one with TLS, for `duration`. After each batch their tasks and descriptors must
    /// be as before, and `sample` is told the resident memory in KiB.
    pub fn soak(
        &mut self,
        first_seed: u64,
        duration: Duration,
        mut sample: impl FnMut(usize),
    ) -> Result<(), String> {
        let targets = [false, true].map(|tls| self.server.block_on(Target::start(tls)));
        let (before, began) = (self.holdings(), Instant::now());
        for (seed, target) in
            (first_seed..).zip(targets.iter().cycle()).take_while(|_| began.elapsed() < duration)
        {
            let outcomes = self.clients.block_on(target.load(seed, false));
            self.returns_to(&before)
                .and_then(|()| budget_returns(&target.app))
                .and_then(|()| {
                    oracle::check_requests(&outcomes, &target.recorder.take(), &mut self.tally)
                })
                .map_err(|violation| format!("in the batch with seed {seed}: {violation}"))?;
            sample(Usage::of(std::process::id()).resident_kib);
        }
        targets.iter().try_for_each(|target| {
            self.clients.block_on(target.app.close()).map(drop).map_err(|e| e.to_string())
        })
    }

    /// The least of a few looks, since Lily's control thread wakes the runtime with a brief task.
    fn holdings(&self) -> Holdings {
        let tasks = (0..3).map(|_| {
            std::thread::sleep(ms(1));
            self.server.metrics().num_alive_tasks()
        });
        Holdings {
            tasks: tasks.min().unwrap(),
            descriptors: Usage::of(std::process::id()).descriptors,
        }
    }

    fn returns_to(&self, before: &Holdings) -> Result<(), String> {
        let began = Instant::now();
        loop {
            match self.holdings() {
                now if now.tasks <= before.tasks && now.descriptors <= before.descriptors => {
                    return Ok(());
                }
                now if began.elapsed() > ms(10_000) => {
                    return Err(format!("{now:?} are left, not {before:?}"));
                }
                _ => {}
            }
        }
    }
}

fn budget_returns(app: &App) -> Result<(), String> {
    let began = Instant::now();
    loop {
        match (app.buffered_bytes(), app.in_flight()) {
            (0, 0) => return Ok(()),
            (bytes, requests) if began.elapsed() > ms(10_000) => {
                return Err(format!(
                    "{bytes} bytes of the budget and {requests} requests are left"
                ));
            }
            _ => std::thread::sleep(ms(1)),
        }
    }
}
