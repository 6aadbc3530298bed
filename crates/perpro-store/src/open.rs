use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions};

use crate::{Result, Store, StoreError};

/// A released migration is never edited: a change is a new file.
const MIGRATIONS: [&str; 1] = [include_str!("../migrations/0001.sql")];

/// Makes a folder, and any above it, that only their owner can enter.
pub fn private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

impl Store {
    pub fn exists(state_dir: &Path) -> bool {
        state_dir.join("perpro.db").exists()
    }

    pub async fn open(state_dir: &Path) -> Result<Self> {
        let path = state_dir.join("perpro.db");
        let failed = |cause| StoreError::File { path: state_dir.to_owned(), cause };
        private_dir(state_dir).map_err(failed)?;
        // SQLite does not wait for a rival while it switches a new database to WAL.
        let turn = File::open(state_dir).map_err(failed)?;
        let turn = tokio::task::spawn_blocking(|| turn.lock().map(|()| turn)).await;
        let _turn = turn.map_err(io::Error::other).flatten().map_err(failed)?;
        // SQLite gives its side files this file's mode. An existing file is left unopened, since
        // closing it would drop the locks that this process may hold on it.
        match File::options().write(true).create_new(true).mode(0o600).open(&path) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                return Err(failed(error));
            }
            _ => {}
        }
        let options = SqliteConnectOptions::new()
            .filename(&path)
            .journal_mode(SqliteJournalMode::Wal)
            .busy_timeout(Duration::from_secs(10));
        let pool = SqlitePoolOptions::new().max_connections(3).test_before_acquire(false);
        let store = Self(pool.connect_with(options).await?);
        store.migrate().await?;
        Ok(store)
    }

    async fn migrate(&self) -> Result<()> {
        let counters =
            "CREATE TABLE IF NOT EXISTS counters (name TEXT PRIMARY KEY, value BIGINT NOT NULL)";
        sqlx::query(counters).execute(&self.0).await?;
        let format = sqlx::query_scalar("SELECT value FROM counters WHERE name = 'format'");
        let format: i64 = format.fetch_optional(&self.0).await?.unwrap_or(0);
        if format > MIGRATIONS.len() as i64 {
            return Err(StoreError::Newer(format));
        }
        for (number, migration) in (1_i64..).zip(MIGRATIONS).filter(|(number, _)| *number > format)
        {
            let mut transaction = self.write().await?;
            sqlx::raw_sql(migration).execute(&mut *transaction).await?;
            let note = "INSERT INTO counters VALUES ('format', $1) ON CONFLICT (name) DO UPDATE SET value = $1";
            sqlx::query(note).bind(number).execute(&mut *transaction).await?;
            transaction.commit().await?;
        }
        Ok(())
    }
}
