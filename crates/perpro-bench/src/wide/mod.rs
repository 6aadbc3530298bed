//! `--wide`: the cost of everything that the table leaves out.

mod commands;
mod console;
mod limits;
mod postgres;
mod s3;
mod traffic;

use std::path::Path;

use anyhow::Result;
use clap::ValueEnum;

use crate::contender::Sample;
use crate::report::{Row, Unit};
use crate::rig::Bench;

pub(crate) const COLUMNS: &[&str] =
    &["Workload", "CPU a call", "Median time", "Peak memory", "Target"];

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Name {
    Read,
    OldUpstream,
    Sse,
    Tls,
    Http2,
    StdioUpstream,
    Stdio,
    Invoke,
    Es256,
    Introspected,
    Cold,
    Budget,
    Operation,
    Approval,
    Escapes,
    NonAscii,
    Nested,
    Postgres,
    S3,
    Store,
    Console,
    Commands,
    StartUp,
    Limits,
}

pub(crate) async fn measure(bench: &Bench, name: Name, dir: &Path) -> Result<Vec<Row>> {
    match name {
        Name::Stdio => traffic::stdio(bench, dir).await,
        Name::Invoke => traffic::invoke(bench, dir).await,
        Name::Cold => traffic::cold(bench, dir).await,
        Name::Budget => Ok(vec![traffic::budget(bench, dir, "", String::new()).await?]),
        Name::Approval => console::approval(bench, dir).await,
        Name::Postgres => postgres::source(bench, dir).await,
        Name::S3 => s3::source(bench, dir).await,
        Name::Store => postgres::store(bench, dir).await,
        Name::Console => console::pages(bench, dir).await,
        Name::Commands => commands::each(bench, dir).await,
        Name::StartUp => commands::start_up(bench, dir).await,
        Name::Limits => limits::each(bench, dir).await,
        variation => traffic::vary(bench, variation, dir).await,
    }
}

fn row(title: &str, [cpu, time, memory]: [Option<f64>; 3], target: &str) -> Row {
    let cell = |unit: Unit, value: Option<f64>| value.map(|v| unit.show(v)).unwrap_or_default();
    Row::new([
        title.to_owned(),
        cell(Unit::Microseconds, cpu),
        cell(Unit::Milliseconds, time),
        cell(Unit::Mebibytes, memory),
        target.to_owned(),
    ])
}

/// Under load, the time of a call is mostly its wait, so only the CPU is shown.
fn loaded(title: &str, sample: &Sample) -> Row {
    row(title, [Some(sample.cpu_us_per_call), None, None], "")
}

fn one_at_a_time(title: &str, sample: &Sample) -> Row {
    row(title, [Some(sample.cpu_us_per_call), Some(sample.median_latency_ms), None], "")
}

fn timed(title: &str, milliseconds: f64) -> Row {
    row(title, [None, Some(milliseconds), None], "")
}
