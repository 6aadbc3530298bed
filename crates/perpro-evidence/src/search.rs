//! Reads all streams as one, in order of time.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::civil::Date;
use jiff::{Timestamp, tz::TimeZone};
use parking_lot::Mutex;
use perpro_store::Store;
use serde::Serialize;

use crate::filter::Fields;
use crate::index::{Index, day_of, sum};
use crate::{EvidenceError, Filter, files};

/// The evidence in one state folder, for reading.
#[derive(Clone)]
pub struct Archive {
    state_dir: PathBuf,
    shared: Option<Store>,

    /// Held while an index is brought up to date, so that many readers take the memory of one.
    indexing: Arc<Mutex<()>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    OldestFirst,
    NewestFirst,
}

#[derive(Serialize)]
pub struct Day {
    /// In UTC.
    pub day: Date,
    pub calls: u64,
    pub refusals: u64,
}

/// The lines of one file that may match.
struct Cursor {
    reader: BufReader<File>,
    position: i64,
    /// The next is last.
    offsets: Vec<u32>,
    line: Vec<u8>,
}

impl Cursor {
    /// Moves to the next record that passes, and gives its time.
    fn advance(&mut self, filter: &Filter) -> io::Result<Option<Timestamp>> {
        while let Some(offset) = self.offsets.pop().map(i64::from) {
            self.reader.seek_relative(offset - self.position)?;
            self.line.clear();
            self.position = offset + self.reader.read_until(b'\n', &mut self.line)? as i64;
            if let Some(record) = Fields::read(&self.line).filter(|record| filter.admits(record)) {
                return Ok(Some(record.time));
            }
        }
        Ok(None)
    }
}

impl Archive {
    pub fn new(state_dir: &Path, store: &Store) -> Self {
        Self {
            state_dir: state_dir.to_owned(),
            shared: store.is_shared().then(|| store.clone()),
            indexing: Arc::default(),
        }
    }

    /// Gets what other replicas have shipped since the last time.
    pub async fn fetch(&self) -> Result<(), EvidenceError> {
        let Some(store) = &self.shared else { return Ok(()) };
        let (own, mirror) = (files::root(&self.state_dir), files::mirror(&self.state_dir));
        for checkpoint in store
            .all_checkpoints()
            .await?
            .iter()
            .filter(|checkpoint| !own.join(&checkpoint.stream).exists())
        {
            crate::mirror::fetch(store, &mirror, checkpoint).await?;
        }
        Ok(())
    }

    fn files(&self) -> io::Result<Vec<PathBuf>> {
        let streams = [
            files::streams(&files::root(&self.state_dir))?,
            files::streams(&files::mirror(&self.state_dir))?,
        ]
        .concat();
        Ok(streams.iter().map(|dir| files::segments(dir)).collect::<io::Result<Vec<_>>>()?.concat())
    }

    /// `None` if retention has just deleted it.
    fn open(&self, path: &Path) -> io::Result<Option<(File, Index)>> {
        let name =
            path.strip_prefix(path.ancestors().nth(2).unwrap_or(path)).map_err(io::Error::other)?;
        let (mut log, _turn) = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            log => (log?, self.indexing.lock()),
        };
        let index =
            Index::open(&files::indexes(&self.state_dir).join(name).with_extension("index"), &log)?;
        log.rewind()?;
        Ok(Some((log, index)))
    }

    /// Brings the index up to date, so that no search has to.
    pub fn index(&self, progress: crate::Progress<'_>) -> io::Result<()> {
        let files = self.files()?;
        for (done, path) in (0..).zip(&files) {
            progress(done, files.len() as u64);
            self.open(path)?;
        }
        Ok(())
    }

    /// Calls `found` with each matching line.
    pub fn search(
        &self,
        filter: &Filter,
        order: Order,
        mut found: impl FnMut(&str) -> ControlFlow<()>,
    ) -> io::Result<()> {
        let sign = if order == Order::OldestFirst { 1 } else { -1 };
        let key =
            |time: Timestamp, place: usize| (sign * time.as_microsecond(), sign * place as i64);
        // There may be thousands of files, so each is held open only from its turn on.
        let (paths, mut queue) = (self.files()?, BTreeMap::new());
        for (place, path) in paths.iter().enumerate() {
            let Some((_, index)) = self.open(path)? else { continue };
            if let Some((first, last)) = index.span.filter(|span| filter.overlaps(*span))
                && (filter.clauses.is_empty() || !index.candidates(&filter.clauses)?.is_empty())
            {
                queue.insert(key(first, place).min(key(last, place)), (place, path, None));
            }
        }
        while let Some((_, (place, path, cursor))) = queue.pop_first() {
            let cursor =
                cursor.map_or_else(|| self.cursor(path, filter, order), |open| Ok(Some(open)))?;
            let Some(mut cursor) = cursor else { continue };
            if !cursor.line.is_empty()
                && found(String::from_utf8_lossy(&cursor.line).trim_end()).is_break()
            {
                break;
            }
            if let Some(time) = cursor.advance(filter)? {
                queue.insert(key(time, place), (place, path, Some(cursor)));
            }
        }
        Ok(())
    }

    fn cursor(
        &self,
        path: &Path,
        filter: &Filter,
        order: Order,
    ) -> io::Result<Option<Box<Cursor>>> {
        let Some((log, index)) = self.open(path)? else { return Ok(None) };
        let mut offsets = index.candidates(&filter.clauses)?;
        if order == Order::OldestFirst {
            offsets.reverse();
        }
        Ok(Some(Box::new(Cursor {
            reader: BufReader::with_capacity(2048, log),
            position: 0,
            offsets,
            line: Vec::new(),
        })))
    }

    /// Counts for each of the last `days`, oldest first.
    pub fn days(
        &self,
        days: usize,
        workspace: Option<&str>,
        subject: Option<&str>,
    ) -> io::Result<Vec<Day>> {
        let today = day_of(Timestamp::now());
        let mut totals: BTreeMap<_, _> =
            (0..days as i64).map(|back| (today - back, [0; 2])).collect();
        let wanted = |name: &str, only: Option<&str>| only.is_none_or(|only| only == name);
        for path in self.files()? {
            let Some((_, index)) = self.open(&path)? else { continue };
            if index.span.is_none_or(|(_, last)| day_of(last) <= today - days as i64) {
                continue;
            }
            for (day, workspaces) in index.tallies()? {
                let Some(total) = totals.get_mut(&day) else { continue };
                let subjects = workspaces
                    .iter()
                    .filter(|(name, _)| wanted(name, workspace))
                    .flat_map(|(_, subjects)| subjects);
                subjects
                    .filter(|(name, _)| wanted(name, subject))
                    .for_each(|(_, counts)| sum(total, *counts));
            }
        }
        let day = |(number, [calls, refusals]): (i64, [u64; 2])| {
            Some(Day {
                day: TimeZone::UTC
                    .to_datetime(Timestamp::from_second(number * 86_400).ok()?)
                    .date(),
                calls,
                refusals,
            })
        };
        Ok(totals.into_iter().filter_map(day).collect())
    }
}
