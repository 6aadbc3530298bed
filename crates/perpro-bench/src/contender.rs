//! A server under measurement, and the load that wrk puts on it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use crate::caller::Caller;
use crate::process::{self, LOAD_CORE, Server, pinned};
use crate::report::median;
use crate::script::{self, Role};
use crate::usage::Family;
use crate::workload::Workload;

pub(crate) struct Contender {
    pub(crate) server: Server,
    pub(crate) usage: Family,
    script: PathBuf,
    connections: u32,
}

/// One run, in which every answer was correct.
pub(crate) struct Sample {
    pub(crate) cpu_us_per_call: f64,
    pub(crate) median_latency_ms: f64,
    pub(crate) calls_per_second: f64,
}

impl Sample {
    pub(crate) fn median(runs: &[Self]) -> Self {
        let of = |figure: fn(&Self) -> f64| median(runs.iter().map(figure).collect());
        Self {
            cpu_us_per_call: of(|run| run.cpu_us_per_call),
            median_latency_ms: of(|run| run.median_latency_ms),
            calls_per_second: of(|run| run.calls_per_second),
        }
    }
}

/// The last line that the wrk script prints.
#[derive(Deserialize)]
struct Tally {
    correct: u32,
    unanswered_callers: u32,
    duration_us: f64,
    median_latency_us: f64,
}

impl Contender {
    pub(crate) fn new(
        server: Server,
        role: Role,
        dir: &Path,
        workload: &Workload,
        callers: &[Caller],
    ) -> Result<Self> {
        let script = dir.join(format!("{}.lua", server.name));
        fs::write(&script, script::generate(workload, role, server.address, callers))?;
        let usage = Family::of(server.pid());
        Ok(Self { server, usage, script, connections: workload.connections })
    }

    /// A caller's first request fetches a catalog, so load until every caller has had an answer.
    pub(crate) async fn warm_up(&self) -> Result<()> {
        for seconds in [1, 2, 4, 8, 16, 32] {
            if self.load(seconds).await?.unanswered_callers == 0 {
                return self.cpu_seconds().await.map(drop);
            }
        }
        bail!("{} did not answer every caller within the warm-up", self.server.name)
    }

    pub(crate) async fn sample(&self, seconds: u32) -> Result<Sample> {
        let before = self.cpu_seconds().await?;
        let tally = self.load(seconds).await?;
        let cpu_seconds = self.cpu_seconds().await? - before;
        ensure!(tally.correct > 0, "{} gave no answer in {seconds} s", self.server.name);
        let calls = f64::from(tally.correct);
        Ok(Sample {
            cpu_us_per_call: cpu_seconds * 1e6 / calls,
            median_latency_ms: tally.median_latency_us / 1e3,
            calls_per_second: calls * 1e6 / tally.duration_us,
        })
    }

    pub(crate) fn wrk(&self, seconds: u32) -> Command {
        let mut wrk = pinned(LOAD_CORE, "wrk");
        wrk.args(["-t1", &format!("-c{}", self.connections), &format!("-d{seconds}s")]);
        wrk.args(["--timeout", "10s", "-s"]).arg(&self.script);
        wrk.arg(format!("http://{}", self.server.address));
        wrk
    }

    async fn load(&self, seconds: u32) -> Result<Tally> {
        let limit = Duration::from_secs(u64::from(seconds) + 30);
        let printed = process::output("wrk", self.wrk(seconds), limit)
            .await
            .with_context(|| format!("the run against {} is void", self.server.name))?;
        serde_json::from_str(printed.lines().last().unwrap_or_default())
            .with_context(|| format!("wrk printed no tally:\n{printed}"))
    }

    async fn cpu_seconds(&self) -> Result<f64> {
        let name = self.server.name;
        self.usage.settled_cpu_seconds().await.with_context(|| format!("cannot time {name}"))
    }
}
