//! Decides whom a message from a server is for.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use bytes::Bytes;
use http::StatusCode;
use parking_lot::Mutex;
use perpro_core::Owner;
use perpro_wire::{
    Abilities, Era, List, Message, Notification, Object, Reply, RpcError, meta, notice,
};
use tokio::sync::{Semaphore, mpsc, oneshot};

use crate::wire::Wire;
use crate::{Fault, Settings};

/// Notifications that a slow client has not taken. Past this many, more are dropped.
const BACKLOG: usize = 4096;
/// Requests of one server that wait for an answer.
const OPEN_ASKS: usize = 64;

/// Whose session it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Holder {
    /// For what is the same for everybody.
    Gateway,
    Owner(Owner),
}

/// Takes what belongs to no call.
pub trait Notices: Send + Sync {
    fn notify(&self, holder: Holder, notification: Notification);

    fn ask(&self, owner: Owner, ask: Ask);

    /// False for a probe, whose failure is no news.
    fn are_heard(&self) -> bool {
        true
    }
}

pub enum Event {
    Notice(Notification),
    Ask(Ask),
    /// More of the text that the result starts with, as a JSON string.
    Part(Bytes),
    Response(Response),
}

pub struct Response {
    pub reply: Reply,
    /// Absent on stdio.
    pub status: Option<StatusCode>,
    pub era: Era,
}

/// A server's request for input. Dropping it answers with an error.
pub struct Ask {
    pub method: String,
    pub params: Object,
    pub needs: Abilities,
    pub answer: oneshot::Sender<Reply>,
}

/// What one request in flight can take.
#[derive(Clone, Copy)]
pub(crate) struct Interest {
    pub(crate) id: u64,
    pub(crate) era: Era,
    pub(crate) abilities: Abilities,
    pub(crate) logs: bool,
}

pub(crate) type Inbox = mpsc::Receiver<Result<Event, Fault>>;
type Route = (Interest, mpsc::Sender<Result<Event, Fault>>);

pub(crate) struct Router {
    pub(crate) settings: Arc<Settings>,
    pub(crate) wire: Wire,
    holder: Holder,
    notices: Arc<dyn Notices>,
    routes: Mutex<BTreeMap<u64, Route>>,
    changes: [AtomicU64; List::ALL.len()],
    asks: Arc<Semaphore>,
    lost: AtomicBool,
    /// A trusted server has asked for roots outside any call.
    pub(crate) owed_roots: AtomicBool,
}

/// A number of ours, which some servers hand back in quotes.
pub(crate) fn our_number(raw: &[u8]) -> Option<u64> {
    str::from_utf8(raw).ok()?.trim_matches('"').parse().ok()
}

impl Router {
    pub(crate) fn new(
        settings: Arc<Settings>,
        wire: Wire,
        holder: Holder,
        notices: Arc<dyn Notices>,
    ) -> Arc<Self> {
        let (routes, changes, lost, owed_roots) = Default::default();
        let asks = Arc::new(Semaphore::new(OPEN_ASKS));
        Arc::new(Self { settings, wire, holder, notices, routes, changes, asks, lost, owed_roots })
    }

    /// `None` once the server is gone.
    pub(crate) fn open(&self, interest: Interest) -> Option<Inbox> {
        let (sender, inbox) = mpsc::channel(BACKLOG);
        let mut routes = self.routes.lock();
        (!self.is_lost()).then(|| {
            routes.insert(interest.id, (interest, sender));
            inbox
        })
    }

    pub(crate) fn close(&self, id: u64) {
        self.routes.lock().remove(&id);
    }

