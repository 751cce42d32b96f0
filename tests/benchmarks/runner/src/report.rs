//! A workload's figures as a Markdown table: a row for each side, with ratios to the first.

use std::{fmt, iter};

use crate::sides::Side;
use crate::workloads::Workload;

pub struct Report {
    title: &'static str,
    baseline: &'static str,
    /// Each starts with its heading.
    columns: Vec<Vec<String>>,
}

impl Report {
    pub fn new(workload: &Workload, sides: &[&Side]) -> Self {
        let mut report =
            Self { title: workload.name, baseline: sides[0].name, columns: Vec::new() };
        report.add_column("Side", sides.iter().map(|side| side.name.to_owned()));
        report
    }

    /// Adds a figure that was taken once for each side.
    pub fn add_exact<T>(&mut self, heading: &str, sides: &[T], figure: fn(&T) -> f64) {
        let values: Vec<_> = sides.iter().map(figure).collect();
        self.add_column(heading, values.iter().map(|value| format!("{value:.0}")));
        self.add_ratios(&values);
    }

    /// Adds each side's median, with half the range of its samples as the spread.
    pub fn add_sampled<T>(
        &mut self,
        heading: &str,
        decimals: usize,
        sides: &[Vec<T>],
        figure: fn(&T) -> f64,
    ) {
        let (medians, cells): (Vec<_>, Vec<_>) = sides
            .iter()
            .map(|samples| median_and_spread(samples.iter().map(figure).collect()))
            .map(|(median, spread)| (median, format!("{median:.decimals$} ±{spread:.1}%")))
            .unzip();
        self.add_column(heading, cells);
        self.add_ratios(&medians);
    }

    fn add_ratios(&mut self, values: &[f64]) {
        let ratios = values.iter().map(|value| format!("{:.2}", value / values[0]));
        self.add_column(&format!("× {}", self.baseline), ratios);
    }

    fn add_column(&mut self, heading: &str, cells: impl IntoIterator<Item = String>) {
        let column = iter::once(heading.to_owned()).chain(cells);
        self.columns.push(column.collect());
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A heading, a rule, and a line for each side.
        let mut lines = vec![String::from("|"); self.columns[0].len() + 1];
        for (index, column) in self.columns.iter().enumerate() {
            for (line, cell) in lines.iter_mut().zip(lay_out(column, index > 0)) {
                *line += &format!(" {cell} |");
            }
        }
        writeln!(f, "### {}\n\n{}", self.title, lines.join("\n"))
    }
}

/// Pads a column so that it also reads well in a terminal, and puts the rule under its heading.
fn lay_out(column: &[String], is_numeric: bool) -> Vec<String> {
    let width = column.iter().map(|cell| cell.chars().count()).fold(0, usize::max);
    let pad = |cell| {
        if is_numeric { format!("{cell:>width$}") } else { format!("{cell:<width$}") }
    };
    let mut cells: Vec<_> = column.iter().map(pad).collect();
    cells.insert(1, format!("{:->width$}", if is_numeric { ":" } else { "" }));
    cells
}

/// The spread is a percentage of the median.
fn median_and_spread(mut samples: Vec<f64>) -> (f64, f64) {
    samples.sort_by(f64::total_cmp);
    let last = samples.len() - 1;
    let median = samples[last / 2].midpoint(samples[last.div_ceil(2)]);
    (median, (samples[last] - samples[0]) / 2.0 / median * 100.0)
}
