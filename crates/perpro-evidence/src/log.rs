use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use perpro_core::{Digest, Id};
use perpro_store::{Store, private_dir};
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinHandle;

use crate::chain::Chain;
use crate::checkpoints::Notary;
use crate::flood::Flood;
use crate::record::Body;
use crate::{EvidenceError, Record, files, recovery, writer};

/// How far a record must have come before its writer goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// It survives the gateway's crash.
    System,
    /// It survives the machine's.
    Disk,
}

/// Proof that a record is in the log.
#[derive(Debug)]
pub struct Written(());

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the evidence cannot be written")]
pub struct Unrecorded;

/// Told when its record is safe, and dropped if that fails.
pub(crate) type Waiter = oneshot::Sender<()>;

pub(crate) struct Entry {
    pub(crate) body: Body,
    pub(crate) waiter: Option<(Durability, Waiter)>,
}

#[derive(Default)]
pub(crate) struct Queue {
    pub(crate) entries: Vec<Entry>,
    pub(crate) closed: bool,
    pushed: u64,
}

#[derive(Default)]
pub(crate) struct Inbox {
    pub(crate) queue: Mutex<Queue>,
    pub(crate) wake: Notify,
    pub(crate) flood: Flood,
    pub(crate) failing: AtomicBool,
}

#[derive(Clone, Copy)]
pub struct Settings {
    pub rotate_bytes: u64,
    /// With none, nothing is ever deleted.
    pub keep: Option<std::time::Duration>,
    /// Whether the records also go to standard output.
    pub stdout: bool,
}

/// This process's stream of the evidence.
pub struct Log {
    inbox: Arc<Inbox>,
    writer: Mutex<Option<JoinHandle<()>>>,
}

impl Log {
    /// Starts a new stream, after closing those whose writer died.
    pub async fn open(
        state_dir: &Path,
        store: &Store,
        settings: Settings,
    ) -> Result<Self, EvidenceError> {
        let (root, notary) = (files::root(state_dir), Notary::load(&store.reserved()).await?);
        recovery::recover(&root, store, &notary, settings.stdout).await?;

        let stream = Id::generate().to_string();
        let dir = root.join(&stream);
        private_dir(&dir)?;
        File::open(&root)?.sync_all()?;
        // Held from before the stream is registered, so that nobody takes it for abandoned.
        let lock = File::open(&dir)?;
        lock.lock()?;
        let chain = Chain::resume(dir, stream.clone(), 1, 0, Digest::default(), 0)?;
        notary.sign(&stream, chain.head(), false).await?;

        let inbox = Arc::new(Inbox::default());
        let writer = writer::run(inbox.clone(), chain, settings, notary, stream);
        let writer = tokio::spawn(async move {
            writer.await;
            drop(lock);
        });
        Ok(Self { inbox, writer: Mutex::new(Some(writer)) })
    }

    /// The record is queued at once, whether or not the answer is awaited.
    pub fn append(
        &self,
        record: &Record<'_>,
        durability: Durability,
    ) -> impl Future<Output = Result<Written, Unrecorded>> + use<> {
        let (waiter, safe) = oneshot::channel();
        self.push(Entry { body: record.body(), waiter: Some((durability, waiter)) });
        async { safe.await.map(Written).map_err(|_| Unrecorded) }
    }

    /// For what has happened already. If the disk is full, the record waits in memory.
    pub fn note(&self, record: &Record<'_>) {
        self.push(Entry { body: record.body(), waiter: None });
    }

    /// Records a refusal, and returns the call id that it stands under.
    pub fn refuse(
        &self,
        mut record: Record<'_>,
    ) -> impl Future<Output = Result<Id, Unrecorded>> + use<> {
        let folded = self.inbox.flood.fold(&record);
        let call = folded.unwrap_or_else(|| *record.call.get_or_insert_with(Id::generate));
        let written = folded.is_none().then(|| self.append(&record, Durability::System));
        async move {
            match written {
                Some(written) => written.await.map(|_| call),
                None => Ok(call),
            }
        }
    }

    pub fn is_failing(&self) -> bool {
        self.inbox.failing.load(Ordering::Relaxed)
    }

    /// How many records came since this was last called.
    pub fn written_since_asked(&self) -> u64 {
        std::mem::take(&mut self.inbox.queue.lock().pushed)
    }

    /// Writes what is queued and signs the stream as complete.
    pub async fn close(&self) {
        self.stop();
        let writer = self.writer.lock().take();
        if let Some(writer) = writer {
            let _ = writer.await;
        }
    }

    fn stop(&self) {
        self.inbox.queue.lock().closed = true;
        self.inbox.wake.notify_one();
    }

    fn push(&self, entry: Entry) {
        let mut queue = self.inbox.queue.lock();
        if queue.closed {
            return;
        }
        queue.entries.push(entry);
        queue.pushed += 1;
        let first = queue.entries.len() == 1;
        drop(queue);
        if first {
            self.inbox.wake.notify_one();
        }
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.stop();
    }
}
