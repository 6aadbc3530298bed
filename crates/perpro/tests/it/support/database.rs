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

    /// As the superuser.
    pub(crate) async fn sql(&self, sql: &str) -> String {
        peers::run(&format!("{PROGRAM} {} sql", self.folder.display()), sql).await
    }

    pub(crate) async fn restart(&self) {
        peers::run(&format!("{PROGRAM} {} restart", self.folder.display()), "").await;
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
