//! The durable state of perpro, in SQLite or PostgreSQL. Each statement is written once, for both.
//! Nothing here is on the path of a warm call.

mod approvals;
mod checkpoints;
mod definitions;
mod evidence;
mod keys;
mod open;
mod operations;
mod records;
mod revocations;
mod spending;
mod tokens;

use jiff::Timestamp;
use sqlx::{Any, AnyPool, Transaction};

pub use approvals::{Approval, ApprovalState, Asking, Ballot, HELD, Request, Requirement, Vote};
pub use checkpoints::Checkpoint;
pub use definitions::{Change, Definition, DefinitionState};
pub use keys::Purpose;
pub use open::{PostgresUrl, private_dir};
pub use operations::Operation;
pub use records::{CONNECTION, GRANT, HOLDINGS, Sealed};
pub use revocations::{Cutoff, Selection};
pub use spending::{Answer, Posting};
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
pub struct Store {
    pool: AnyPool,
    /// On PostgreSQL it has one connection, so that writers who wait for the lock take no others.
    writer: AnyPool,
    reserved: AnyPool,
    shared: bool,
}

impl Store {
    /// Rises with each change that a running gateway must notice.
    pub async fn changes(&self) -> Result<i64> {
        let select = "SELECT c.value, f.value FROM counters c, counters f WHERE c.name = 'changes' AND f.name = 'format'";
        let (changes, format) = sqlx::query_as(select).fetch_one(&self.pool).await?;
        open::understood(format).map(|_| changes)
    }

    /// The same, on connections that no request can take up.
    pub fn reserved(&self) -> Self {
        Self { pool: self.reserved.clone(), ..self.clone() }
    }

    /// Whether other machines use it too.
    pub fn is_shared(&self) -> bool {
        self.shared
    }

    pub async fn close(&self) {
        for pool in [&self.pool, &self.writer, &self.reserved] {
            pool.close().await;
        }
    }

    /// Takes the one write lock, so that transactions run one after another on both databases.
    async fn write(&self) -> Result<Transaction<'static, Any>> {
        let begin = match self.shared {
            true => {
                "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT count(*) FROM pg_advisory_xact_lock(7065727072)"
            }
            false => "BEGIN IMMEDIATE",
        };
        Ok(self.writer.begin_with(begin).await?)
    }
}

async fn next_change(transaction: &mut Transaction<'_, Any>) -> Result<i64> {
    let raise = "UPDATE counters SET value = value + 1 WHERE name = 'changes' RETURNING value";
    Ok(sqlx::query_scalar(raise).fetch_one(&mut **transaction).await?)
}

fn now() -> i64 {
    Timestamp::now().as_microsecond()
}

fn time(micros: i64) -> Result<Timestamp> {
    Timestamp::from_microsecond(micros).map_err(|_| StoreError::Damaged("time"))
}
