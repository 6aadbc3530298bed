//! Deletes old files from the start of streams, and signs for where each now begins.

use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use perpro_store::Store;

use crate::checkpoints::{Claim, Notary};
use crate::{EvidenceError, Kind, Log, Record, files};

/// With no `keep` it only removes this machine's copies of what another replica has retired.
pub async fn retire(
    state_dir: &Path,
    store: &Store,
    log: &Log,
    keep: Option<Duration>,
) -> Result<(), EvidenceError> {
    let notary = Notary::load(store).await?;
    let finished = match keep.and_then(|keep| Timestamp::now().checked_sub(keep).ok()) {
        Some(before) => store.finished_before(before).await?,
        None => Vec::new(),
    };
    // A forged checkpoint must not be turned into a genuine statement.
    for last in finished.into_iter().filter(|last| notary.signed(Claim::Written, last)) {
        let detail = format!("stream {} is deleted up to record {}", last.stream, last.seq);
        if store.retire(&notary.attest(Claim::Retired, last)).await? {
            log.note(&Record { kind: Kind::Retention, detail: Some(&detail), ..Record::default() });
        }
    }
    for last in store.retired().await?.iter().filter(|last| notary.signed(Claim::Retired, last)) {
        for root in [files::root(state_dir), files::mirror(state_dir), files::indexes(state_dir)] {
            let Some(dir) = files::stream_dir(&root, &last.stream) else { continue };
            for path in files::sorted_entries(&dir, |path| {
                files::segment_of(path).is_some_and(|segment| segment <= last.segment)
            })? {
                std::fs::remove_file(path)?;
            }
            if last.closed {
                let _ = std::fs::remove_dir(dir);
            }
        }
    }
    Ok(())
}
