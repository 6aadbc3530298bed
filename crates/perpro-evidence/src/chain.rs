//! Appends hash-linked lines to one stream's files.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use perpro_core::Digest;

use crate::files::segment_path;
use crate::record::Body;

pub(crate) const LARGEST_PIECE: u64 = 1 << 20;

/// How far a stream has been written.
#[derive(Clone)]
pub(crate) struct Head {
    pub(crate) file: Arc<File>,
    pub(crate) segment: u64,
    pub(crate) seq: u64,
    pub(crate) hash: Digest,
    pub(crate) length: u64,
}

impl Head {
    /// The next piece of its file from `start` on. It is empty at the head.
    pub(crate) fn piece(&self, start: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.length.saturating_sub(start).min(LARGEST_PIECE) as usize];
        self.file.read_exact_at(&mut bytes, start).map(|()| bytes)
    }
}

pub(crate) struct Chain {
    stream: String,
    dir: PathBuf,
    head: Head,
    /// A failed write may have left part of a line past `length`.
    ragged: bool,
    buffer: Vec<u8>,
}

fn open(dir: &Path, segment: u64) -> io::Result<Arc<File>> {
    let path = segment_path(dir, segment);
    let file = File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .mode(0o600)
        .open(path)?;
    File::open(dir)?.sync_all()?;
    Ok(Arc::new(file))
}

impl Chain {
    /// Continues after record `seq`, cutting `torn` bytes off the end of the segment first.
    pub(crate) fn resume(
        dir: PathBuf,
        stream: String,
        segment: u64,
        seq: u64,
        hash: Digest,
        torn: u64,
    ) -> io::Result<Self> {
        let file = open(&dir, segment)?;
        let length = file.metadata()?.len().saturating_sub(torn);
        Ok(Self {
            stream,
            dir,
            head: Head { file, segment, seq, hash, length },
            ragged: torn > 0,
            buffer: Vec::new(),
        })
    }

    pub(crate) fn head(&self) -> &Head {
        &self.head
    }

    /// Starts a new file, and returns the head of the finished one.
    pub(crate) fn rotate(&mut self) -> io::Result<Head> {
        self.trim()?;
        let segment = self.head.seq + 1;
        let next = Head { file: open(&self.dir, segment)?, segment, length: 0, ..self.head };
        Ok(std::mem::replace(&mut self.head, next))
    }

    /// Writes all of the records or none.
    pub(crate) fn append<'a>(&mut self, bodies: impl Iterator<Item = &'a Body>) -> io::Result<()> {
        self.trim()?;
        let (mut seq, mut hash) = (self.head.seq, self.head.hash);
        let (out, time) = (&mut self.buffer, format!("{:.6}", Timestamp::now()));
        out.clear();
        for body in bodies {
            let start = out.len();
            seq += 1;
            let mut digits = itoa::Buffer::new();
            let opening = [
                r#"{"v":1,"stream":""#,
                &self.stream,
                r#"","seq":"#,
                digits.format(seq),
                r#","time":""#,
                &time,
                "\",",
            ];
            opening.iter().try_for_each(|part| out.write_all(part.as_bytes()))?;
            out.extend_from_slice(body.members());
            [r#","prev":""#, hash.hex().as_str(), "\"}"]
                .iter()
                .try_for_each(|part| out.write_all(part.as_bytes()))?;
            hash = Digest::of(out.get(start..).unwrap_or_default());
            out.push(b'\n');
        }
        if let Err(error) = self.head.file.write_all_at(out, self.head.length) {
            self.ragged = true;
            return self.trim().and(Err(error));
        }
        self.head.length += out.len() as u64;
        (self.head.seq, self.head.hash) = (seq, hash);
        Ok(())
    }

    fn trim(&mut self) -> io::Result<()> {
        if self.ragged {
            self.head.file.set_len(self.head.length)?;
            self.ragged = false;
        }
        Ok(())
    }
}
