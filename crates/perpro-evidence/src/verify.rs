use std::collections::BTreeSet;
use std::fmt;
use std::io;
use std::path::{Path, PathBuf};

use perpro_core::{Digest, Printable};
use perpro_store::{Checkpoint, Store};
use serde::{Deserialize, Serialize};

use crate::checkpoints::{Claim, Notary};
use crate::files::{self, Lines};
use crate::{EvidenceError, Progress};

/// The first thing wrong with a stream. What follows it proves nothing.
#[derive(Debug, Serialize)]
pub struct Finding {
    pub file: PathBuf,
    pub line: u64,
    pub seq: u64,
    pub problem: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}: {}", Printable(self.file.display()), self.line, self.problem)
    }
}

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub stream: String,
    pub records: u64,
    /// The hash of the last record. Kept elsewhere, it pins everything before it.
    pub head: Option<Digest>,
    /// What is unusual but not tampering.
    pub notes: Vec<String>,
    pub finding: Option<Finding>,
}

/// Checks every stream that is registered or has records.
pub async fn verify(
    state_dir: &Path,
    store: &Store,
    progress: Progress<'_>,
) -> Result<Vec<Report>, EvidenceError> {
    let mut retired = store.retired().await?;
    loop {
        let reports = verify_from(state_dir, store, &retired, progress).await;
        let intact =
            reports.as_ref().is_ok_and(|all| all.iter().all(|report| report.finding.is_none()));
        // Retention may have deleted files meanwhile.
        let (before, ends) = (retired, |all: &[Checkpoint]| {
            all.iter().map(|last| u128::from(last.seq)).sum::<u128>()
        });
        retired = store.retired().await?;
        if intact || ends(&retired) <= ends(&before) {
            return reports;
        }
    }
}

/// The first of the mirror's files, which searches read, that differs from the database's.
fn edited_mirror(mirror: &Path, fresh: &Path) -> io::Result<Option<Finding>> {
    for file in files::segments(fresh)?.iter().filter_map(|path| path.file_name()) {
        let Ok(kept) = std::fs::read(mirror.join(file)) else { continue };
        if std::fs::read(fresh.join(file))?.iter().zip(kept).any(|(a, b)| *a != b) {
            let problem = "this copy differs from the database; delete the mirror".into();
            return Ok(Some(Finding { file: mirror.join(file), line: 0, seq: 0, problem }));
        }
    }
    Ok(None)
}

async fn verify_from(
    state_dir: &Path,
    store: &Store,
    retired: &[Checkpoint],
    progress: Progress<'_>,
) -> Result<Vec<Report>, EvidenceError> {
    let (root, notary) = (files::root(state_dir), Notary::load(store).await?);
    let on_disk = files::streams(&root)?
        .into_iter()
        .filter_map(|dir| Some(dir.file_name()?.to_string_lossy().into_owned()));
    let streams: BTreeSet<String> = on_disk.chain(store.streams().await?).collect();
    let mut reports = Vec::new();
    let all = store.all_checkpoints().await?;
    let total = all
        .chunk_by(|a, b| a.stream == b.stream)
        .filter_map(|files| Some(files.last()?.seq))
        .fold(0, u64::saturating_add);
    let mut done = 0_u64;
    for stream in streams {
        // Read before the files, since a live writer only ever moves them ahead.
        let checkpoints = store.checkpoints(&stream).await?;
        let (dir, retired) =
            (root.join(&stream), retired.iter().find(|last| last.stream == stream));
        let check = |dir: &Path| {
            let mut files = files::segments(dir)?;
            files.retain(|path| {
                retired.is_none_or(|last| *path > files::segment_path(dir, last.segment))
            });
            let start = retired.map_or(Start::First, Start::Retired);
            walk(dir, files, start, &checkpoints, &notary, |seq| {
                progress(done.saturating_add(seq), total)
            })
        };
        let mut walked = None;
        if store.is_shared() {
            // A new copy each time, since it is what the database holds now that is in question.
            let copy = tempfile::tempdir_in(state_dir)?;
            for checkpoint in &checkpoints {
                crate::mirror::fetch(store, copy.path(), checkpoint).await?;
            }
            let in_database = |finding: Finding| Finding {
                file: Path::new("(database)")
                    .join(finding.file.strip_prefix(copy.path()).unwrap_or(&finding.file)),
                ..finding
            };
            let fresh = copy.path().join(&stream);
            let edited = edited_mirror(&files::mirror(state_dir).join(&stream), &fresh)?;
            walked = Some(
                check(&fresh)?.map_err(in_database).and_then(|end| edited.map_or(Ok(end), Err)),
            )
            .filter(|walked| walked.is_err() || !dir.exists());
        }
        let (walked, gone) =
            (walked.map_or_else(|| check(&dir), Ok)?, retired.map_or(0, |last| last.seq));
        let mut report = Report { stream, ..Report::default() };
        match walked {
            Ok(End { seq, hash, torn }) => {
                (report.records, report.head) = (seq - gone, Some(hash));
                if gone > 0 {
                    report
                        .notes
                        .push(format!("its first {gone} records were deleted by retention"));
                }
                let unsigned = seq - checkpoints.last().map_or(gone, |last| last.seq);
                if unsigned > 0 {
                    report.notes.push(format!(
                        "its last {unsigned} records are not under a checkpoint yet"
                    ));
                }
                if torn > 0 {
                    report
                        .notes
                        .push(format!("it ends in a torn line of {torn} bytes, as after a crash"));
                }
            }
            Err(finding) => report.finding = Some(finding),
        }
        done = done.saturating_add(report.records + gone);
        reports.push(report);
    }
    Ok(reports)
}

