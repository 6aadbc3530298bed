//! Other people's clients and servers. tests/peers/README.md describes each.

use std::path::Path;
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::{AUDIENCE, PATIENCE, Value, json};

pub(crate) const CLIENT_SECRET: &str = "canary-of-the-introspection-client";

pub(crate) fn in_repository(path: &str) -> String {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path);
    assert!(path.exists(), "{} is missing: run the tests with scripts/test", path.display());
    path.to_str().unwrap().to_owned()
}

/// A command whose words may be paths in the repository.
pub(crate) fn command(line: &str) -> Vec<String> {
    in_repository("tests/peers/node_modules");
    let word = |word: &str| match [".tools/", "tests/", "examples/"]
        .iter()
        .any(|start| word.starts_with(start))
    {
        true => in_repository(word),
        false => word.to_owned(),
    };
    line.split(' ').map(word).collect()
}

/// The entry of a stdio upstream, up to the credential.
pub(crate) fn stdio_entry(name: &str, line: &str) -> String {
    format!("[upstreams.{name}]\ncommand = {}\n", json!(command(line)))
}

pub(crate) fn stdio(name: &str, line: &str) -> String {
    stdio_entry(name, line) + "credential.from = \"none\"\n"
}

/// The line may start with `NAME=value` words.
fn spawn(line: &str, killed: bool) -> Child {
    let mut words = command(line);
    let variables: Vec<_> =
        words.drain(..words.iter().position(|word| !word.contains('=')).unwrap()).collect();
    let mut command = Command::new(&words[0]);
    command.envs(variables.iter().filter_map(|variable| variable.split_once('=')));
    command.args(&words[1..]).env("PEER_CLIENT_SECRET", CLIENT_SECRET).kill_on_drop(killed);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// Runs a program to its end, and returns what it printed.
pub(crate) async fn run(line: &str, input: impl ToString) -> String {
    let mut child = spawn(line, true);
    child.stdin.take().unwrap().write_all(input.to_string().as_bytes()).await.unwrap();
    let output = timeout(3 * PATIENCE, child.wait_with_output()).await.unwrap().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

pub(crate) async fn job(line: &str, job: Value) -> Value {
    serde_json::from_str(&run(line, job).await).unwrap()
}

pub(crate) async fn post(url: &str, body: Value) -> Value {
    let mut reply =
        super::Client::new(url.into(), "").send(http::Method::POST, body.to_string()).await;
    reply.next().await.unwrap()
}

/// An HTTP server, which ends when this is dropped.
pub(crate) struct Peer {
    pub(crate) url: String,
    _child: Child,
}

impl Peer {
    pub(crate) async fn start(line: &str) -> Self {
        Self::ready(spawn(line, true)).await
    }

    /// One that has children of its own to stop, and so is left to see its input close.
    pub(crate) async fn start_tidy(line: &str) -> Self {
        Self::ready(spawn(line, false)).await
    }

    async fn ready(mut child: Child) -> Self {
        let mut stderr = BufReader::new(child.stderr.take().unwrap()).lines();
        tokio::spawn(async move {
            while let Ok(Some(line)) = stderr.next_line().await {
                eprintln!("peer: {line}");
            }
        });
        let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
        let ready = timeout(PATIENCE, lines.next_line()).await.unwrap().unwrap();
        let ready: Value = serde_json::from_str(&ready.expect("the peer did not start")).unwrap();
        Self { url: ready["url"].as_str().unwrap().to_owned(), _child: child }
    }

    pub(crate) fn toml(&self, name: &str) -> String {
        format!("[upstreams.{name}]\nurl = \"{}\"\ncredential.from = \"none\"\n", self.url)
    }
}

/// npm's `oidc-provider`.
pub(crate) struct Provider(pub(crate) Peer);

impl Provider {
    pub(crate) async fn start() -> Self {
        Self(Peer::start("node tests/peers/provider.mjs").await)
    }

    pub(crate) fn toml(&self, name: &str) -> String {
        format!("[issuers.{name}]\nurl = \"{}\"\naudience = \"{AUDIENCE}\"\n", self.0.url)
    }

    /// Signs the person in. `options` start with a space.
    pub(crate) async fn token(&self, person: &str, options: &str) -> String {
        let line = format!(
            "node tests/peers/token.mjs --issuer {} --person {person} --audience {AUDIENCE}{options}",
            self.0.url
        );
        run(&line, "").await
    }

    pub(crate) async fn revoke(&self, token: &str) {
        run(&format!("node tests/peers/token.mjs --issuer {} --revoke", self.0.url), token).await;
    }
}