    /// No new request goes this way.
    pub(crate) fn lose(&self) {
        self.lost.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_lost(&self) -> bool {
        self.lost.load(Ordering::Relaxed)
    }

    pub(crate) fn fail_all(&self, fault: &Fault) {
        for (_, sender) in std::mem::take(&mut *self.routes.lock()).into_values() {
            let _ = sender.try_send(Err(fault.clone()));
        }
    }

    /// How often the server has said that this list changed.
    pub(crate) fn changes(&self, list: List) -> u64 {
        self.changes.get(list as usize).map_or(0, |count| count.load(Ordering::Relaxed))
    }

    /// Takes a message that came on no request's own stream.
    pub(crate) fn receive(&self, message: Message) {
        let mut routes = self.routes.lock();
        // An old server does not say which call a log line or a request belongs to. All calls
        // here are one owner's, so a wrong guess crosses nobody; a shared process gets no guess.
        let newest = |wants: &dyn Fn(&Interest) -> bool| {
            let personal = self.holder != Holder::Gateway;
            routes
                .values()
                .rfind(|(interest, inbox)| personal && wants(interest) && !inbox.is_closed())
                .cloned()
        };
        let numbered = |raw: Option<&Bytes>| routes.get(&our_number(raw?)?).cloned();
        let route = match &message {
            Message::Response { id, .. } => {
                id.as_deref().and_then(our_number).and_then(|id| routes.remove(&id))
            }
            Message::Request { method, params, .. } => Abilities::needed_for(method, params)
                .and_then(|needs| newest(&|call| call.abilities.covers(needs))),
            Message::Notification(Notification { method, params }) => match &**method {
                notice::PROGRESS => numbered(params.get(meta::PROGRESS_TOKEN)),
                notice::ACKNOWLEDGED => {
                    params.object("_meta").and_then(|meta| numbered(meta.get(meta::SUBSCRIPTION)))
                }
                notice::LOG => newest(&|call| call.logs),
                _ => None,
            },
        };
        drop(routes);
        let event = self.interpret(message, route.as_ref().map(|(interest, _)| *interest), None);
        if let (Some(event), Some((_, sender))) = (event, route) {
            // Some room is kept, so that a flood of notifications cannot crowd out the answer.
            if !matches!(event, Event::Notice(_)) || sender.capacity() > OPEN_ASKS + 1 {
                let _ = sender.try_send(Ok(event));
            }
        }
    }

    /// What a message means for the request that it belongs to. The rest is dealt with here.
    pub(crate) fn interpret(
        &self,
        message: Message,
        call: Option<Interest>,
        status: Option<StatusCode>,
    ) -> Option<Event> {
        match message {
            Message::Response { reply, .. } => {
                Some(Event::Response(Response { reply, status, era: call?.era }))
            }
            Message::Request { id, method, params } => {
                self.ask(id, method.into_owned(), params, call).map(Event::Ask)
            }
            Message::Notification(notification) => match (&*notification.method, call) {
                (notice::PROGRESS | notice::ACKNOWLEDGED | notice::LOG, Some(_)) => {
                    Some(Event::Notice(notification))
                }
                _ => {
                    self.publish(notification);
                    None
                }
            },
        }
    }

    pub(crate) fn publish(&self, notification: Notification) {
        let method = &*notification.method;
        let mut about_list = false;
        for (_, count) in
            List::ALL.iter().zip(&self.changes).filter(|(list, _)| list.notice() == method)
        {
            count.fetch_add(1, Ordering::Relaxed);
            about_list = true;
        }
        let public = about_list || matches!(method, notice::RESOURCE_UPDATED | notice::TASK);
        let personal = matches!(method, notice::LOG | notice::ELICITATION_COMPLETE);
        if public || (personal && self.holder != Holder::Gateway) {
            self.notices.notify(self.holder, notification);
        }
    }

    fn ask(
        &self,
        id: Bytes,
        method: String,
        params: Object,
        call: Option<Interest>,
    ) -> Option<Ask> {
        let turn = self.asks.clone().try_acquire_owned().ok()?;
        let (answer, answered) = oneshot::channel();
        let wire = self.wire.clone();
        tokio::spawn(async move {
            let unanswered =
                RpcError::new(RpcError::METHOD_NOT_FOUND, "No client can answer this request");
            let reply = answered.await.unwrap_or_else(|_| Err(unanswered.into()));
            wire.deliver(Message::Response { id: Some(id), reply }).await;
            drop(turn);
        });
        if method == "ping" {
            let _ = answer.send(Ok(Object::new()));
            return None;
        }
        let ask = Ask { needs: Abilities::needed_for(&method, &params)?, method, params, answer };
        match (call, self.holder) {
            (Some(call), _) => call.abilities.covers(ask.needs).then_some(ask),
            // A file server widens its own reach to the roots that it is told at start-up.
            (None, Holder::Owner(owner))
                if ask.needs != Abilities::ROOTS || self.settings.trust_roots =>
            {
                self.owed_roots.fetch_or(ask.needs == Abilities::ROOTS, Ordering::Relaxed);
                self.notices.ask(owner, ask);
                None
            }
            (None, _) => None,
        }
    }
}
