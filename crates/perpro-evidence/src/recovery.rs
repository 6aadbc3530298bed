//! Closes the streams whose writer died.

use std::fs::File;
use std::path::Path;

use perpro_store::Store;

use crate::chain::Chain;
use crate::checkpoints::Notary;
use crate::verify::{End, walk};
use crate::{EvidenceError, Kind, Record, files};

pub(crate) async fn recover(
    root: &Path,
    store: &Store,
    notary: &Notary,
) -> Result<(), EvidenceError> {
    for stream in store.open_streams().await? {
        let dir = root.join(&stream);
        // A writer holds this lock for as long as it lives.
        let Some(_lock) = File::open(&dir).ok().filter(|lock| lock.try_lock().is_ok()) else {
            continue;
        };
        let checkpoints = store.checkpoints(&stream).await?;
        let Some(last) = checkpoints.last().filter(|last| !last.closed) else { continue };

        let mut tail = files::segments(&dir)?;
        tail.retain(|path| *path >= files::segment_path(&dir, last.segment));
        let newest = tail.last().and_then(|path| path.file_stem()?.to_str()?.parse().ok());
        let End { seq, hash, torn } =
            match walk(&dir, tail, last.segment, std::slice::from_ref(last), notary)? {
                Ok(end) => end,
                Err(finding) => {
                    // Signing it now would vouch for whatever was done to it.
                    tracing::error!("an evidence stream is damaged and stays as it is: {finding}");
                    continue;
                }
            };
        let unsigned = seq - last.seq;
        let detail = format!(
            "the writer died; {unsigned} records after its last checkpoint were signed later; \
             a torn line of {torn} bytes was removed"
        );
        let cause = if torn > 0 { "torn_line" } else { "unclosed" };
        let note = Record {
            kind: Kind::Recovery,
            cause: Some(cause),
            detail: Some(&detail),
            ..Record::default()
        };
        let mut chain =
            Chain::resume(dir, stream.clone(), newest.unwrap_or(last.segment), seq, hash, torn)?;
        chain.append([note.body()].iter())?;
        chain.head().file.sync_data()?;
        notary.sign(&stream, chain.head(), true).await?;
        tracing::warn!(stream, "recovered an evidence stream: {detail}");
    }
    Ok(())
}
