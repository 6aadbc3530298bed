//! An answer as it unfolds: any number of interim messages, then perhaps a final one.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::task::AtomicWaker;
use futures_util::{FutureExt, Stream};
use http::StatusCode;
use parking_lot::Mutex;
use perpro_wire::{Message, Reply};
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

pub enum Step {
    Interim(Bytes),
    /// Nothing to say, but the stream is alive.
    KeepAlive,
    /// A piece of the final message, which [`Step::Final`] then ends. Only after [`Steps::in_parts`].
    Part(Bytes),
    Final(Final),
}

impl Step {
    pub(crate) fn interim(message: Message) -> Self {
        Self::Interim(message.encode().into())
    }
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
        Self { status, parts: Message::Response { id, reply }.parts(), session: None }
    }
}

/// The requests under way, including those whose client has left.
#[derive(Default)]
pub(crate) struct Underway {
    tracker: TaskTracker,
    stop: CancellationToken,
}

impl Underway {
    pub(crate) async fn ended(&self) {
        self.tracker.close();
        self.tracker.wait().await;
    }

    /// For work that must not be cancelled with the request that needs it.
    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.tracker.spawn(work)
    }

    pub(crate) fn count(&self) -> usize {
        self.tracker.len()
    }

    pub(crate) async fn stopped(&self) {
        self.stop.cancelled().await;
    }

    pub(crate) fn cancel(&self) {
        self.stop.cancel();
    }
}

/// Where the work puts its interim messages.
pub(crate) struct Outlet {
    slot: Mutex<Option<Step>>,
    filled: AtomicWaker,
    emptied: AtomicWaker,
    abandoned: AtomicBool,
    opened: Notify,
    takes_parts: AtomicBool,
    dispatched: AtomicBool,
    has_parts: AtomicBool,
    _counted: TaskTrackerToken,
}

impl Outlet {
    pub(crate) async fn say(&self, message: &Message) {
        self.put(Step::Interim(message.encode().into())).await;
    }

    /// Returns once the step is taken, so a slow client holds the work back.
    pub(crate) async fn put(&self, step: Step) {
        *self.slot.lock() = Some(step);
        self.opened.notify_one();
        self.filled.wake();
        poll_fn(|context| {
            self.emptied.register(context.waker());
            let gone = self.slot.lock().is_none() || self.abandoned.load(Ordering::Acquire);
            if gone { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    pub(crate) fn mark_dispatched(&self) {
        self.dispatched.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_dispatched(&self) -> bool {
        self.dispatched.load(Ordering::Relaxed)
    }

    pub(crate) fn takes_parts(&self) -> bool {
        self.takes_parts.load(Ordering::Relaxed)
    }

    /// `text` is a JSON string: more of the first block of the result.
    pub(crate) fn part(&self, id: &[u8], text: &Bytes) -> Step {
        let inside = text.slice(1..text.len() - 1);
        Step::Part(match self.has_parts.swap(true, Ordering::Relaxed) {
            true => inside,
            false => [
                br#"{"jsonrpc":"2.0","id":"#,
                id,
                br#","result":{"content":[{"type":"text","text":""#,
                &inside,
            ]
            .concat()
            .into(),
        })
    }

    /// After parts, the blocks of the answer follow the one that they began, even if it is a refusal.
    pub(crate) fn last(&self, answer: Final) -> Final {
        if !self.has_parts.load(Ordering::Relaxed) {
            return answer;
        }
        let mut result = match Message::parse(&answer.parts.concat().into()) {
            Some(Message::Response { reply: Ok(result), .. }) => result,
            _ => perpro_upstream::error_result("The call was cut off, so the result is not whole."),
        };
        let blocks =
            result.remove("content").as_ref().and_then(perpro_wire::elements).unwrap_or_default();
        let mut parts = vec![Bytes::from(r#""}"#)];
        parts.extend(blocks.into_iter().flat_map(|block| [",".into(), block]));
        parts.extend([
            if result.is_empty() { "]" } else { "]," }.into(),
            Bytes::from(result).slice(1..),
            "}".into(),
        ]);
        Final { parts, ..answer }
    }

    /// Ends when the answer has become a stream.
    pub(crate) async fn opened(&self) {
        self.opened.notified().await;
    }
}

enum Work {
    /// Polled by whoever waits for the answer. Most calls end here.
    Inline(BoxFuture<'static, Option<Final>>),
    /// On a task of its own, where its time and its credential run out even if nobody reads.
    Apart(JoinHandle<Option<Final>>),
    Done,
}

/// Ends with no [`Step::Final`] if the request was cancelled.
pub struct Steps {
    work: Work,
    outlet: Arc<Outlet>,
    underway: Arc<Underway>,
    outlives_client: bool,
    /// Whether its answer may bring the session that later messages belong to.
    pub opens_session: bool,
}

impl Steps {
    /// Unless it `outlives_client`, dropping it cancels the work.
    pub(crate) fn new<F>(
        underway: &Arc<Underway>,
        outlives_client: bool,
        work: impl FnOnce(Arc<Outlet>) -> F,
    ) -> Self
    where
        F: Future<Output = Option<Final>> + Send + 'static,
    {
        let (slot, filled, emptied, abandoned, opened, takes_parts, dispatched, has_parts) =
            Default::default();
        let _counted = underway.tracker.token();
        let outlet = Arc::new(Outlet {
            slot,
            filled,
            emptied,
            abandoned,
            opened,
            takes_parts,
            dispatched,
            has_parts,
            _counted,
        });
        let work = Work::Inline(work(outlet.clone()).boxed());
        Self { work, outlet, underway: underway.clone(), outlives_client, opens_session: false }
    }

    /// Lets a large result come as it is made, so that it is never held whole.
    pub fn in_parts(self) -> Self {
        self.outlet.takes_parts.store(true, Ordering::Relaxed);
        self
    }

    fn set_apart(&mut self) {
        self.work = match (std::mem::replace(&mut self.work, Work::Done), Handle::try_current()) {
            (Work::Inline(work), Ok(runtime)) => {
                let work = self.underway.stop.clone().run_until_cancelled_owned(work);
                Work::Apart(runtime.spawn(work.map(Option::flatten)))
            }
            (work, _) => work,
        };
    }
}

impl Stream for Steps {
    type Item = Step;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Step>> {
        let polled = match &mut self.work {
            Work::Inline(work) => work.poll_unpin(context),
            Work::Apart(task) => task.poll_unpin(context).map(|last| last.ok().flatten()),
            Work::Done => return Poll::Ready(None),
        };
        if let Poll::Ready(last) = polled {
            self.work = Work::Done;
            return Poll::Ready(last.map(|last| Step::Final(self.outlet.last(last))));
        }
        if matches!(self.work, Work::Apart(_)) {
            self.outlet.filled.register(context.waker());
        }
        let Some(step) = self.outlet.slot.lock().take() else { return Poll::Pending };
        self.outlet.emptied.wake();
        self.set_apart();
        Poll::Ready(Some(step))
    }
}

impl Drop for Steps {
    fn drop(&mut self) {
        match &self.work {
            Work::Inline(_) | Work::Apart(_) if self.outlives_client => {
                self.outlet.abandoned.store(true, Ordering::Release);
                self.outlet.emptied.wake();
                self.set_apart();
            }
            Work::Apart(task) => task.abort(),
            Work::Inline(_) | Work::Done => {}
        }
    }
}
