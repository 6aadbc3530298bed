//! An index for each file of the log, which anybody who reads the log keeps up to date.
//!
//! It holds a head as JSON, then tallies as JSON, each on a line, and then sorted postings: the hash
//! of a term and the offset of a line in eight bytes. It only ever suggests lines to read.

use std::collections::BTreeMap;
use std::fs::File;
use std::hash::BuildHasher;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use foldhash::quality::FixedState;
use jiff::Timestamp;
use perpro_core::Digest;
use serde::{Deserialize, Serialize};

use crate::Facet;
use crate::filter::{Fields, Text};

const VERSION: &str = "perpro index 1";
/// Lines that the index lacks are read by each search until they make this share of the file.
const LAG: u64 = 64;
const SMALLEST: u64 = 16 << 10;

/// Calls and refusals, by the day's number, the workspace and the subject.
pub(crate) type Tallies = BTreeMap<i64, BTreeMap<String, BTreeMap<String, [u64; 2]>>>;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Head {
    /// How many bytes of the log it covers.
    covered: u64,
    /// Tells an index of another log, version or hash function.
    seal: String,
    span: Option<(Timestamp, Timestamp)>,
    tally_bytes: u64,
    postings: u64,
}

/// An index file, and where its tallies start.
struct Stored {
    file: File,
    start: u64,
    head: Head,
}

pub(crate) struct Index {
    stored: Option<Stored>,
    /// Of the lines after those that `stored` covers.
    postings: Vec<u64>,
    tallies: Tallies,
    pub(crate) span: Option<(Timestamp, Timestamp)>,
}

fn hash(facet: Facet, text: &str) -> u64 {
    FixedState::default().hash_one((facet as u8, text)) >> 32
}

pub(crate) fn day_of(time: Timestamp) -> i64 {
    time.as_second().div_euclid(86_400)
}

/// The last line holds the hash of those before it, so the end stands for the whole.
fn seal(log: &File, covered: u64) -> io::Result<String> {
    let mut end = vec![0; covered.min(128) as usize];
    log.read_exact_at(&mut end, covered - covered.min(128))?;
    let probes = ["", VERSION, &VERSION.repeat(8)].map(|text| hash(Facet::Any, text));
    Ok(Digest::of_parts([end, format!("{probes:?}").into_bytes()]).to_string())
}

impl Stored {
    fn open(path: &Path, log: &File) -> Option<Self> {
        let (file, mut line) = (File::open(path).ok()?, Vec::new());
        BufReader::with_capacity(512, &file).read_until(b'\n', &mut line).ok()?;
        let (head, start): (Head, _) = (serde_json::from_slice(&line).ok()?, line.len() as u64);
        let length =
            start.checked_add(head.tally_bytes)?.checked_add(head.postings.checked_mul(8)?)?;
        (file.metadata().ok()?.len() == length && seal(log, head.covered).ok()? == head.seal)
            .then_some(Self { file, start, head })
    }

    fn read(&self, places: Range<u64>) -> io::Result<Vec<u64>> {
        let mut bytes = vec![0; places.end.saturating_sub(places.start) as usize * 8];
        self.file
            .read_exact_at(&mut bytes, self.start + self.head.tally_bytes + places.start * 8)?;
        Ok(bytes.as_chunks().0.iter().map(|posting| u64::from_le_bytes(*posting)).collect())
    }

    /// The place of the first posting whose hash is at least this.
    fn bound(&self, hash: u64) -> io::Result<u64> {
        let (mut low, mut high) = (0, self.head.postings);
        while low < high {
            let middle = low.midpoint(high);
            match self.read(middle..middle + 1)?.iter().all(|posting| posting >> 32 < hash) {
                true => low = middle + 1,
                false => high = middle,
            }
        }
        Ok(low)
    }
}

