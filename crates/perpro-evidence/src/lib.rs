//! Writes, searches and verifies the evidence log. docs/evidence.md has the format.

mod chain;
mod checkpoints;
mod digests;
mod files;
mod flood;
mod log;
mod record;
mod recovery;
mod search;
mod verify;
mod writer;

pub use digests::{Digests, Keyed};
pub use log::{Durability, Log, Unrecorded, Written};
pub use record::{Asker, Effect, Kind, Outcome, Record, Verdict};
pub use search::{Filter, search};
pub use verify::{Finding, Report, verify};

#[derive(Debug, thiserror::Error)]
pub enum EvidenceError {
    #[error(transparent)]
    Store(#[from] perpro_store::StoreError),
    #[error("cannot use the evidence folder: {0}")]
    File(#[from] std::io::Error),
}
