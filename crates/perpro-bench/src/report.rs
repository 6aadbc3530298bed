//! What goes to stdout: the machine, and a Markdown table.

use std::fmt::{self, Display};
use std::fs;

use anyhow::Result;

use crate::modes::Mode;
use crate::nginx;
use crate::rig::Bench;

#[derive(Clone, Copy)]
pub(crate) enum Unit {
    Microseconds,
    Milliseconds,
    Mebibytes,
}

impl Unit {
    pub(crate) fn show(self, value: f64) -> String {
        match self {
            Self::Microseconds => format!("{value:.1} µs"),
            Self::Milliseconds => format!("{value:.3} ms"),
            Self::Mebibytes => format!("{value:.1} MiB"),
        }
    }
}

/// A row of the chart.
pub(crate) struct Bar {
    pub(crate) title: &'static str,
    pub(crate) ratio: f64,
    pub(crate) target: f64,
}

pub(crate) struct Row {
    cells: Vec<String>,
    pub(crate) bar: Option<Bar>,
}

impl Row {
    pub(crate) fn new(cells: impl Into<Vec<String>>) -> Self {
        Self { cells: cells.into(), bar: None }
    }

    pub(crate) fn compare(
        title: String,
        unit: Unit,
        [nginx, perpro]: [f64; 2],
        target: &str,
        rates: Option<[f64; 2]>,
    ) -> Self {
        let rates = rates.map(|[nginx, perpro]| format!("{nginx:.0} / {perpro:.0}"));
        let ratio = format!("{:.2}×", perpro / nginx);
        Self::new([
            title,
            unit.show(nginx),
            unit.show(perpro),
            ratio,
            target.into(),
            rates.unwrap_or_default(),
        ])
    }

    /// nginx syncs nothing, so what a write adds is set against the disk instead.
    pub(crate) fn beside_sync(title: &str, added_ms: f64, sync_ms: f64, target: &str) -> Self {
        let [added, sync] = [added_ms, sync_ms].map(|ms| Unit::Milliseconds.show(ms));
        let title = format!("{title}: added latency (one `fdatasync` takes {sync})");
        let ratio = format!("{:.2}× `fdatasync`", added_ms / sync_ms);
        Self::new([title, String::new(), added, ratio, target.into(), String::new()])
    }
}

impl Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "| {} |", self.cells.join(" | "))
    }
}

/// Prints each row as it comes, and keeps all for the docs.
pub(crate) struct Table {
    pub(crate) text: String,
    pub(crate) bars: Vec<Bar>,
    /// The figures mean nothing, so only titles are printed.
    smoke: bool,
}

impl Table {
    pub(crate) fn begin(heading: &str, columns: &[&str], smoke: bool) -> Self {
        let right = "---:|".repeat(columns.len() - 1);
        let text = format!("{heading}\n\n| {} |\n|---|{right}\n", columns.join(" | "));
        if !smoke {
            print!("{text}");
        }
        Self { text, bars: Vec::new(), smoke }
    }

    pub(crate) fn add(&mut self, row: Row) {
        match row.cells.first().filter(|_| self.smoke) {
            Some(title) => println!("| {title} | correct |"),
            None => println!("{row}"),
        }
        self.text += &format!("{row}\n");
        self.bars.extend(row.bar);
    }
}

/// The machine and the method.
pub(crate) fn heading(bench: &Bench, mode: Mode) -> Result<String> {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo")?;
    let cpu = cpuinfo
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(':'))
        .map_or(std::env::consts::ARCH, |(_, model)| model.trim());
    let cores = cpuinfo.lines().filter(|line| line.starts_with("processor")).count();
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let runs = format!("Median of {} × {} s", bench.runs, bench.seconds);
    let method = match mode {
        Mode::Table => format!(", {}. {runs}", nginx::version()?),
        Mode::Wide | Mode::Growth => format!(". {runs}"),
        Mode::Soak(_) => String::new(),
    };
    Ok(format!("{cpu}, {cores} cores, Linux {}{method}.", kernel.trim()))
}

pub(crate) fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    let at = |index| values.get(index).copied().unwrap_or(f64::NAN);
    f64::midpoint(at(values.len().saturating_sub(1) / 2), at(values.len() / 2))
}

#[cfg(test)]
mod tests {
    use super::median;

    #[test]
    fn the_median_is_the_middle_or_between_the_two_middles() {
        assert_eq!(median(vec![9.0, 1.0, 2.0]), 2.0);
        assert_eq!(median(vec![9.0, 1.0, 2.0, 4.0]), 3.0);
    }
}
