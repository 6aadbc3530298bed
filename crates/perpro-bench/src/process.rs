//! Child processes: pinned to a core, waited for within a limit, and ended when dropped.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use hyper::{Request, StatusCode};
use rustix::process::{Pid, Signal, kill_process};
use tokio::time::{sleep, timeout};

use crate::http;
use crate::usage::Family;

pub(crate) const CONTENDER_CORE: &str = "0";
pub(crate) const LOAD_CORE: &str = "1";

const START_LIMIT: Duration = Duration::from_secs(30);
const STOP_LIMIT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(20);

/// taskset replaces itself with the program, so the child's id is the program's.
pub(crate) fn pinned(core: &str, program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("taskset");
    command.args(["-c", core]).arg(program);
    command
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
    /// Returns once a GET of `ready_path` answers 200. The output goes to `dir/NAME.log`.
    pub(crate) async fn start(
        name: &'static str,
        mut command: Command,
        dir: &Path,
        address: SocketAddr,
        ready_path: &str,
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

    async fn ready(&mut self, path: &str) -> Result<()> {
        let deadline = Instant::now() + START_LIMIT;
        loop {
            if let Some(status) = self.child.try_wait()? {
                bail!("it ended ({status})");
            }
            let answer = http::send(self.address, Request::get(path), String::new()).await;
            match answer.map(|answer| answer.status()) {
                Ok(StatusCode::OK) => return Ok(()),
                last => ensure!(Instant::now() < deadline, "GET {path} still gives {last:?}"),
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
