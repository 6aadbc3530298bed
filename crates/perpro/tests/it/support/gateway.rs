//! The binary under test, in a folder of its own.

use std::io::{Seek, Write};
use std::ops::Deref;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};
use tokio::process::{Child, Command};

use super::{Client, Database, EXCHANGE, PATIENCE, Value, allow_all, has, until};

#[derive(Clone)]
pub(crate) struct Setup {
    folder: Arc<TempDir>,
    env: Vec<(String, String)>,
}

#[derive(Debug)]
pub(crate) struct Output {
    pub(crate) code: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Setup {
    /// With no configuration file.
    pub(crate) fn bare() -> Self {
        let setup = Self { folder: Arc::new(tempfile::tempdir().unwrap()), env: Vec::new() };
        let setup = setup
            .env("PERPRO_LISTEN", "127.0.0.1:0")
            .env("PERPRO_STATE_DIR", "state")
            .env("PERPRO_THREADS", "2");
        // scripts/test runs the tests of stored state a second time, on this server.
        std::env::var("TEST_STORE")
            .into_iter()
            .fold(setup, |setup, folder| setup.sharing(&Database::new_store(folder.as_ref())))
    }

    pub(crate) fn sharing(self, store: &str) -> Self {
        self.env("PERPRO_STORE", store).env("PERPRO_MASTER_KEY", &"k".repeat(32))
    }

    pub(crate) fn new(toml: &str) -> Self {
        Self::bare().file("perpro.toml", toml)
    }

    pub(crate) fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    pub(crate) fn file(self, name: &str, content: &str) -> Self {
        self.write(name, content);
        self
    }

    pub(crate) fn write(&self, name: &str, content: &str) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path("new"), content).unwrap();
        std::fs::rename(self.path("new"), self.path(name)).unwrap();
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Every file below this folder, in order.
    pub(crate) fn files(&self, name: &str) -> Vec<PathBuf> {
        let (mut waiting, mut files) = (vec![self.path(name)], Vec::new());
        while let Some(path) = waiting.pop() {
            match std::fs::read_dir(&path) {
                Ok(entries) => waiting.extend(entries.map(|entry| entry.unwrap().path())),
                Err(_) => files.push(path),
            }
        }
        files.sort();
        files
    }

