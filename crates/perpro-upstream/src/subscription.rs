//! Asks a server for notifications, in its era's way. They arrive through [`Notices`](crate::Notices).

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use perpro_wire::{Capabilities, Era, List, Method, Notification, Object, array, meta, quote};
use tokio::sync::Mutex;
use tokio::task::AbortHandle;

use crate::attempt::Attempt;
use crate::router::Router;
use crate::wire::{Wire, detach};
use crate::{Event, Fault, Outgoing, Server};

const ACKNOWLEDGE_WITHIN: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    Resource(String),
    Task(String),
}

/// Lasts while anybody holds it.
pub struct Subscription {
    all: Arc<Subscriptions>,
    topic: Topic,
    /// In the new era, what holds the stream open.
    listener: Option<AbortHandle>,
}

#[derive(Default)]
enum Lists {
    #[default]
    Unasked,
    Heard(AbortHandle),
    Failed(Instant),
    Refused,
}

/// Those of one link. Each topic is asked for once, however many want it.
pub(crate) struct Subscriptions {
    router: Arc<Router>,
    server: Arc<Server>,
    topics: Mutex<HashMap<Topic, Weak<Subscription>>>,
    lists: Mutex<Lists>,
    listeners: parking_lot::Mutex<Vec<AbortHandle>>,
}

impl Subscriptions {
    pub(crate) fn new(router: Arc<Router>, server: Arc<Server>) -> Arc<Self> {
        let (topics, lists, listeners) = Default::default();
        Arc::new(Self { router, server, topics, lists, listeners })
    }

    pub(crate) fn end(&self) {
        self.listeners.lock().drain(..).for_each(|listener| listener.abort());
    }

    pub(crate) async fn add(
        self: &Arc<Self>,
        topic: &Topic,
    ) -> Result<Result<Arc<Subscription>, Object>, Fault> {
        let mut topics = self.topics.lock().await;
        if let Some(held) = topics.get(topic).and_then(Weak::upgrade).filter(|held| !held.is_lost())
        {
            return Ok(Ok(held));
        }
        let listener = match (self.server.era, topic) {
            (Era::Old, Topic::Resource(uri)) => {
                self.about(Method::Subscribe, uri).await?.map(|_| None)
            }
            (Era::Old, Topic::Task(_)) => Err(perpro_wire::RpcError::method_not_found().into()),
            (Era::New, Topic::Resource(uri)) => self
                .listen(Object::new().with("resourceSubscriptions", array([quote(uri)])))
                .await?
                .map(Some),
            (Era::New, Topic::Task(id)) => {
                self.listen(Object::new().with("taskIds", array([quote(id)]))).await?.map(Some)
            }
        };
        Ok(listener.map(|listener| {
            let subscription =
                Arc::new(Subscription { all: self.clone(), topic: topic.clone(), listener });
            topics.insert(topic.clone(), Arc::downgrade(&subscription));
            subscription
        }))
    }

    /// Makes sure that changes of the lists are heard of. An old server tells of them unasked.
    pub(crate) async fn watch_lists(&self) {
        let changing = || {
            List::ALL
                .into_iter()
                .filter(|list| self.server.offers_with(list.capability(), "listChanged"))
        };
        if self.server.era == Era::Old || changing().next().is_none() {
            return;
        }
        let mut lists = self.lists.lock().await;
        let interrupted = match &*lists {
            Lists::Unasked => false,
            Lists::Heard(listener) if listener.is_finished() => true,
            Lists::Failed(at) if at.elapsed() > ACKNOWLEDGE_WITHIN => true,
            Lists::Heard(_) | Lists::Failed(_) | Lists::Refused => return,
        };
        match self
            .listen(
                changing().fold(Object::new(), |filter, list| filter.with(list.filter(), "true")),
            )
            .await
        {
            Ok(Ok(listener)) => *lists = Lists::Heard(listener),
            Ok(Err(_)) => *lists = Lists::Refused,
            Err(_) => return *lists = Lists::Failed(Instant::now()),
        }
        // Anything may have changed while nobody listened.
        for list in changing().filter(|list| interrupted && *list != List::Templates) {
            self.router.publish(Notification::new(list.notice(), Object::new()));
        }
    }

    async fn send(&self, outgoing: &Outgoing) -> Result<Attempt, Fault> {
        let credential = match &self.router.wire {
            Wire::Http(connection) => connection.credential(),
            Wire::Stdio(_) | Wire::Builtin(_) => None,
        };
        Attempt::send(&self.router, self.server.era, outgoing, credential.as_ref()).await
    }

    async fn about(&self, method: Method, uri: &str) -> Result<perpro_wire::Reply, Fault> {
        let outgoing = Outgoing::new(method, Object::new().with("uri", quote(uri)));
        Ok(patiently(self.send(&outgoing).await?.response()).await?.reply)
    }

    async fn listen(&self, filter: Object) -> Result<Result<AbortHandle, Object>, Fault> {
        let mut outgoing = Outgoing::new(Method::Listen, Object::new());
        if filter.get("taskIds").is_some() {
            let declared = Object::new().with("extensions", Object::new().with(meta::TASKS, "{}"));
            outgoing.capabilities =
                Capabilities::parse(&declared.into()).unwrap_or(Capabilities::NONE);
        }
        outgoing.params.set("notifications", filter);
        let mut attempt = self.send(&outgoing).await?;
        if let Event::Response(response) = patiently(attempt.next()).await? {
            return Ok(Err(response
                .reply
                .err()
                .unwrap_or_else(|| perpro_wire::RpcError::method_not_found().into())));
        }
        let listener = tokio::spawn(async move { drop(attempt.response().await) }).abort_handle();
        let mut listeners = self.listeners.lock();
        listeners.retain(|listener| !listener.is_finished());
        listeners.push(listener.clone());
        Ok(Ok(listener))
    }
}

async fn patiently<T>(answer: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    let late = |_| Fault::not_run("timeout", "it did not acknowledge a subscription");
    tokio::time::timeout(ACKNOWLEDGE_WITHIN, answer).await.map_err(late)?
}

impl Subscription {
    /// Whether the server has stopped honouring it, so that it must be made again.
    pub fn is_lost(&self) -> bool {
        self.all.router.is_lost() || self.listener.as_ref().is_some_and(AbortHandle::is_finished)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.listener.iter().for_each(AbortHandle::abort);
        let (all, topic, told) =
            (self.all.clone(), self.topic.clone(), self.listener.is_some() || self.is_lost());
        detach(async move {
            let mut topics = all.topics.lock().await;
            // Somebody may have subscribed again meanwhile.
            if topics.get(&topic).is_some_and(|held| held.strong_count() == 0) {
                topics.remove(&topic);
                if let (Topic::Resource(uri), false) = (&topic, told) {
                    let _ = all.about(Method::Unsubscribe, uri).await;
                }
            }
        });
    }
}
