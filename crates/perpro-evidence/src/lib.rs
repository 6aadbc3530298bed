//! Writes, searches and verifies the evidence log. docs/evidence.md has the format.

mod chain;
mod checkpoints;
mod digests;
mod files;
mod filter;
mod flood;
mod index;
mod log;
mod member;
mod mirror;
mod record;
mod recovery;
mod retention;
mod search;
mod story;
mod summary;
mod verify;
mod writer;

pub use digests::{Digests, Keyed};
pub use filter::{Facet, Filter, moment};
pub use log::{Durability, Log, Settings, Unrecorded, Written};
pub use record::{Asker, Kind, Outcome, Record, Verdict, Write};
pub use retention::retire;
pub use search::{Archive, Day, Order};
pub use story::Story;
pub use summary::Summary;
pub use verify::{Finding, Report, verify};

#[derive(Debug, thiserror::Error)]
pub enum EvidenceError {
    #[error(transparent)]
    Store(#[from] perpro_store::StoreError),
    #[error("cannot use the evidence folder: {0}")]
    File(#[from] std::io::Error),
}

/// Is told how much of some long work is done, and how much there is.
pub type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);
