//! Copies other replicas' files out of a shared store, to be read like this machine's own.

use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use perpro_store::{Checkpoint, Store, StoreError, private_dir};

use crate::chain::LARGEST_PIECE;
use crate::{EvidenceError, files};

/// Brings the file of this checkpoint up to it, below `root`. It stops at a gap, which `verify` reports.
pub(crate) async fn fetch(
    store: &Store,
    root: &Path,
    checkpoint: &Checkpoint,
) -> Result<(), EvidenceError> {
    let Checkpoint { stream, segment, .. } = checkpoint;
    let dir = files::stream_dir(root, stream).ok_or(StoreError::Damaged("checkpoint"))?;
    let path = files::segment_path(&dir, *segment);
    let mut length = path.metadata().map_or(0, |known| known.len());
    if length >= checkpoint.length {
        return Ok(());
    }
    private_dir(&dir)?;
    let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(path)?;
    // A piece may have been written only in part.
    let mut from = length.saturating_sub(LARGEST_PIECE);
    loop {
        let before = length;
        for (start, bytes) in
            store.evidence(stream, *segment, from..length + 4 * LARGEST_PIECE).await?
        {
            if start.cast_unsigned() <= length {
                file.write_all_at(&bytes, start.cast_unsigned())?;
                length = length.max(start.cast_unsigned() + bytes.len() as u64);
            }
        }
        if length == before {
            return Ok(());
        }
        from = length;
    }
}
