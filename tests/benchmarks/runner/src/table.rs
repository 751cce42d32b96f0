//! Markdown tables that also read well in a terminal.

use std::fmt;

pub struct Table {
    title: String,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(title: &str, headings: &[&str]) -> Self {
        Self {
            title: title.to_owned(),
            rows: vec![headings.iter().map(|&heading| heading.to_owned()).collect()],
        }
    }

    pub fn add(&mut self, name: &str, cells: impl IntoIterator<Item = String>) {
        self.rows.push([name.to_owned()].into_iter().chain(cells).collect());
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column: usize| {
            self.rows.iter().map(|row| row[column].chars().count()).fold(3, usize::max)
        };
        let widths: Vec<_> = (0..self.rows[0].len()).map(width).collect();
        let rule: Vec<_> = widths
            .iter()
            .enumerate()
            .map(|(n, width)| format!("{:->width$}", if n > 0 { ":" } else { "" }))
            .collect();
        writeln!(f, "### {}\n", self.title)?;
        for row in self.rows[..1].iter().chain([&rule]).chain(&self.rows[1..]) {
            write!(f, "| {:<1$} |", row[0], widths[0])?;
            row.iter()
                .zip(&widths)
                .skip(1)
                .try_for_each(|(cell, width)| write!(f, " {cell:>width$} |"))?;
            writeln!(f)?;
        }
        Ok(())
    }
}

pub fn median(samples: &[f64]) -> Option<f64> {
    let (mut sorted, last) = (samples.to_vec(), samples.len().checked_sub(1)?);
    sorted.sort_by(f64::total_cmp);
    Some(sorted[last / 2].midpoint(sorted[last.div_ceil(2)]))
}

/// The median, with half the range as its spread.
pub fn sampled(samples: &[f64]) -> String {
    let Some(median) = median(samples) else { return String::new() };
    let range = samples.iter().copied().fold(0.0, f64::max)
        - samples.iter().copied().fold(median, f64::min);
    format!("{} ±{:.0}%", number(median), range / 2.0 / median * 100.0)
}

/// With commas, and with a decimal only below 100.
pub fn number(value: f64) -> String {
    match value.round() as u64 {
        ..100 => format!("{value:.1}"),
        whole => grouped(whole),
    }
}

fn grouped(whole: u64) -> String {
    if whole < 1000 {
        whole.to_string()
    } else {
        format!("{},{:03}", grouped(whole / 1000), whole % 1000)
    }
}
