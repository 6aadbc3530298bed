//! A child that is spoken to in lines, and ends when its input closes.

use std::fs::File;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout};
use tokio::time::timeout;

use crate::client::PATIENCE;
use crate::usage::Family;

pub(crate) struct Piped {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Piped {
    /// What it says on standard error goes to `dir/child.log`.
    pub(crate) fn start(command: Command, dir: &Path) -> Result<Self> {
        let mut command = tokio::process::Command::from(command);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        command.stderr(File::create(dir.join("child.log"))?);
        let mut child = command.spawn().with_context(|| format!("cannot run {command:?}"))?;
        let lines = BufReader::new(child.stdout.take().context("no output")?).lines();
        Ok(Self { child, lines })
    }

    pub(crate) fn usage(&self) -> Result<Family> {
        Ok(Family::only(self.child.id().context("the child has ended")?))
    }

    pub(crate) async fn line(&mut self) -> Result<String> {
        timeout(PATIENCE, self.lines.next_line())
            .await??
            .context("the child ended without an answer")
    }

    pub(crate) async fn ask(&mut self, line: String) -> Result<String> {
        let input = self.child.stdin.as_mut().context("no input")?;
        input.write_all((line + "\n").as_bytes()).await?;
        self.line().await
    }
}

impl Drop for Piped {
    fn drop(&mut self) {
        self.child.stdin = None;
        let deadline = Instant::now() + Duration::from_secs(15);
        while matches!(self.child.try_wait(), Ok(None)) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}
