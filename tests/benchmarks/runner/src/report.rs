//! The tables of the workloads.

use crate::cost::Cost;
use crate::sides::Kind;
use crate::table::{Table, median, number, sampled};
use crate::workloads::Workload;

/// A side's samples, one for each round.
pub type Figure = fn(&Cost) -> &[f64];

const INSTRUCTIONS: Figure = |cost| cost.instructions.as_slice();
pub const CPU: Figure = |cost| &cost.cpu_micros;

pub fn details(workload: &Workload, costs: &[Cost]) -> Table {
    let mut table = Table::new(
        workload.name,
        &["Side", "Instructions", "Outside mimalloc", "CPU µs", "Requests/s"],
    );
    for Cost { side, instructions, outside_mimalloc, cpu_micros, per_second } in costs {
        table.add(
            side.name,
            [
                instructions.map(number).unwrap_or_default(),
                outside_mimalloc.map(number).unwrap_or_default(),
                sampled(cpu_micros),
                sampled(per_second),
            ],
        );
    }
    table
}

pub fn summary(results: &[(Workload, Vec<Cost>)]) -> Table {
    let mut table = Table::new(
        "Lily's cost, and its ratio to the best side of each kind",
        &[
            "Workload",
            "Instructions",
            "equipped",
            "bare",
            "hyper",
            "CPU µs",
            "equipped",
            "bare",
            "hyper",
        ],
    );
    for (workload, costs) in results {
        let Some(lily) = costs.iter().find(|cost| cost.side.kind == Kind::Lily) else { continue };
        let ratios = |figure| {
            let ratios =
                [Kind::Equipped, Kind::Bare, Kind::ByHand].map(|kind| ratio(costs, kind, figure));
            ratios.map(|ratio| ratio.map_or(String::new(), |ratio| format!("{ratio:.2}")))
        };
        let instructions = [lily.instructions.map(number).unwrap_or_default()]
            .into_iter()
            .chain(ratios(INSTRUCTIONS));
        table
            .add(workload.name, instructions.chain([sampled(&lily.cpu_micros)]).chain(ratios(CPU)));
    }
    table
}

/// Lily's figure over that of the best side of one kind. It is the median of the rounds' ratios, since the machine's
/// speed changes less within a round than between two.
pub fn ratio(costs: &[Cost], kind: Kind, figure: Figure) -> Option<f64> {
    let own = figure(costs.iter().find(|cost| cost.side.kind == Kind::Lily)?);
    let against = |other| {
        let rounds = own.iter().zip(figure(other)).map(|(own, other)| own / other);
        median(&rounds.collect::<Vec<_>>())
    };
    costs.iter().filter(|cost| cost.side.kind == kind).filter_map(against).reduce(f64::max)
}
