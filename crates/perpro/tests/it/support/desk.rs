//! `perpro stdio`, as a client that starts it sees it.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout};
use tokio::time::timeout;

use super::{Client, PATIENCE, Setup, Value, json};

pub(crate) struct Desk {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Desk {
    /// The subject that it serves.
    pub(crate) fn user() -> String {
        format!(
            "local:{}",
            nix::unistd::User::from_uid(nix::unistd::Uid::current()).unwrap().unwrap().name
        )
    }

    pub(crate) fn start(setup: &Setup, options: &[&str]) -> Self {
        let mut child = setup
            .command(&[&["stdio"], options].concat())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        Self { lines: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    pub(crate) async fn send(&mut self, message: impl ToString) {
        self.child
            .stdin
            .as_mut()
            .unwrap()
            .write_all((message.to_string() + "\n").as_bytes())
            .await
            .unwrap();
    }

    /// Whatever it prints must be a message.
    pub(crate) async fn next(&mut self) -> Option<Value> {
        let line = timeout(PATIENCE, self.lines.next_line()).await.unwrap().unwrap()?;
        Some(
            serde_json::from_str::<Value>(&line)
                .ok()
                .filter(|message| message["jsonrpc"] == "2.0")
                .unwrap_or_else(|| panic!("{line}")),
        )
    }

    pub(crate) fn message(method: &str, params: Value) -> Value {
        Client::new(String::new(), "").message(method, params)
    }

    pub(crate) async fn request(&mut self, method: &str, params: Value) -> Value {
        self.send(Self::message(method, params)).await;
        self.next().await.unwrap()
    }

    pub(crate) async fn call(&mut self, name: &str) -> Value {
        self.request("tools/call", json!({ "name": name })).await
    }

    /// Closes its input, and gives all that it still says.
    pub(crate) async fn end(mut self) -> Vec<Value> {
        drop(self.child.stdin.take());
        let mut rest = Vec::new();
        while let Some(message) = self.next().await {
            rest.push(message);
        }
        assert!(self.child.wait().await.unwrap().success());
        rest
    }
}
