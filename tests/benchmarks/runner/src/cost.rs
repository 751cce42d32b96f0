//! What one operation of a workload costs each side.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::callgrind::Callgrind;
use crate::load::{Client, Load};
use crate::options::Options;
use crate::server::Server;
use crate::sides::Side;
use crate::workloads::Workload;
use crate::{collector, tools, wrk};

/// In waves.
const WARM_UP: usize = 12;
const BATCH: usize = 100;
const SHORTEST_ROUND: Duration = Duration::from_millis(300);

pub struct Cost {
    pub side: &'static Side,
    /// In user space, for a warm server.
    pub instructions: Option<f64>,
    /// The steadier figure: now and then mimalloc settles on a layout that makes it recycle a page
    /// every few requests, which moves the total by a few percent.
    pub outside_mimalloc: Option<f64>,
    /// The kernel's time included, for each round.
    pub cpu_micros: Vec<f64>,
    /// For each round under wrk.
    pub per_second: Vec<f64>,
}

pub fn measure(workload: &Workload, options: &Options) -> Result<Vec<Cost>> {
    eprintln!("measuring {}", workload.name);
    let count = |side: &'static Side| {
        check(side, workload, options)
            .and_then(|()| count(side, workload, options))
            .context(side.name)
    };
    let mut costs = options.sides(workload).into_iter().map(count).collect::<Result<Vec<_>>>()?;
    // The sides take turns, so a slow spell hits all of them alike.
    for _ in (0..options.rounds).filter(|_| !options.instructions_only) {
        for cost in &mut costs {
            time(cost, workload, options).context(cost.side.name)?;
        }
    }
    Ok(costs)
}

/// The other loads check their answers as they go.
fn check(side: &Side, workload: &Workload, options: &Options) -> Result<()> {
    if matches!(workload.load, Load::H2load { .. } | Load::Messages) {
        return Ok(());
    }
    let server = Server::pinned(side, workload, options)?;
    workload
        .checked
        .iter()
        .chain([&workload.measured])
        .try_for_each(|probe| probe.check(server.address))
}

fn count(side: &'static Side, workload: &Workload, options: &Options) -> Result<Cost> {
    let uncounted = Cost {
        side,
        instructions: None,
        outside_mimalloc: None,
        cpu_micros: Vec::new(),
        per_second: Vec::new(),
    };
    if !side.can_be_counted() {
        return Ok(uncounted);
    }
    let callgrind = Callgrind::new(&format!("{}-{}", workload.name, side.name))?;
    let server = Server::start(
        callgrind.launcher(tools::pinned(&options.server_cores)),
        side,
        workload,
        options,
    )?;
    let mut client = Client::connect(workload, &server, options)?;
    client.batch(WARM_UP)?;
    let (profile, operations) = callgrind.record(&server, || {
        collector::take_spans();
        client.batch(if matches!(workload.load, Load::H2load { .. }) { BATCH / 2 } else { BATCH })
    })?;
    // They are sent in batches of 512.
    let spans = collector::take_spans();
    ensure!(
        workload.app != "traced" || spans + 1024 > operations,
        "only {spans} spans were exported"
    );
    Ok(Cost {
        instructions: Some(profile.total as f64 / operations as f64),
        outside_mimalloc: Some((profile.total - profile.in_mimalloc) as f64 / operations as f64),
        ..uncounted
    })
}

/// Each round gets a new process, so that one lucky memory layout cannot decide the median.
fn time(cost: &mut Cost, workload: &Workload, options: &Options) -> Result<()> {
    let server = Server::pinned(cost.side, workload, options)?;
    let mut client = Client::connect(workload, &server, options)?;
    client.batch(WARM_UP)?;
    let (began, before, mut operations) = (Instant::now(), server.cpu_time()?, 0);
    if workload.load == Load::Headline {
        let summary = wrk::run(&server, &workload.measured.request, options)?;
        cost.per_second.push(summary.per_second());
        operations = summary.requests;
    }
    while operations == 0 || began.elapsed() < SHORTEST_ROUND {
        operations += client.batch(BATCH)?;
    }
    cost.cpu_micros.push((server.cpu_time()? - before).as_secs_f64() * 1e6 / operations as f64);
    Ok(())
}
