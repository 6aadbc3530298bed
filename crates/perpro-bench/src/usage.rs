//! CPU time and memory, from `/proc`.

use std::fs;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::param::clock_ticks_per_second;
use rustix::process::Pid;
use tokio::time::sleep;

use crate::process::UNTIMED;

// Fields of /proc/PID/stat, numbered as in proc(5).
const STATE: usize = 3;
const PARENT: usize = 4;
const USER_TIME: usize = 14;
const SYSTEM_TIME: usize = 15;

const QUIET: Duration = Duration::from_millis(300);
const SETTLE_LIMIT: Duration = Duration::from_secs(30);

/// A process and its children, because nginx works in a child.
pub(crate) struct Family(Vec<u32>);

impl Family {
    pub(crate) fn of(parent: u32) -> Self {
        let children = fs::read_dir("/proc")
            .into_iter()
            .flatten()
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
            .filter(|&pid| stat(pid, PARENT).is_ok_and(|found| found == u64::from(parent)));
        Self(children.chain([parent]).collect())
    }

    pub(crate) fn only(pid: u32) -> Self {
        Self(vec![pid])
    }

    pub(crate) fn descriptors(&self) -> Result<usize> {
        self.0.iter().map(|pid| Ok(fs::read_dir(format!("/proc/{pid}/fd"))?.count())).sum()
    }

    pub(crate) fn cpu_seconds(&self) -> Result<f64> {
        Ok(self.ticks()? as f64 / clock_ticks_per_second() as f64)
    }

    pub(crate) fn pids(&self) -> impl Iterator<Item = Pid> {
        self.0.iter().filter_map(|&pid| Pid::from_raw(pid.try_into().ok()?))
    }

    /// User plus system time once it stops growing, so that work put off until after the answers
    /// is charged to the run that caused it.
    pub(crate) async fn settled_cpu_seconds(&self) -> Result<f64> {
        if UNTIMED.load(Ordering::Relaxed) {
            return self.cpu_seconds();
        }
        let deadline = Instant::now() + SETTLE_LIMIT;
        let mut ticks = self.ticks()?;
        loop {
            sleep(QUIET).await;
            let before = std::mem::replace(&mut ticks, self.ticks()?);
            if ticks == before {
                return Ok(ticks as f64 / clock_ticks_per_second() as f64);
            }
            anyhow::ensure!(
                Instant::now() < deadline,
                "still busy {SETTLE_LIMIT:?} after the load"
            );
        }
    }

    pub(crate) fn resident_mib(&self) -> Result<f64> {
        self.mib("VmRSS:")
    }

    /// Without the pages of programs and libraries, which the system shares and can drop.
    pub(crate) fn own_mib(&self) -> Result<f64> {
        self.mib("RssAnon:")
    }

    pub(crate) fn peak_resident_mib(&self) -> Result<f64> {
        self.mib("VmHWM:")
    }

    fn ticks(&self) -> Result<u64> {
        self.0.iter().map(|&pid| Ok(stat(pid, USER_TIME)? + stat(pid, SYSTEM_TIME)?)).sum()
    }

    fn mib(&self, label: &str) -> Result<f64> {
        let of = |pid| {
            let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
            let kib = status.lines().find_map(|line| line.strip_prefix(label)?.strip_suffix("kB"));
            let kib: f64 = kib.with_context(|| format!("{pid} has no {label}"))?.trim().parse()?;
            Ok(kib / 1024.0)
        };
        self.0.iter().map(of).sum()
    }
}

fn stat(pid: u32, field: usize) -> Result<u64> {
    let line = fs::read_to_string(format!("/proc/{pid}/stat"))
        .with_context(|| format!("process {pid} is gone"))?;
    // The name before the state may hold spaces and brackets.
    let value = line.rsplit_once(") ").and_then(|(_, rest)| rest.split(' ').nth(field - STATE));
    Ok(value.with_context(|| format!("cannot read the stat line {line}"))?.parse()?)
}