/// Where an intact stream ends.
pub(crate) struct End {
    pub(crate) seq: u64,
    pub(crate) hash: Digest,
    /// The length of an unfinished last line.
    pub(crate) torn: u64,
}

#[derive(Deserialize)]
struct Link<'a> {
    stream: &'a str,
    seq: u64,
    prev: &'a str,
}

fn link(lines: &Lines) -> Option<Link<'_>> {
    serde_json::from_slice(&lines.text).ok()
}

#[derive(Clone, Copy)]
pub(crate) enum Start<'a> {
    First,
    /// At this record, with nothing known of the one before.
    Middle(u64),
    Retired(&'a Checkpoint),
}

/// Follows the links from `start` on, and holds them to the checkpoints.
pub(crate) fn walk(
    dir: &Path,
    files: Vec<PathBuf>,
    start: Start<'_>,
    checkpoints: &[Checkpoint],
    notary: &Notary,
    reached: impl Fn(u64),
) -> io::Result<Result<End, Finding>> {
    let mut lines = Lines::new(files);
    let (first, before) = match start {
        Start::First | Start::Middle(..=1) => (1, Some(Digest::default())),
        Start::Middle(first) => (first, None),
        Start::Retired(last) => (last.seq.saturating_add(1), Some(last.hash)),
    };
    let mut end = End { seq: first - 1, hash: before.unwrap_or_default(), torn: 0 };
    // The file and line of the last good record.
    let mut good = (files::segment_path(dir, first), 0);
    let at = |(file, line): &(PathBuf, u64), seq, problem| {
        Ok(Err(Finding { file: file.clone(), line: *line, seq, problem }))
    };

    let forged = match start {
        Start::Retired(last) if !notary.signed(Claim::Retired, last) => Some(last),
        _ => checkpoints.iter().find(|checkpoint| !notary.signed(Claim::Written, checkpoint)),
    };
    if let Some(forged) = forged {
        let place = (files::segment_path(dir, forged.segment), 0);
        return at(
            &place,
            forged.seq,
            format!("the checkpoint at record {} has a false signature", forged.seq),
        );
    }
    let mut ahead = checkpoints.iter().filter(|checkpoint| checkpoint.seq >= first).peekable();
    while lines.advance()? {
        let seq = end.seq + 1;
        let here = |lines: &Lines| (lines.file.clone(), lines.number);
        let text = match lines.text.strip_suffix(b"\n") {
            Some(text) => text,
            None if lines.is_last_file() && checkpoints.last().is_none_or(|last| !last.closed) => {
                end.torn = lines.text.len() as u64;
                break;
            }
            None => return at(&here(&lines), seq, format!("record {seq} was cut short, or added")),
        };
        let hash = Digest::of(text);
        let Some(last) = checkpoints.last() else {
            return at(&here(&lines), seq, "this stream is not registered in the database".into());
        };
        let Some(record) = link(&lines).filter(|record| record.stream == last.stream) else {
            return at(
                &here(&lines),
                seq,
                format!("record {seq} was edited: this is no record of this stream"),
            );
        };
        if record.seq != seq {
            let (place, found) = (here(&lines), record.seq);
            return at(&place, seq, misplaced(&mut lines, seq, found)?);
        }
        // A walk from the middle has no earlier record to compare with; its checkpoint covers it.
        if record.prev != end.hash.hex().as_str() && (seq > first || before.is_some()) {
            // Either this record's link or the record before it changed. The next link tells.
            let place = here(&lines);
            let signed = ahead.peek().is_some_and(|next| (next.seq, next.hash) == (seq, hash));
            let intact = signed
                || (lines.advance()?
                    && link(&lines).is_some_and(|next| next.prev == hash.hex().as_str()));
            let (place, seq) = if intact && seq > 1 { (good, seq - 1) } else { (place, seq) };
            return at(&place, seq, format!("record {seq} was edited"));
        }
        if ahead.next_if(|next| next.seq == seq).is_some_and(|signed| signed.hash != hash) {
            return at(
                &here(&lines),
                seq,
                format!("record {seq} was edited, or one before it and the links since"),
            );
        }
        if last.closed && seq > last.seq {
            return at(
                &here(&lines),
                seq,
                format!("record {seq} was added after the stream was closed"),
            );
        }
        (end.seq, end.hash) = (seq, hash);
        if seq % 4096 == 1 {
            reached(seq);
        }
        good.0.clone_from(&lines.file);
        good.1 = lines.number;
    }
    match checkpoints.last().filter(|last| last.seq > end.seq) {
        Some(last) => {
            let problem = format!(
                "the log was cut short: it ends at record {}, but {} were signed",
                end.seq, last.seq
            );
            at(&(good.0, good.1 + 1), end.seq + 1, problem)
        }
        None => Ok(Ok(end)),
    }
}

fn misplaced(lines: &mut Lines, expected: u64, found: u64) -> io::Result<String> {
    if found < expected {
        return Ok(format!("record {found} is repeated where record {expected} belongs"));
    }
    while lines.advance()? {
        if link(lines).is_some_and(|record| record.seq == expected) {
            return Ok(format!(
                "records were reordered: record {found} stands where record {expected} belongs"
            ));
        }
    }
    Ok(match found - expected {
        1 => format!("record {expected} was removed"),
        _ => format!("records {expected} to {} were removed", found - 1),
    })
}
