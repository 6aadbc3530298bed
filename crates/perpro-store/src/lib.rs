//! The durable state of perpro, in SQLite. Nothing here is on the path of a warm call.

mod approvals;
mod checkpoints;
mod definitions;
mod keys;
mod open;
mod records;
mod revocations;
mod spending;
mod tokens;

use jiff::Timestamp;
use sqlx::{Sqlite, SqlitePool, Transaction};

pub use approvals::{Approval, ApprovalState, Asking, Ballot, HELD, Request, Requirement, Vote};
pub use checkpoints::Checkpoint;
pub use definitions::{Change, Definition, DefinitionState};
pub use keys::Purpose;
pub use open::private_dir;
pub use records::{CONNECTION, GRANT, HOLDINGS, Sealed};
pub use revocations::{Cutoff, Selection};
pub use spending::{Answer, Operation, Posting};
pub use tokens::{Added, MOST_DESCENDANTS, PAGE, Token};

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the database failed: {0}")]
    Database(String),
    #[error("cannot use {path}: {cause}")]
    File { path: std::path::PathBuf, cause: std::io::Error },
    #[error("the database has format {0}, from a newer perpro; run that version")]
    Newer(i64),
    #[error(
        "what is stored for people was encrypted with another master key\n  help: list that one in master_key too, after the new one"
    )]
    OtherKey,
    #[error("the database holds an invalid {0}")]
    Damaged(&'static str),
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(error.to_string())
    }
}

type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(Clone)]
pub struct Store(SqlitePool);

impl Store {
    /// Rises with each change that a running gateway must notice.
    pub async fn changes(&self) -> Result<i64> {
        Ok(sqlx::query_scalar("SELECT value FROM counters WHERE name = 'changes'")
            .fetch_one(&self.0)
            .await?)
    }

    pub async fn close(&self) {
        self.0.close().await;
    }

    /// Takes the write lock at once: a reader that later tries to write would fail, not wait.
    async fn write(&self) -> Result<Transaction<'static, Sqlite>> {
        Ok(self.0.begin_with("BEGIN IMMEDIATE").await?)
    }
}

async fn next_change(transaction: &mut Transaction<'_, Sqlite>) -> Result<i64> {
    let raise = "UPDATE counters SET value = value + 1 WHERE name = 'changes' RETURNING value";
    Ok(sqlx::query_scalar(raise).fetch_one(&mut **transaction).await?)
}

fn now() -> i64 {
    Timestamp::now().as_microsecond()
}

fn time(micros: i64) -> Result<Timestamp> {
    Timestamp::from_microsecond(micros).map_err(|_| StoreError::Damaged("time"))
}
