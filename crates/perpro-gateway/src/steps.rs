//! An answer as it unfolds: any number of interim messages, then perhaps a final one.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, Stream, StreamExt};
use http::StatusCode;
use parking_lot::Mutex;
use perpro_wire::{Message, Reply};

pub enum Step {
    Interim(Bytes),
    /// Nothing to say, but the stream is alive.
    KeepAlive,
    Final(Final),
}

pub struct Final {
    pub status: StatusCode,
    /// One JSON text. A list's parts are shared between callers rather than copied.
    pub parts: Vec<Bytes>,
    /// For the answer to `initialize`.
    pub session: Option<String>,
}

impl Final {
    pub fn new(status: StatusCode, id: Option<Bytes>, reply: Reply) -> Self {
        Self { status, parts: vec![Message::Response { id, reply }.encode().into()], session: None }
    }
}

/// Where the work puts its interim messages.
#[derive(Default)]
pub(crate) struct Outlet {
    slot: Mutex<Option<Step>>,
    opened: tokio::sync::Notify,
}

impl Outlet {
    pub(crate) async fn say(&self, message: &Message) {
        self.put(Step::Interim(message.encode().into())).await;
    }

    /// Returns once the step is taken, so a slow client holds the work back.
    pub(crate) async fn put(&self, step: Step) {
        *self.slot.lock() = Some(step);
        self.opened.notify_one();
        // `Steps` takes it after this poll and polls again, so no waker is needed.
        poll_fn(|_| if self.slot.lock().is_some() { Poll::Pending } else { Poll::Ready(()) }).await;
    }

    /// Ends when the answer has become a stream.
    pub(crate) async fn opened(&self) {
        self.opened.notified().await;
    }
}

/// Ends with no [`Step::Final`] if the request was cancelled.
pub struct Steps {
    work: Option<BoxFuture<'static, Option<Final>>>,
    outlet: Arc<Outlet>,
    outlives_client: bool,
}

impl Steps {
    /// Unless it `outlives_client`, dropping it cancels the work.
    pub(crate) fn new<F>(outlives_client: bool, work: impl FnOnce(Arc<Outlet>) -> F) -> Self
    where
        F: Future<Output = Option<Final>> + Send + 'static,
    {
        let outlet = Arc::new(Outlet::default());
        Self { work: Some(work(outlet.clone()).boxed()), outlet, outlives_client }
    }
}

impl Stream for Steps {
    type Item = Step;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Step>> {
        let Some(work) = &mut self.work else { return Poll::Ready(None) };
        match work.poll_unpin(context) {
            Poll::Ready(last) => {
                self.work = None;
                Poll::Ready(last.map(Step::Final))
            }
            Poll::Pending => {
                self.outlet.slot.lock().take().map_or(Poll::Pending, |step| Poll::Ready(Some(step)))
            }
        }
    }
}

impl Drop for Steps {
    fn drop(&mut self) {
        if let (true, Some(work), Ok(runtime)) =
            (self.outlives_client, self.work.take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(
                Self { work: Some(work), outlet: self.outlet.clone(), outlives_client: false }
                    .count(),
            );
        }
    }
}
