//! Repeats a checked step on several lanes at once, and says what it cost.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;

use crate::calls::Calls;
use crate::client::{Connection, Target};
use crate::contender::Sample;
use crate::report::median;
use crate::rig::Bench;
use crate::usage::Family;

#[derive(Clone, Copy)]
pub(crate) enum Until {
    Calls(usize),
    Elapsed(Duration),
}

pub(crate) struct Driver<Lane> {
    lanes: Vec<Lane>,
    /// Goes on from run to run, so that no two steps have the same number.
    next: Cell<usize>,
}

impl<Lane> Driver<Lane> {
    pub(crate) fn new(lanes: Vec<Lane>) -> Self {
        Self { lanes, next: Cell::new(0) }
    }

    /// The milliseconds of each step. Every step that began is waited for.
    pub(crate) async fn run(
        &mut self,
        until: Until,
        step: &impl AsyncFn(&mut Lane, usize) -> Result<()>,
    ) -> Result<Vec<f64>> {
        let (next, first, start) = (&self.next, self.next.get(), Instant::now());
        let more = || match until {
            Until::Calls(calls) => next.get() - first < calls,
            Until::Elapsed(length) => next.get() == first || start.elapsed() < length,
        };
        let lanes = self.lanes.iter_mut().map(async |lane| {
            let mut times = Vec::new();
            while more() {
                let began = Instant::now();
                step(lane, next.replace(next.get() + 1)).await?;
                times.push(began.elapsed().as_secs_f64() * 1e3);
            }
            anyhow::Ok(times)
        });
        Ok(try_join_all(lanes).await?.concat())
    }

    pub(crate) async fn sample(
        &mut self,
        usage: &Family,
        until: Until,
        step: &impl AsyncFn(&mut Lane, usize) -> Result<()>,
    ) -> Result<Sample> {
        let before = usage.cpu_seconds()?;
        let start = Instant::now();
        let times = self.run(until, step).await?;
        let (seconds, calls) = (start.elapsed().as_secs_f64(), times.len() as f64);
        Ok(Sample {
            cpu_us_per_call: (usage.settled_cpu_seconds().await? - before) * 1e6 / calls,
            median_latency_ms: median(times),
            calls_per_second: calls / seconds,
        })
    }

    /// The median of the runs, after `warm_up` steps.
    pub(crate) async fn measure(
        &mut self,
        bench: &Bench,
        usage: &Family,
        warm_up: usize,
        step: &impl AsyncFn(&mut Lane, usize) -> Result<()>,
    ) -> Result<Sample> {
        self.sample(usage, Until::Calls(warm_up), step).await?;
        let mut runs = Vec::new();
        for _ in 0..bench.runs {
            runs.push(self.sample(usage, bench.one_run(), step).await?);
        }
        Ok(Sample::median(&runs))
    }
}

/// Echoing calls against one server.
pub(crate) struct Load {
    calls: Calls,
    driver: Driver<Connection>,
}

impl Load {
    /// Returns once every caller has called every tool.
    pub(crate) async fn warm(target: &Target, usage: &Family, calls: Calls) -> Result<Self> {
        let all = calls.at_once.max(calls.tokens.len() * calls.tools.len());
        let mut load = Self { driver: Driver::new(target.lanes(calls.at_once).await?), calls };
        load.sample(usage, Until::Calls(all)).await?;
        Ok(load)
    }

    pub(crate) async fn sample(&mut self, usage: &Family, until: Until) -> Result<Sample> {
        let calls = &self.calls;
        let step = async |lane: &mut Connection, n| calls.send(lane, n).await;
        self.driver.sample(usage, until, &step).await
    }
}
