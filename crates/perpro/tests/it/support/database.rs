//! A real PostgreSQL.

use std::path::PathBuf;

use super::Setup;
use super::peers::{self, Peer};

const PROGRAM: &str = "python3 tests/peers/postgres.py";

pub(crate) struct Database {
    folder: PathBuf,
    peer: Peer,
}

impl Database {
    pub(crate) async fn start() -> Self {
        let folder = tempfile::tempdir().unwrap().keep();
        Self { peer: Peer::start_tidy(&format!("{PROGRAM} {}", folder.display())).await, folder }
    }

    pub(crate) fn port(&self) -> &str {
        self.peer.url.rsplit(':').next().unwrap()
    }

    /// The URL of a new, empty database at the server in this folder.
    pub(crate) fn new_store(folder: &std::path::Path) -> String {
        let words = peers::command(&format!("{PROGRAM} {} store", folder.display()));
        let output = std::process::Command::new(&words[0]).args(&words[1..]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    pub(crate) fn store(&self) -> String {
        Self::new_store(&self.folder)
    }

    /// As the superuser.
    pub(crate) async fn sql(&self, sql: &str) -> String {
        peers::run(&format!("{PROGRAM} {} sql", self.folder.display()), sql).await
    }

    /// `stop`, `start` or `restart`.
    pub(crate) async fn control(&self, action: &str) {
        peers::run(&format!("{PROGRAM} {} {action}", self.folder.display()), "").await;
    }

    pub(crate) fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.folder.join(name)).unwrap()
    }

    /// Puts these lines first in `pg_hba.conf`.
    pub(crate) async fn admit(&self, lines: &str) {
        std::fs::write(
            self.folder.join("data/pg_hba.conf"),
            format!("{lines}\n{}", self.read("data/pg_hba.conf")),
        )
        .unwrap();
        self.sql("SELECT pg_reload_conf()").await;
    }

    /// With the certificates beside the configuration.
    pub(crate) fn setup(&self, toml: &str) -> Setup {
        ["ca.pem", "ca.key", "db-ca.pem"]
            .iter()
            .fold(Setup::new(&toml.replace("5432", self.port())), |setup, name| {
                setup.file(name, &self.read(name))
            })
    }
}
