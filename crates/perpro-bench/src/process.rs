//! Child processes: pinned to a core, waited for within a limit, and ended when dropped.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use hyper::{Request, StatusCode};
use rustix::process::{Pid, Signal, kill_process};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::http;
use crate::usage::Family;

pub(crate) const CONTENDER_CORE: &str = "0";
pub(crate) const LOAD_CORE: &str = "1";

const START_LIMIT: Duration = Duration::from_secs(30);
const STOP_LIMIT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(2);

/// Set when only answers count: nothing is then pinned, or waited for to settle.
pub(crate) static UNTIMED: AtomicBool = AtomicBool::new(false);

/// taskset replaces itself with the program, so the child's id is the program's.
pub(crate) fn pinned(core: &str, program: impl AsRef<OsStr>) -> Command {
    if UNTIMED.load(Ordering::Relaxed) {
        return Command::new(program);
    }
    let mut command = Command::new("taskset");
    command.args(["-c", core]).arg(program);
    command
}

/// Moves this process, which makes the load, off the gateway's core.
pub(crate) async fn pin_self() -> Result<()> {
    let mut command = Command::new("taskset");
    command.args(["-a", "-p", "-c", LOAD_CORE, &std::process::id().to_string()]);
    output("taskset", command, START_LIMIT).await.map(drop)
}

pub(crate) fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?)
}

/// Runs a command to its end and returns its output. A failure carries what it said.
pub(crate) async fn output(name: &str, command: Command, limit: Duration) -> Result<String> {
    let mut command = tokio::process::Command::from(command);
    let output = timeout(limit, command.stdin(Stdio::null()).kill_on_drop(true).output())
        .await
        .with_context(|| format!("{name} did not finish in {limit:?}"))?
        .with_context(|| format!("cannot run {name}"))?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{name} failed ({}): {}", output.status, said.trim());
    Ok(String::from_utf8(output.stdout)?)
}

pub(crate) struct Server {
    pub(crate) name: &'static str,
    pub(crate) address: SocketAddr,
    child: Child,
}

impl Server {
    /// Returns once a GET of `ready_path` answers 200, or without one, once it listens.
    /// The output goes to `dir/NAME.log`.
    pub(crate) async fn start(
        name: &'static str,
        mut command: Command,
        dir: &Path,
        address: SocketAddr,
        ready_path: Option<&str>,
    ) -> Result<Self> {
        let log_path = dir.join(format!("{name}.log"));
        let log = File::create(&log_path)?;
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let child = command.spawn().with_context(|| format!("cannot run {name}"))?;
        let mut server = Self { name, address, child };
        server.ready(ready_path).await.with_context(|| {
            let said = fs::read_to_string(&log_path).unwrap_or_default();
            format!("{name} did not start: {}", said.trim())
        })?;
        Ok(server)
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    async fn ready(&mut self, path: Option<&str>) -> Result<()> {
        let deadline = Instant::now() + START_LIMIT;
        loop {
            if let Some(status) = self.child.try_wait()? {
                bail!("it ended ({status})");
            }
            let status = match path {
                Some(path) => http::send(self.address, Request::get(path), String::new())
                    .await
                    .map(|answer| answer.status()),
                None => TcpStream::connect(self.address)
                    .await
                    .map(|_| StatusCode::OK)
                    .map_err(Into::into),
            };
            match status {
                Ok(StatusCode::OK) => return Ok(()),
                last => ensure!(Instant::now() < deadline, "it still gives {last:?}"),
            }
            sleep(POLL).await;
        }
    }

    fn running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Once the child is reaped, its id may be another process's.
        if !self.running() {
            return;
        }
        let _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
        let deadline = Instant::now() + STOP_LIMIT;
        while self.running() {
            if Instant::now() > deadline {
                eprintln!("{} ignored SIGTERM for {STOP_LIMIT:?}; killing it", self.name);
                for pid in Family::of(self.pid()).pids() {
                    let _ = kill_process(pid, Signal::KILL);
                }
                let _ = self.child.wait();
                return;
            }
            std::thread::sleep(POLL);
        }
    }
}