impl Index {
    /// Where `path` cannot be written, the index lives only as long as this value.
    pub(crate) fn open(path: &Path, log: &File) -> io::Result<Self> {
        let stored = Stored::open(path, log);
        let Head { covered, span, .. } =
            stored.as_ref().map(|stored| stored.head.clone()).unwrap_or_default();
        let mut index = Self { stored, postings: Vec::new(), tallies: Tallies::new(), span };
        let (mut reader, mut line, mut end) =
            (BufReader::with_capacity(64 << 10, log), Vec::new(), covered);
        reader.seek(SeekFrom::Start(covered))?;
        while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            let offset =
                u32::try_from(end).map_err(|_| io::Error::other("a file is larger than 4 GiB"))?;
            Fields::read(&line).iter().for_each(|record| index.add(record, offset));
            end += line.len() as u64;
            line.clear();
        }
        index.postings.sort_unstable();
        if end - covered > SMALLEST.max(covered / LAG)
            && let Err(error) = index.store(path, log, end)
        {
            tracing::debug!("cannot store an index of the evidence: {error}");
        }
        Ok(index)
    }

    fn add(&mut self, record: &Fields<'_>, offset: u32) {
        record.terms(|facet, text| self.postings.push(hash(facet, text) << 32 | u64::from(offset)));
        let (first, last) = self.span.unwrap_or((record.time, record.time));
        self.span = Some((first.min(record.time), last.max(record.time)));
        let counts = match record.kind.as_ref().map(|kind| &*kind.0) {
            Some("decision") if record.round.is_none() => [1, 0],
            Some("refusal") => [0, record.count.unwrap_or(1)],
            _ => return,
        };
        let name = |text: &Option<Text<'_>>| {
            text.as_ref().map(|text| text.0.to_string()).unwrap_or_default()
        };
        let day = self.tallies.entry(day_of(record.time)).or_default();
        sum(
            day.entry(name(&record.workspace))
                .or_default()
                .entry(name(&record.subject))
                .or_default(),
            counts,
        );
    }

    fn store(&mut self, path: &Path, log: &File, covered: u64) -> io::Result<()> {
        let folder = path.parent().unwrap_or(path);
        perpro_store::private_dir(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        let mut tallies = serde_json::to_vec(&self.tallies()?)?;
        tallies.push(b'\n');
        let earlier = self
            .stored
            .as_ref()
            .map_or(Ok(Vec::new()), |stored| stored.read(0..stored.head.postings))?;
        let head = Head {
            covered,
            seal: seal(log, covered)?,
            span: self.span,
            tally_bytes: tallies.len() as u64,
            postings: (earlier.len() + self.postings.len()) as u64,
        };
        let line = serde_json::to_string(&head)? + "\n";
        let mut out = BufWriter::with_capacity(64 << 10, &mut file);
        out.write_all(line.as_bytes())?;
        out.write_all(&tallies)?;
        itertools::merge(&earlier, &self.postings)
            .try_for_each(|posting| out.write_all(&posting.to_le_bytes()))?;
        // After a crash, an index of the right length with holes in it would hide records.
        out.into_inner()?.as_file().sync_data()?;
        self.stored = Some(Stored { file: file.persist(path)?, start: line.len() as u64, head });
        (self.postings, self.tallies) = Default::default();
        Ok(())
    }

    pub(crate) fn tallies(&self) -> io::Result<Tallies> {
        let mut all = Tallies::new();
        if let Some(Stored { file, start, head }) = &self.stored {
            let mut text = vec![0; head.tally_bytes as usize];
            file.read_exact_at(&mut text, *start)?;
            all = serde_json::from_slice(&text)?;
        }
        for (day, workspaces) in &self.tallies {
            for (workspace, subjects) in workspaces {
                let known = all.entry(*day).or_default().entry(workspace.clone()).or_default();
                subjects.iter().for_each(|(subject, counts)| {
                    sum(known.entry(subject.clone()).or_default(), *counts)
                });
            }
        }
        Ok(all)
    }

    /// Where a term's postings are, in the file and in memory.
    fn places(&self, (facet, text): &(Facet, String)) -> io::Result<(Range<u64>, &[u64])> {
        let hash = hash(*facet, text);
        let stored = self.stored.as_ref().map_or(Ok::<_, io::Error>(0..0), |stored| {
            Ok(stored.bound(hash)?..stored.bound(hash + 1)?)
        })?;
        let [start, end] = [hash, hash + 1]
            .map(|hash| self.postings.partition_point(|posting| posting >> 32 < hash));
        Ok((stored, self.postings.get(start..end).unwrap_or_default()))
    }

    /// The offsets of the lines that may meet all clauses, in order. It goes by the rarest.
    pub(crate) fn candidates(&self, clauses: &[Vec<(Facet, String)>]) -> io::Result<Vec<u32>> {
        let (all, mut found) = ([vec![(Facet::Any, String::new())]], Vec::new());
        for clause in if clauses.is_empty() { &all } else { clauses } {
            found
                .push(clause.iter().map(|term| self.places(term)).collect::<io::Result<Vec<_>>>()?);
        }
        let size = |(stored, recent): &(Range<u64>, &[u64])| {
            stored.end.saturating_sub(stored.start) + recent.len() as u64
        };
        let mut offsets = Vec::new();
        for (places, recent) in found
            .into_iter()
            .min_by_key(|clause| clause.iter().map(size).sum::<u64>())
            .unwrap_or_default()
        {
            let stored =
                self.stored.as_ref().map_or(Ok(Vec::new()), |stored| stored.read(places))?;
            offsets.extend(stored.iter().chain(recent).map(|posting| *posting as u32));
        }
        offsets.sort_unstable();
        offsets.dedup();
        Ok(offsets)
    }
}

pub(crate) fn sum(total: &mut [u64; 2], more: [u64; 2]) {
    total.iter_mut().zip(more).for_each(|(total, more)| *total = total.saturating_add(more));
}
