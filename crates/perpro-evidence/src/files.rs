//! Where the log lies: `evidence/STREAM/FIRST_SEQ.jsonl`.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

pub(crate) fn root(state_dir: &Path) -> PathBuf {
    state_dir.join("evidence")
}

/// The same, for what other replicas wrote.
pub(crate) fn mirror(state_dir: &Path) -> PathBuf {
    state_dir.join("mirror")
}

pub(crate) fn indexes(state_dir: &Path) -> PathBuf {
    state_dir.join("index")
}

/// A name from the database must not lead elsewhere.
pub(crate) fn stream_dir(root: &Path, stream: &str) -> Option<PathBuf> {
    uuid::Uuid::try_parse(stream).ok().map(|_| root.join(stream))
}

pub(crate) fn segment_of(path: &Path) -> Option<u64> {
    path.file_stem()?.to_str()?.parse().ok()
}

pub(crate) fn segment_path(stream_dir: &Path, first_seq: u64) -> PathBuf {
    stream_dir.join(format!("{first_seq:012}.jsonl"))
}

pub(crate) fn sorted_entries(dir: &Path, keep: impl Fn(&Path) -> bool) -> io::Result<Vec<PathBuf>> {
    let entries = match std::fs::read_dir(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| keep(path));
    paths.sort();
    Ok(paths)
}

pub(crate) fn streams(root: &Path) -> io::Result<Vec<PathBuf>> {
    sorted_entries(root, Path::is_dir)
}

pub(crate) fn segments(stream_dir: &Path) -> io::Result<Vec<PathBuf>> {
    sorted_entries(stream_dir, |path| {
        path.extension().is_some_and(|extension| extension == "jsonl")
    })
}

/// The lines of a stream's files, in order.
pub(crate) struct Lines {
    waiting: std::vec::IntoIter<PathBuf>,
    reader: Option<BufReader<File>>,
    pub(crate) file: PathBuf,
    /// From 1 in each file.
    pub(crate) number: u64,
    /// With its line feed, unless it is torn.
    pub(crate) text: Vec<u8>,
}

impl Lines {
    pub(crate) fn new(files: Vec<PathBuf>) -> Self {
        Self {
            waiting: files.into_iter(),
            reader: None,
            file: PathBuf::new(),
            number: 0,
            text: Vec::new(),
        }
    }

    pub(crate) fn advance(&mut self) -> io::Result<bool> {
        self.text.clear();
        loop {
            if let Some(reader) = &mut self.reader
                && reader.read_until(b'\n', &mut self.text)? > 0
            {
                self.number += 1;
                return Ok(true);
            }
            let Some(file) = self.waiting.next() else { return Ok(false) };
            self.reader = Some(BufReader::with_capacity(64 << 10, File::open(&file)?));
            (self.file, self.number) = (file, 0);
        }
    }

    pub(crate) fn is_last_file(&self) -> bool {
        self.waiting.len() == 0
    }
}
