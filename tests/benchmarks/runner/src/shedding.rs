//! Successes against offered load, on an action that computes.

use std::time::Duration;

use anyhow::Result;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::open_loop::{self, Answer};
use crate::options::Options;
use crate::server::Server;
use crate::sides::{Kind, Side};
use crate::table::Table;
use crate::workloads::{self, Workload};

pub const MILLISECONDS: [u64; 2] = [1, 20];
/// As multiples of the capacity.
pub const OFFERED: [f64; 5] = [0.8, 1.2, 2.0, 5.0, 10.0];
const LOAD: Duration = Duration::from_secs(10);
/// Successes are counted from here, when a queue has had time to build up.
const SETTLED: Duration = Duration::from_secs(4);
/// Half the capacity is offered for this long after the load.
const AFTERWARDS: Duration = Duration::from_secs(3);

/// One side's successes at each offered load, as shares of the capacity.
pub struct Curve {
    pub side: String,
    pub milliseconds: u64,
    pub successes: Vec<f64>,
}

pub fn measure(options: &Options) -> Result<(Table, Vec<Curve>)> {
    let (cores, mut client_core) = (sched_getaffinity(None)?, CpuSet::new());
    client_core.set(options.client_core.parse()?);
    sched_setaffinity(None, &client_core)?;
    let headings = [
        "Side",
        "Action, ms",
        "Offered",
        "Successes",
        "Refused",
        "Slowest probe, ms",
        "Normal after, s",
    ];
    let (mut table, mut curves) = (Table::new("Past the capacity", &headings), Vec::new());
    let workload = |app| Workload { app, ..workloads::named("json") };
    for milliseconds in MILLISECONDS {
        for side in options
            .sides(&workload("computing"))
            .into_iter()
            .filter(|side| side.kind != Kind::Equipped)
        {
            let apps = if side.kind == Kind::Lily {
                &["computing"][..]
            } else {
                &["computing", "limited"]
            };
            for &app in apps {
                let name = format!(
                    "{}{}",
                    side.framework,
                    if app == "limited" { ", limited" } else { "" }
                );
                let trial = Trial { side, workload: workload(app), milliseconds, options };
                let mut successes = Vec::new();
                for offered in OFFERED.map(Some).into_iter().chain([None]) {
                    let (share, cells) = trial.run(offered)?;
                    successes.extend(offered.map(|_| share));
                    table.add(&name, cells);
                }
                curves.push(Curve { side: name, milliseconds, successes });
            }
        }
    }
    sched_setaffinity(None, &cores)?;
    Ok((table, curves))
}

struct Trial<'a> {
    side: &'a Side,
    workload: Workload,
    milliseconds: u64,
    options: &'a Options,
}

impl Trial<'_> {
    /// Offers this multiple of the capacity, or else one second's work at once.
    fn run(&self, offered: Option<f64>) -> Result<(f64, [String; 6])> {
        let server = Server::pinned(self.side, &self.workload, self.options)?;
        let workers = self.options.server_cores.split(',').count() as f64;
        let capacity = workers * 1000.0 / self.milliseconds as f64;
        let steady = |multiple: f64, from: Duration, length: Duration| {
            let rate = multiple * capacity;
            (0..(rate * length.as_secs_f64()) as u32)
                .map(move |count| from + Duration::from_secs_f64(f64::from(count) / rate))
        };
        let times = match offered {
            Some(multiple) => steady(multiple, Duration::ZERO, LOAD)
                .chain(steady(0.5, LOAD, AFTERWARDS))
                .collect(),
            None => vec![Duration::ZERO; capacity as usize],
        };
        let [answers, probes] =
            open_loop::run(server.address, &format!("/work/{}", self.milliseconds), times)?;

        let successes = answers.iter().filter(|answer| answer.status == Some(200));
        let share = match offered {
            Some(_) => {
                let counted = successes
                    .filter(|answer| (SETTLED..LOAD).contains(&(answer.sent + answer.took)));
                counted.count() as f64 / (LOAD - SETTLED).as_secs_f64() / capacity
            }
            None => successes.count() as f64 / capacity,
        };
        let is_abnormal = |answer: &&Answer| {
            answer.status != Some(200) || answer.took > Duration::from_millis(200)
        };
        let last_abnormal = answers.iter().filter(is_abnormal).map(|answer| answer.sent).max();
        let recovery = last_abnormal.unwrap_or_default().saturating_sub(LOAD).as_secs_f64();
        let slowest = probes
            .iter()
            .map(|probe| probe.status.filter(|status| *status == 200).map(|_| probe.took));
        let slowest = slowest.collect::<Option<Vec<_>>>().and_then(|times| times.into_iter().max());
        let cells = [
            self.milliseconds.to_string(),
            offered.map_or("burst".to_owned(), |multiple| format!("{multiple}×")),
            format!("{:.0}%", share * 100.0),
            answers.iter().filter(|answer| answer.status == Some(503)).count().to_string(),
            slowest.map_or("failed".to_owned(), |took| took.as_millis().to_string()),
            if recovery > 2.9 { "over 3".to_owned() } else { format!("{recovery:.1}") },
        ];
        Ok((share, cells))
    }
}