    /// All that is stored, as text.
    pub(crate) fn stored(&self) -> String {
        let read =
            |path| String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned();
        self.files("state").into_iter().map(read).collect()
    }

    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        self.program(env!("CARGO_BIN_EXE_perpro"), arguments)
    }

    /// Another program, in the same surroundings.
    pub(crate) fn program(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command
            .args(arguments)
            .current_dir(self.folder.path())
            .kill_on_drop(true)
            .stdin(Stdio::null());
        command
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", self.folder.path());
        command.envs(self.env.clone());
        command
    }

    pub(crate) async fn run(&self, arguments: &[&str]) -> Output {
        self.pipe("", arguments).await
    }

    pub(crate) async fn pipe(&self, input: &str, arguments: &[&str]) -> Output {
        let mut stdin = tempfile::tempfile().unwrap();
        stdin.write_all(input.as_bytes()).and_then(|()| stdin.rewind()).unwrap();
        let output = tokio::time::timeout(PATIENCE, self.command(arguments).stdin(stdin).output())
            .await
            .unwrap()
            .unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Output {
            code: output.status.code().unwrap(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    /// The exit code, and what was printed with `--json`.
    pub(crate) async fn try_json(&self, arguments: &[&str]) -> (i32, Vec<Value>) {
        let output = self.run(&[arguments, &["--json"]].concat()).await;
        eprint!("{}", output.stderr);
        (
            output.code,
            output.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect(),
        )
    }

    pub(crate) async fn json(&self, arguments: &[&str]) -> Vec<Value> {
        let (code, lines) = self.try_json(arguments).await;
        assert_eq!(code, 0, "perpro {arguments:?}: {lines:?}");
        lines
    }

    pub(crate) async fn mint(&self, subject: &str, options: &[&str]) -> String {
        let created =
            self.json(&[&["token", "create", "--subject", subject], options].concat()).await;
        created[0]["token"].as_str().unwrap().to_owned()
    }

    /// The records that have these members.
    pub(crate) async fn records(&self, like: &Value) -> Vec<Value> {
        self.json(&["evidence", "list"])
            .await
            .into_iter()
            .filter(|record| has(record, like))
            .collect()
    }

    /// The newest such record. An outcome is written after its answer, so this waits for one.
    pub(crate) async fn record(&self, like: Value) -> Value {
        let mut found = None;
        until(&format!("a record has {like}"), async || {
            found = self.records(&like).await.pop();
            found.is_some()
        })
        .await;
        found.unwrap()
    }

    /// The record of a refusal that a caller was given.
    pub(crate) async fn record_of(&self, answer: &Value) -> Value {
        let call = answer["result"]["_meta"]["perpro/refusal"]["call"]
            .as_str()
            .unwrap_or_else(|| panic!("no refusal: {answer}"));
        self.record(serde_json::json!({ "call": call })).await
    }

    pub(crate) async fn start(&self) -> Gateway {
        self.start_with(&["serve"]).await
    }

    pub(crate) async fn start_with(&self, arguments: &[&str]) -> Gateway {
        let mut child =
            self.command(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let log = Arc::default();
        tokio::spawn(gather(child.stdout.take().unwrap(), Arc::clone(&log)));
        tokio::spawn(gather(child.stderr.take().unwrap(), Arc::clone(&log)));
        until("the gateway listens", async || {
            assert!(child.try_wait().unwrap().is_none(), "the gateway stopped");
            log.lock().contains("listening on ")
        })
        .await;
        let text = log.lock().clone();
        let address = text.split_once("listening on ").unwrap().1.split_once(',').unwrap().0;
        Gateway { setup: self.clone(), origin: format!("http://{address}"), child, log }
    }
}

async fn gather(pipe: impl AsyncRead + Unpin, log: Arc<Mutex<String>>) {
    let mut lines = BufReader::new(pipe).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        eprintln!("{line}");
        log.lock().push_str(&(line + "\n"));
    }
}

/// Dropping it kills the process.
pub(crate) struct Gateway {
    setup: Setup,
    pub(crate) origin: String,
    child: Child,
    log: Arc<Mutex<String>>,
}

impl Gateway {
    pub(crate) async fn start(toml: &str) -> Self {
        Setup::new(toml).start().await
    }

    /// Lets minted tokens use everything, and gives a client with alice's.
    pub(crate) async fn for_alice(toml: &str) -> (Self, Client) {
        let gateway = Self::start(&format!("{toml}\n{}", allow_all(&["local"]))).await;
        let alice = gateway.person("alice").await;
        (gateway, alice)
    }

    pub(crate) fn url(&self) -> String {
        format!("{}/mcp", self.origin)
    }

    pub(crate) fn client(&self, token: &str) -> Client {
        Client::new(self.url(), token)
    }

    pub(crate) async fn person(&self, subject: &str) -> Client {
        self.client(&self.mint(subject, &[]).await)
    }

    /// A request to another endpoint than MCP's: its status, and its JSON if it has any.
    pub(crate) async fn api(
        &self,
        token: &str,
        verb: http::Method,
        path: &str,
        body: impl ToString,
    ) -> (u16, Value) {
        let mut reply = self
            .client(token)
            .at(format!("{}{path}", self.origin))
            .send(verb, body.to_string())
            .await;
        (reply.status, serde_json::from_str(&reply.text().await.unwrap()).unwrap_or_default())
    }

    pub(crate) async fn token_request(&self, pairs: &[(&str, &str)]) -> (u16, Value) {
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        self.api("", http::Method::POST, "/oauth/token", form).await
    }

    pub(crate) async fn try_trade(&self, token: &str, terms: &[(&str, &str)]) -> (u16, Value) {
        self.token_request(&[&[("grant_type", EXCHANGE), ("subject_token", token)], terms].concat())
            .await
    }

    pub(crate) async fn trade(&self, token: &str, terms: &[(&str, &str)]) -> String {
        let (status, answer) = self.try_trade(token, terms).await;
        assert_eq!(status, 200, "{answer}");
        answer["access_token"].as_str().unwrap().to_owned()
    }

    /// All that it has printed so far.
    pub(crate) fn log(&self) -> String {
        self.log.lock().clone()
    }

    pub(crate) async fn logs(&self, part: &str) {
        until(&format!("the log has {part:?}"), async || self.log().contains(part)).await;
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().unwrap().cast_signed()).unwrap()
    }

    pub(crate) async fn stop(&mut self) {
        kill_process(self.pid(), Signal::TERM).unwrap();
        assert!(
            tokio::time::timeout(PATIENCE, self.child.wait()).await.unwrap().unwrap().success()
        );
    }

    pub(crate) fn setup_on_its_port(&self) -> Setup {
        self.setup.clone().env("PERPRO_LISTEN", self.origin.trim_start_matches("http://"))
    }

    /// On the same port.
    pub(crate) async fn restart(&mut self) {
        self.stop().await;
        *self = self.setup_on_its_port().start().await;
    }

    pub(crate) async fn console_link(&self, subject: &str, options: &[&str]) -> String {
        self.setup_on_its_port()
            .json(&[&["console-link", "--subject", subject], options].concat())
            .await[0]["url"]
            .as_str()
            .unwrap()
            .into()
    }

    /// Writes a new configuration, and waits until it has been applied or refused.
    pub(crate) async fn reload(&self, toml: &str) {
        let count = || {
            self.log().matches("the configuration\"").count()
                + self.log().matches("configuration stays").count()
        };
        let before = count();
        self.write("perpro.toml", toml);
        until("it has reloaded", async || count() > before).await;
    }

    /// From the admin listener.
    pub(crate) async fn admin(&self, path: &str) -> (u16, String) {
        let url =
            self.log().split_once("metrics at ").unwrap().1.split_once("/\"").unwrap().0.to_owned();
        let mut reply = Client::new(url + path, "").send(http::Method::GET, String::new()).await;
        (reply.status, reply.text().await.unwrap())
    }

    pub(crate) async fn kill(&mut self) {
        self.child.kill().await.unwrap();
    }
}

impl Deref for Gateway {
    type Target = Setup;

    fn deref(&self) -> &Setup {
        &self.setup
    }
}
