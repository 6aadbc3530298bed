//! The three loops behind a [`Log`](crate::Log): one writes, one flushes to disk, one signs.
//!
//! Each takes all that has gathered, so a busy gateway pays for one write and one flush a batch.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, oneshot};
use tokio::time::MissedTickBehavior;

use crate::chain::{Chain, Head};
use crate::checkpoints::Notary;
use crate::log::{Entry, Inbox, Waiter};
use crate::{Durability, Settings};

const CHECKPOINT_EVERY: Duration = Duration::from_secs(1);
/// How many outcomes wait in memory for a full disk.
const BACKLOG: usize = 10_000;

type Flushes = mpsc::UnboundedSender<(Arc<File>, Vec<Waiter>)>;

pub(crate) async fn run(
    inbox: Arc<Inbox>,
    chain: Chain,
    settings: Settings,
    notary: Notary,
    stream: String,
) {
    let (flushes, to_flush) = mpsc::unbounded_channel();
    let (heads, to_sign) = mpsc::unbounded_channel();
    let lost = Arc::new(AtomicBool::new(false));
    let flusher = tokio::spawn(flush(to_flush, lost.clone()));
    let signer = tokio::spawn(sign(to_sign, flushes.clone(), notary, stream));
    let (copies, to_copy) = std::sync::mpsc::channel();
    let copier = settings.stdout.then(|| tokio::task::spawn_blocking(|| copy(to_copy)));
    Writer {
        inbox,
        chain,
        settings,
        flushes,
        heads,
        copies,
        lost,
        batch: Vec::new(),
        begun: Instant::now(),
    }
    .run()
    .await;
    let _ = tokio::join!(signer, flusher);
    if let Some(copier) = copier {
        let _ = tokio::time::timeout(CHECKPOINT_EVERY, copier).await;
    }
}

/// It reads from the files, so a slow reader holds up no call and misses no record.
fn copy(heads: std::sync::mpsc::Receiver<Head>) {
    let (mut segment, mut copied) = (0, 0);
    let mut up_to = |head: Head| {
        if std::mem::replace(&mut segment, head.segment) != head.segment {
            copied = 0;
        }
        while copied < head.length {
            let piece = head.piece(copied)?;
            std::io::stdout().write_all(&piece)?;
            copied += piece.len() as u64;
        }
        std::io::Result::Ok(())
    };
    if let Err(error) = heads.into_iter().try_for_each(&mut up_to) {
        tracing::error!("the evidence no longer goes to standard output: {error}");
    }
}

struct Writer {
    inbox: Arc<Inbox>,
    chain: Chain,
    settings: Settings,
    flushes: Flushes,
    /// Each with whether it is the last.
    heads: mpsc::UnboundedSender<(Head, bool)>,
    lost: Arc<AtomicBool>,
    /// Between writes, the backlog.
    batch: Vec<Entry>,
    copies: std::sync::mpsc::Sender<Head>,
    /// When the current file was.
    begun: Instant,
}

impl Writer {
    async fn run(mut self) {
        let mut tick = tokio::time::interval(CHECKPOINT_EVERY);
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut signed = 0;
        loop {
            let due = tokio::select! {
                biased;
                _ = tick.tick() => true,
                () = self.inbox.wake.notified() => false,
            };
            let closed = {
                let mut queue = self.inbox.queue.lock();
                self.batch.append(&mut queue.entries);
                queue.closed
            };
            if due || closed {
                self.batch.extend(
                    self.inbox.flood.drain().into_iter().map(|body| Entry { body, waiter: None }),
                );
            }
            self.write();
            if closed || (due && self.chain.head().seq > signed) {
                signed = self.chain.head().seq;
                self.announce(self.chain.head().clone(), closed);
            }
            if closed {
                return;
            }
        }
    }

    fn announce(&self, head: Head, closed: bool) {
        let _ = self.copies.send(head.clone());
        let _ = self.heads.send((head, closed));
    }

