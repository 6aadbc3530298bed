//! What goes to stdout: the machine, and a Markdown table.

use std::fmt::{self, Display};
use std::{fs, thread};

use anyhow::Result;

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

pub(crate) struct Row([String; 5]);

impl Row {
    pub(crate) fn compare(
        title: String,
        unit: Unit,
        [nginx, perpro]: [f64; 2],
        rates: Option<[f64; 2]>,
    ) -> Self {
        let rates = rates.map(|[nginx, perpro]| format!("{nginx:.0} / {perpro:.0}"));
        let ratio = format!("{:.2}×", perpro / nginx);
        Self([title, unit.show(nginx), unit.show(perpro), ratio, rates.unwrap_or_default()])
    }

    /// nginx syncs nothing, so what a write adds is set against the disk instead.
    pub(crate) fn beside_sync(title: &str, added_ms: f64, sync_ms: f64) -> Self {
        let [added, sync] = [added_ms, sync_ms].map(|ms| Unit::Milliseconds.show(ms));
        let title = format!("{title}: added latency (one `fdatasync` takes {sync})");
        let ratio = format!("{:.2}× `fdatasync`", added_ms / sync_ms);
        Self([title, String::new(), added, ratio, String::new()])
    }
}

impl Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "| {} |", self.0.join(" | "))
    }
}

/// Everything above the rows.
pub(crate) fn heading(bench: &Bench) -> Result<String> {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo")?;
    let cpu = cpuinfo
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(':'))
        .map_or(std::env::consts::ARCH, |(_, model)| model.trim());
    let cores = thread::available_parallelism()?;
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    Ok(format!(
        "{cpu}, {cores} cores, Linux {}, {}. Median of {} × {} s.\n\n\
         | Workload | nginx | perpro | Ratio | Calls/s (nginx / perpro) |\n\
         |---|---:|---:|---:|---:|",
        kernel.trim(),
        nginx::version()?,
        bench.runs,
        bench.seconds,
    ))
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
