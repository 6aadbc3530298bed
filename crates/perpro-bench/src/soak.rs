//! `--soak`: full load for a long time, to show whether memory or descriptors grow.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use crate::calls::{Calls, named};
use crate::catalog::{READ_TOOL, WRITE_TOOL};
use crate::drive::Until;
use crate::lab::{Lab, Setup};
use crate::report::{Row, Table, Unit};
use crate::rig::Bench;

pub(crate) const COLUMNS: &[&str] = &["After", "Memory", "Descriptors", "Calls/s", "CPU a call"];

/// Every fourth round of the callers writes.
pub(crate) async fn soak(
    bench: &Bench,
    length: Duration,
    dir: &Path,
    table: &mut Table,
) -> Result<()> {
    let lab = Lab::start(bench, dir, Setup::usual()).await?;
    let tools = [READ_TOOL, READ_TOOL, READ_TOOL, WRITE_TOOL].map(named).into();
    let mut load = lab.warm(Calls { tools, ..Calls::small(&bench.issuer.tokens) }).await?;
    for tenth in 1..=10 {
        let sample = load.sample(&lab.usage, Until::Elapsed(length / 10)).await?;
        table.add(Row::new([
            format!("{} s", (length * tenth / 10).as_secs_f64()),
            Unit::Mebibytes.show(lab.usage.resident_mib()?),
            lab.usage.descriptors()?.to_string(),
            format!("{:.0}", sample.calls_per_second),
            Unit::Microseconds.show(sample.cpu_us_per_call),
        ]));
    }
    Ok(())
}
