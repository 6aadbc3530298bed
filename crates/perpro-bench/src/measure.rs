//! Runs one workload against both contenders in turn, and makes its rows of the table.

use std::fs;
use std::path::Path;

use anyhow::Result;

use crate::contender::{Contender, Sample};
use crate::disk;
use crate::fastmcp::FastMcp;
use crate::report::{Bar, Row, Unit, median};
use crate::rig::{Bench, Rig};
use crate::workload::{Figure, Workload};

pub(crate) const COLUMNS: &[&str] =
    &["Workload", "nginx", "Gateway", "Ratio", "Target", "Calls/s (nginx / gateway)"];

pub(crate) async fn measure(bench: &Bench, workload: &Workload, dir: &Path) -> Result<Vec<Row>> {
    if bench.smoke {
        return smoke(bench, workload, dir).await;
    }
    eprintln!("{}", workload.title);
    match workload.figure {
        Figure::Memory => memory(bench, workload, dir).await,
        _ => time(bench, workload, dir).await,
    }
}

async fn smoke(bench: &Bench, workload: &Workload, dir: &Path) -> Result<Vec<Row>> {
    let workload = Workload { connections: workload.connections.min(4), ..*workload };
    let rig = Rig::start(bench, &workload, dir).await?;
    tokio::try_join!(rig.nginx.warm_up(), rig.perpro.warm_up())?;
    Ok(vec![Row::new([workload.title.to_owned()])])
}

async fn time(bench: &Bench, workload: &Workload, dir: &Path) -> Result<Vec<Row>> {
    let rig = Rig::start(bench, workload, dir).await?;
    rig.nginx.warm_up().await?;
    rig.perpro.warm_up().await?;

    let mut fastmcp = match bench.fastmcp.as_ref().filter(|_| workload.with_fastmcp) {
        Some(python) => Some(FastMcp::start(bench, python, dir, rig.upstream.address).await?),
        None => None,
    };

    let (mut runs, mut syncs, mut peer_runs) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..bench.runs {
        runs.push([sample(bench, &rig.nginx).await?, sample(bench, &rig.perpro).await?]);
        if let Some(fastmcp) = &mut fastmcp {
            peer_runs.push(fastmcp.sample(bench).await?);
        }
        if workload.figure == Figure::LatencyBesideSync {
            let sync = disk::sync_ms(dir)?;
            eprintln!("  fdatasync {}", Unit::Milliseconds.show(sync));
            syncs.push(sync);
        }
    }

    let Workload { title, target, .. } = *workload;
    let (rates @ [nginx_rate, _], goal) =
        (medians(&runs, |run| run.calls_per_second), format!("{target:.1}×"));
    if workload.figure == Figure::Cpu {
        let (unit, cpu @ [nginx, perpro]) =
            (Unit::Microseconds, medians(&runs, |run| run.cpu_us_per_call));
        let mut row = Row::compare(format!("{title}: CPU"), unit, cpu, &goal, Some(rates));
        row.bar = Some(Bar { title, ratio: perpro / nginx, target });
        let peer = fastmcp.map(|_| {
            let peer = Sample::median(&peer_runs);
            let title = "The same through FastMCP's proxy, 16 connections: CPU".to_owned();
            Row::compare(
                title,
                unit,
                [nginx, peer.cpu_us_per_call],
                "",
                Some([nginx_rate, peer.calls_per_second]),
            )
        });
        return Ok([row].into_iter().chain(peer).collect());
    }
    let latency @ [nginx, perpro] = medians(&runs, |run| run.median_latency_ms);
    let row = |goal| {
        Row::compare(
            format!("{title}: median latency"),
            Unit::Milliseconds,
            latency,
            goal,
            Some(rates),
        )
    };
    Ok(if workload.figure == Figure::LatencyBesideSync {
        vec![row(""), Row::beside_sync(title, perpro - nginx, median(syncs), &goal)]
    } else {
        vec![row(&goal)]
    })
}

/// A process is idle-after-start only once, so each run has a rig of its own.
async fn memory(bench: &Bench, workload: &Workload, dir: &Path) -> Result<Vec<Row>> {
    let mut runs = Vec::new();
    for run in 0..bench.runs {
        let dir = dir.join(run.to_string());
        fs::create_dir(&dir)?;
        let rig = Rig::start(bench, workload, &dir).await?;
        runs.push([footprint(bench, &rig.nginx).await?, footprint(bench, &rig.perpro).await?]);
    }
    let row = |when, goal, figure: fn(&Footprint) -> f64| {
        let title = format!("{}, {when}", workload.title);
        Row::compare(title, Unit::Mebibytes, medians(&runs, figure), goal, None)
    };
    Ok(vec![
        row("idle", "20 MiB", |run| run.idle),
        row("peak under the small call", "31 MiB", |run| run.peak),
        row("idle, without mapped files", "", |run| run.own[0]),
        row("after that load, without mapped files", "", |run| run.own[1]),
    ])
}

struct Footprint {
    idle: f64,
    peak: f64,
    /// Idle, and after the load.
    own: [f64; 2],
}

async fn footprint(bench: &Bench, contender: &Contender) -> Result<Footprint> {
    contender.usage.settled_cpu_seconds().await?;
    let (idle, own) = (contender.usage.resident_mib()?, contender.usage.own_mib()?);
    contender.warm_up().await?;
    contender.sample(bench.seconds).await?;
    let peak = contender.usage.peak_resident_mib()?;
    eprintln!("  {:6} {idle:.1} MiB idle, {peak:.1} MiB at the peak", contender.server.name);
    Ok(Footprint { idle, peak, own: [own, contender.usage.own_mib()?] })
}

async fn sample(bench: &Bench, contender: &Contender) -> Result<Sample> {
    let sample = contender.sample(bench.seconds).await?;
    eprintln!(
        "  {:6} {} of CPU a call, median latency {}, {:.0} calls/s",
        contender.server.name,
        Unit::Microseconds.show(sample.cpu_us_per_call),
        Unit::Milliseconds.show(sample.median_latency_ms),
        sample.calls_per_second,
    );
    Ok(sample)
}

/// Pairs are always nginx, then perpro.
fn medians<T>(runs: &[[T; 2]], figure: impl Fn(&T) -> f64) -> [f64; 2] {
    let (nginx, perpro) = runs.iter().map(|[a, b]| (figure(a), figure(b))).unzip();
    [median(nginx), median(perpro)]
}
