//! Measures what perpro costs, as a ratio to nginx in the same run. Start it with `scripts/bench`.

mod caller;
mod catalog;
mod contender;
mod disk;
mod evidence;
mod gateway;
mod hold;
mod http;
mod issuer;
mod measure;
mod nginx;
mod process;
mod report;
mod rig;
mod script;
mod upstream;
mod usage;
mod workload;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Parser, ValueEnum, value_parser};
use tokio::signal::unix::{SignalKind, signal};

use crate::issuer::Issuer;
use crate::rig::Bench;
use crate::workload::Name;

#[derive(Parser)]
enum Cli {
    /// Measure perpro against nginx
    Run(Options),
    /// Serve the MCP upstream that both stand in front of
    Upstream { address: SocketAddr },
}

#[derive(Args)]
struct Options {
    /// The perpro binary
    #[arg(long, value_name = "FILE")]
    perpro: PathBuf,
    /// Run only this workload; may be repeated
    #[arg(long, value_name = "NAME")]
    only: Vec<Name>,
    /// The length of one run
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    seconds: u32,
    /// How many runs to take the median of
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    runs: u32,
    /// Set up one workload (default: read), print the gateway's pid and a wrk command, and wait
    #[arg(long)]
    hold: bool,
    /// Instead, time the evidence commands on this many records, of about 650 bytes each
    #[arg(long, value_name = "RECORDS", conflicts_with_all = ["only", "hold"])]
    evidence: Option<u64>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let result = match Cli::parse() {
        Cli::Run(options) => run_until_stopped(&options).await,
        Cli::Upstream { address } => upstream::serve(address).await,
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

async fn run_until_stopped(options: &Options) -> Result<()> {
    // Leaving through here drops `run`, which ends the children and removes their files.
    tokio::select! {
        biased;
        caught = stop_signal() => {
            caught?;
            if options.hold { Ok(()) } else { bail!("interrupted") }
        }
        result = run(options) => result,
    }
}

async fn run(options: &Options) -> Result<()> {
    ensure!(!options.hold || options.only.len() <= 1, "--hold takes one workload");
    let perpro = &options.perpro;
    let bench = Bench {
        perpro: perpro.canonicalize().with_context(|| format!("no {}", perpro.display()))?,
        issuer: Issuer::generate()?,
        seconds: options.seconds,
        runs: options.runs,
    };
    if let Some(records) = options.evidence {
        return in_scratch(async |dir| evidence::measure(&bench.perpro, records, dir).await).await;
    }
    if options.hold {
        let workload = options.only.first().unwrap_or(&Name::Read).workload();
        return in_scratch(async |dir| hold::hold(&bench, &workload, dir).await).await;
    }

    let heading = report::heading(&bench)?;
    let names = if options.only.is_empty() { Name::value_variants() } else { &options.only };
    let mut rows = Vec::new();
    for workload in names.iter().map(|name| name.workload()) {
        rows.extend(in_scratch(async |dir| measure::measure(&bench, &workload, dir).await).await?);
    }
    println!("{heading}");
    for row in rows {
        println!("{row}");
    }
    Ok(())
}

/// A failure keeps the directory, since only the evidence holds the cause of a refusal.
async fn in_scratch<T>(work: impl AsyncFnOnce(&Path) -> Result<T>) -> Result<T> {
    let dir = disk::scratch()?;
    let result = work(dir.path()).await;
    if result.is_err() {
        eprintln!("The config, logs and evidence are kept in {}", dir.keep().display());
    }
    result
}

async fn stop_signal() -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    tokio::select! {
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
        _ = hangup.recv() => Ok(()),
    }
}
