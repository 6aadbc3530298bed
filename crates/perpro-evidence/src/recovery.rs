//! Closes the streams whose writer died.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::path::Path;

use perpro_store::Store;

use crate::chain::Chain;
use crate::checkpoints::Notary;
use crate::verify::{End, Start, walk};
use crate::{EvidenceError, Kind, Record, files};

pub(crate) async fn recover(
    root: &Path,
    store: &Store,
    notary: &Notary,
    to_stdout: bool,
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
        let newest = tail.last().and_then(|path| files::segment_of(path));
        let walk = |files: &[_]| {
            walk(
                &dir,
                files.to_vec(),
                Start::Middle(last.segment),
                std::slice::from_ref(last),
                notary,
                |_| {},
            )
        };
        let End { seq, hash, torn } = match walk(&tail)? {
            Ok(end) => end,
            Err(finding) => {
                // Signing it now would vouch for whatever was done to it.
                tracing::error!("an evidence stream is damaged and stays as it is: {finding}");
                continue;
            }
        };
        // The writer may have gone on to further files, and each needs its checkpoint.
        for finished in (1..tail.len()).filter_map(|count| tail.get(..count)) {
            if let (Ok(end), Some(segment)) =
                (walk(finished)?, finished.last().and_then(|path| files::segment_of(path)))
            {
                let chain =
                    Chain::resume(dir.clone(), stream.clone(), segment, end.seq, end.hash, 0)?;
                chain.head().file.sync_data()?;
                notary.sign(&stream, chain.head(), false).await?;
            }
        }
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
        for path in tail.iter().filter(|_| to_stdout) {
            let mut file = File::open(path)?;
            file.seek(SeekFrom::Start(if files::segment_of(path) == Some(last.segment) {
                last.length
            } else {
                0
            }))?;
            std::io::copy(&mut file, &mut std::io::stdout())?;
        }
        tracing::warn!(stream, "recovered an evidence stream: {detail}");
    }
    Ok(())
}
