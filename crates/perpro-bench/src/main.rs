//! Measures what perpro costs, as a ratio to nginx in the same run. Start it with `scripts/bench`.

mod caller;
mod calls;
mod catalog;
mod client;
mod contender;
mod disk;
mod drive;
mod evidence;
mod fastmcp;
mod gateway;
mod growth;
mod hold;
mod http;
mod issuer;
mod lab;
mod measure;
mod modes;
mod nginx;
mod piped;
mod process;
mod provider;
mod publish;
mod report;
mod rig;
mod rules;
mod script;
mod soak;
mod tls;
mod upstream;
mod usage;
mod wide;
mod workload;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Parser, value_parser};
use tokio::signal::unix::{SignalKind, signal};

use crate::issuer::Issuer;
use crate::modes::{Mode, in_scratch};
use crate::rig::Bench;
use crate::workload::Name;

#[derive(Parser)]
enum Cli {
    /// Measure perpro against nginx
    Run(Options),
    /// Serve the MCP upstream that both stand in front of
    Upstream {
        address: SocketAddr,
        /// Serve TLS, with this protocol alone
        #[arg(long, value_name = "h2|http/1.1")]
        tls: Option<String>,
    },
    /// Serve it on standard input and output
    StdioUpstream,
}

#[derive(Args)]
struct Options {
    /// The perpro binary
    #[arg(long, value_name = "FILE")]
    perpro: PathBuf,
    /// A Python that has FastMCP, whose proxy then joins the small read call
    #[arg(long, value_name = "FILE")]
    fastmcp: Option<PathBuf>,
    /// Instead of the table, measure other transports, tokens, sources, pages, commands and limits
    #[arg(long, group = "mode")]
    wide: bool,
    /// Instead, measure at the usual size and at ten times it
    #[arg(long, group = "mode")]
    growth: bool,
    /// Instead, keep up full load from 10,000 callers, and show memory and descriptors
    #[arg(long, value_name = "SECONDS", group = "mode", conflicts_with = "only")]
    soak: Option<u64>,
    /// Instead, run every workload briefly on the debug build, and check only the answers
    #[arg(long, group = "mode", conflicts_with_all = ["only", "write"])]
    smoke: bool,
    /// Put the figures into docs/performance.md, and the table's into docs/performance.svg
    #[arg(long, conflicts_with_all = ["only", "hold", "evidence"])]
    write: bool,
    /// Run only this row; may be repeated. An unknown name lists those of the mode
    #[arg(long, value_name = "NAME")]
    only: Vec<String>,
    /// The length of one run [default: 3 for the table, otherwise 2]
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    seconds: Option<u32>,
    /// How many runs to take the median of
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    runs: u32,
    /// Set up one workload (default: read), print the gateway's pid and a wrk command, and wait
    #[arg(long, group = "mode")]
    hold: bool,
    /// Instead, time the evidence commands on this many records, of about 650 bytes each
    #[arg(long, value_name = "RECORDS", group = "mode", conflicts_with = "only")]
    evidence: Option<u64>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let result = match Cli::parse() {
        Cli::Run(options) => run_until_stopped(&options).await,
        Cli::Upstream { address, tls } => upstream::serve(address, tls.as_deref()).await,
        Cli::StdioUpstream => upstream::serve_stdio().await,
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
        result = Box::pin(run(options)) => result,
    }
}

async fn run(options: &Options) -> Result<()> {
    ensure!(!options.hold || options.only.len() <= 1, "--hold takes one workload");
    let (mode, callers, seconds) = match options.soak {
        Some(seconds) => (Mode::Soak(Duration::from_secs(seconds)), 10_000, 2),
        None if options.growth => (Mode::Growth, 10_000, 2),
        None if options.wide => (Mode::Wide, 1000, 2),
        None => (Mode::Table, 1000, 3),
    };
    let (perpro, smoke) = (&options.perpro, options.smoke);
    let bench = Bench {
        perpro: perpro.canonicalize().with_context(|| format!("no {}", perpro.display()))?,
        issuer: Issuer::generate(if smoke { 100 } else { callers })?,
        seconds: options.seconds.unwrap_or(seconds),
        runs: if smoke { 1 } else { options.runs },
        smoke,
        fastmcp: options.fastmcp.clone(),
    };
    if let Some(records) = options.evidence {
        return in_scratch(async |dir| evidence::measure(&bench.perpro, records, dir).await).await;
    }
    if options.hold {
        let workload = modes::select(&options.only)?.first().unwrap_or(&Name::Read).workload();
        return in_scratch(async |dir| hold::hold(&bench, &workload, dir).await).await;
    }

    if smoke {
        process::UNTIMED.store(true, Ordering::Relaxed);
        println!("At a hundredth of most sizes.\n\n| Workload | Answers |\n|---|---|");
        return modes::smoke(&bench).await;
    }

    if options.write {
        publish::check(mode.name())?;
    }
    process::pin_self().await?;
    let table = mode.run(&bench, &options.only).await?;
    if options.write { publish::write(mode.name(), &table) } else { Ok(()) }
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