    fn write(&mut self) {
        if self.batch.is_empty() {
            return;
        }
        if let Err(error) = self.append() {
            if !self.inbox.failing.swap(true, Ordering::Relaxed) {
                tracing::error!("cannot write the evidence, so every call is refused: {error}");
            }
            self.batch.retain(|entry| entry.waiter.is_none());
            self.batch.truncate(BACKLOG);
            return;
        }
        if self.inbox.failing.swap(false, Ordering::Relaxed) {
            tracing::info!("the evidence can be written again");
        }
        let mut for_disk = Vec::new();
        for (durability, waiter) in self.batch.drain(..).filter_map(|entry| entry.waiter) {
            match durability {
                Durability::System => _ = waiter.send(()),
                Durability::Disk => for_disk.push(waiter),
            }
        }
        if !for_disk.is_empty() {
            let _ = self.flushes.send((self.chain.head().file.clone(), for_disk));
        }
    }

    /// A write into the page cache is short enough to make on the runtime's own thread.
    fn append(&mut self) -> std::io::Result<()> {
        if self.lost.load(Ordering::Relaxed) {
            return Err(std::io::Error::other("a flush to disk failed; mend the disk and restart"));
        }
        // Retention deletes whole files, so none may span much of its time.
        let (length, Settings { rotate_bytes, keep, .. }) =
            (self.chain.head().length, self.settings);
        if length >= rotate_bytes
            || keep.is_some_and(|keep| {
                length > 0 && self.begun.elapsed() > Duration::from_hours(24).min(keep / 2)
            })
        {
            let finished = self.chain.rotate()?;
            // Queued ahead of the new file's flushes, which build on it.
            let _ = self.flushes.send((finished.file.clone(), Vec::new()));
            self.announce(finished, false);
            self.begun = Instant::now();
        }
        self.chain.append(self.batch.iter().map(|entry| &entry.body))
    }
}

async fn flush(
    mut requests: mpsc::UnboundedReceiver<(Arc<File>, Vec<Waiter>)>,
    lost: Arc<AtomicBool>,
) {
    let mut batch = Vec::new();
    while requests.recv_many(&mut batch, usize::MAX).await > 0 {
        let (mut files, waiters): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
        files.dedup_by(|a, b| Arc::ptr_eq(a, b));
        let flushed =
            tokio::task::spawn_blocking(move || files.iter().try_for_each(|file| file.sync_data()));
        if let Err(error) = flushed.await.map_err(std::io::Error::other).flatten() {
            // The system may have dropped those pages, so a later flush would prove nothing.
            tracing::error!("cannot flush the evidence to disk: {error}");
            lost.store(true, Ordering::Relaxed);
            return;
        }
        waiters.into_iter().flatten().for_each(|waiter| _ = waiter.send(()));
    }
}

async fn sign(
    mut heads: mpsc::UnboundedReceiver<(Head, bool)>,
    flushes: Flushes,
    notary: Notary,
    stream: String,
) {
    let mut unsigned = Vec::new();
    loop {
        // What could not be stored is tried again, whether or not more comes.
        let patience = if unsigned.is_empty() { Duration::MAX } else { CHECKPOINT_EVERY };
        if tokio::time::timeout(patience, heads.recv_many(&mut unsigned, usize::MAX)).await == Ok(0)
        {
            return;
        }
        // Only the latest head of each file matters.
        unsigned.reverse();
        unsigned.dedup_by_key(|(head, _)| head.segment);
        while let Some((head, closed)) = unsigned.last() {
            let (waiter, flushed) = oneshot::channel();
            let _ = flushes.send((head.file.clone(), vec![waiter]));
            if flushed.await.is_err() {
                return;
            }
            if let Err(error) = notary.sign(&stream, head, *closed).await {
                tracing::error!("cannot store an evidence checkpoint: {error}");
                break;
            }
            unsigned.pop();
        }
        unsigned.reverse();
    }
}
