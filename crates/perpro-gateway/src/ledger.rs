//! Spends budgets and operation ids. What arrives together shares a transaction.

use perpro_evidence::Unrecorded;
use perpro_store::{Answer, Posting, Store};
use tokio::sync::{mpsc, oneshot};

const LARGEST_BATCH: usize = 512;

type Queued = (Option<Posting>, oneshot::Sender<Answer>);

pub(crate) struct Ledger(mpsc::UnboundedSender<Queued>);

impl Ledger {
    pub(crate) fn start(store: Store) -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        tokio::spawn(run(store, receiver));
        Self(sender)
    }

    /// It is queued at once, whether or not the answer is awaited.
    pub(crate) fn post(
        &self,
        posting: Posting,
    ) -> impl Future<Output = Result<Answer, Unrecorded>> + use<> {
        let (answer, answered) = oneshot::channel();
        let _ = self.0.send((Some(posting), answer));
        async { answered.await.map_err(|_| Unrecorded) }
    }

    /// Ends when all that was queued has been stored.
    pub(crate) async fn flush(&self) {
        let (answer, answered) = oneshot::channel();
        let _ = self.0.send((None, answer));
        let _ = answered.await;
    }
}

async fn run(store: Store, mut receiver: mpsc::UnboundedReceiver<Queued>) {
    let mut batch = Vec::new();
    while receiver.recv_many(&mut batch, LARGEST_BATCH).await > 0 {
        let (postings, waiters): (Vec<_>, Vec<_>) = batch
            .extract_if(.., |(posting, _)| posting.is_some())
            .filter_map(|(posting, waiter)| Some((posting?, waiter)))
            .unzip();
        match store.post(&postings).await {
            Ok(answers) => waiters
                .into_iter()
                .zip(answers)
                .for_each(|(waiter, answer)| _ = waiter.send(answer)),
            Err(error) => tracing::error!(
                "cannot spend budgets and operation ids, so those calls are refused: {error}"
            ),
        }
        batch.clear();
    }
}
