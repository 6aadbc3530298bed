//! Long streams: `subscriptions/listen` for new clients, and the GET stream for older ones.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use perpro_core::Id;
use perpro_evidence::Outcome;
use perpro_policy::TargetKind;
use perpro_upstream::{Subscription, Topic};
use perpro_wire::{
    Abilities, Era, List, Message, Notification, Object, RpcError, array, elements, meta, notice,
    quote, text,
};
use tokio::time::timeout;

use crate::asked::Asked;
use crate::catalog::{Want, kind_of};
use crate::hub::{Heard, Hearing};
use crate::pipeline::{Resolved, authorize, resolve_resource, resolve_task, show_task};
use crate::refusal::{Refusal, Stop, Told};
use crate::route::{Route, UpstreamSession};
use crate::{Engine, Final, Step};

/// Keeps the stream alive through proxies, and makes again what an upstream has forgotten.
const TEND_EVERY: Duration = Duration::from_secs(5);
/// How long a slow upstream may hold up the acknowledgement.
const FIRST_TENDING: Duration = Duration::from_secs(3);
const MOST_INTERESTS: usize = 1000;
const KINDS: [TargetKind; 3] = [TargetKind::Tool, TargetKind::Prompt, TargetKind::Resource];

/// A resource or task that a client wants to hear about.
struct Interest {
    /// As the client names it.
    shown: String,
    /// Not its session, which a client that has vanished would keep from being reaped.
    route: Arc<Route>,
    topic: Topic,
    held: Mutex<Arc<Subscription>>,
}

#[derive(Default)]
pub(crate) struct Interests(Mutex<Vec<Arc<Interest>>>);

impl Interests {
    pub(crate) fn clear(&self) {
        self.0.lock().clear();
    }

    fn remove(&self, shown: &str) {
        self.0.lock().retain(|interest| interest.shown != shown);
    }

    fn find(&self, upstream: usize, fits: impl Fn(&Topic) -> bool) -> Option<Arc<Interest>> {
        self.0
            .lock()
            .iter()
            .find(|interest| interest.route.id == upstream && fits(&interest.topic))
            .cloned()
    }
}

impl Asked {
    pub(crate) async fn subscribe(&self) -> Result<Final, Stop> {
        let session =
            self.session().ok_or_else(|| Refusal::invalid("A subscription needs a session"))?;
        let uri = self
            .params
            .text("uri")
            .ok_or_else(|| Refusal::invalid("The request names no resource"))?;
        self.add_interest(&session.interests, &uri, resolve_resource(self, &uri)?, Topic::Resource)
            .await?;
        Ok(self.answer(Object::new()))
    }

    pub(crate) fn unsubscribe(&self) -> Result<Final, Stop> {
        let uri = self
            .params
            .text("uri")
            .ok_or_else(|| Refusal::invalid("The request names no resource"))?;
        self.session().inspect(|session| session.interests.remove(&uri));
        Ok(self.answer(Object::new()))
    }

    /// A subscription is decided and recorded like a call.
    async fn add_interest(
        &self,
        interests: &Interests,
        shown: &str,
        resolved: Resolved,
        topic: fn(String) -> Topic,
    ) -> Result<(), Stop> {
        if interests.0.lock().len() >= MOST_INTERESTS {
            return Err(Refusal::invalid("There are too many subscriptions").into());
        }
        let mut committed = authorize(self, &resolved)?
            .approve(crate::pipeline::Stage::First(None))
            .await?
            .broker(resolved.route.deadline())
            .await?
            .commit(Id::generate(), 1, None)
            .await?;
        let (topic, receipt) = (topic(resolved.name.clone()), &mut committed.receipt);
        receipt.mark_sent();
        let held = match resolved
            .session
            .subscribe(&topic, committed.credential.as_ref(), &self.capabilities)
            .await
        {
            Ok(Ok(held)) => Mutex::new(held),
            Err(fault) => {
                resolved.route.learn(
                    &fault,
                    Some(&self.visit.caller),
                    committed.credential.as_ref(),
                );
                return Err(receipt.fail(&fault));
            }
            Ok(Err(error)) => {
                let told = match error.number("code") {
                    Some(RpcError::METHOD_NOT_FOUND) => Told::error(RpcError::method_not_found()),
                    _ => Told::unknown(TargetKind::Resource, shown, self.era()),
                };
                return Err(Stop::Settled(
                    receipt.settle(Outcome::Failed, Some("upstream_error")),
                    told,
                ));
            }
        };
        receipt.complete(None);
        drop(committed);
        interests.remove(shown);
        interests.0.lock().push(Arc::new(Interest {
            shown: shown.to_owned(),
            route: resolved.route,
            topic,
            held,
        }));
        Ok(())
    }

    pub(crate) async fn listen(&self) -> Result<Final, Stop> {
        if !self.visit.streams {
            return Err(Refusal::invalid("Listening needs Accept: text/event-stream").into());
        }
        let filter = self
            .params
            .object("notifications")
            .ok_or_else(|| Refusal::invalid("`notifications` is missing"))?;
        let lists: Vec<List> =
            List::ALL.into_iter().filter(|list| filter.is_true(list.filter())).collect();
        let mut agreed =
            lists.iter().fold(Object::new(), |agreed, list| agreed.with(list.filter(), "true"));
        let (hearing, interests) = (self.hearing(Abilities::NONE), Interests::default());

        type Resolve = fn(&Asked, &str) -> Result<Resolved, Box<Refusal>>;
        type Name = fn(String) -> Topic;
        let topics: [(_, Resolve, Name); 2] = [
            ("resourceSubscriptions", resolve_resource, Topic::Resource),
            ("taskIds", resolve_task, Topic::Task),
        ];
        for (key, resolve, topic) in topics {
            let Some(wanted) = filter.given(key).and_then(elements) else { continue };
            if wanted.len() > MOST_INTERESTS {
                return Err(Refusal::invalid("There are too many subscriptions").into());
            }
            let mut granted = Vec::new();
            for raw in wanted {
                let shown = text(&raw).unwrap_or_default();
                // What is refused is left out of the acknowledgement, whatever the reason.
                match async {
                    self.add_interest(&interests, &shown, resolve(self, &shown)?, topic).await
                }
                .await
                {
                    Ok(()) => granted.push(raw.clone()),
                    Err(stop @ Stop::Refused(_))
                        if key == "taskIds" && !self.capabilities.has_tasks() =>
                    {
                        return Err(stop);
                    }
                    Err(Stop::Refused(refusal)) => _ = self.record_refusal(&refusal).await?,
                    Err(Stop::Settled(..) | Stop::Answered(_) | Stop::Cancelled) => {}
                    Err(Stop::Unrecorded) => return Err(Stop::Unrecorded),
                }
            }
            agreed.set(key, array(granted));
        }
        let _ = timeout(FIRST_TENDING, self.tend(&lists, &interests)).await;
        let acknowledgement =
            Notification::new(notice::ACKNOWLEDGED, Object::new().with("notifications", agreed));
        self.outlet.say(&self.tagged(acknowledgement)).await;
        self.stream(hearing, &lists, &interests).await;
        let ended =
            self.complete(Object::new(), Object::new().with(meta::SUBSCRIPTION, self.id.clone()));
        Ok(Final::new(http::StatusCode::OK, Some(self.id.clone()), Ok(ended)))
    }

    pub(crate) async fn stand(&self) {
        let Some(session) = self.session() else { return };
        let hearing = self.hearing(self.capabilities.abilities());
        self.outlet.put(Step::KeepAlive).await;

        self.stream(hearing, &List::ALL, &session.interests).await;
    }

    fn hearing(&self, abilities: Abilities) -> Hearing {
        self.gateway.hub.listen(&self.visit.caller, self.heard(), abilities)
    }

    fn heard(&self) -> Vec<usize> {
        self.routes(&KINDS).iter().map(|route| route.id).collect()
    }

    /// Ends when the gateway stops. After a reload it goes on under the new rules.
    async fn stream(&self, mut hearing: Hearing, lists: &[List], interests: &Interests) {
        let mut later: Option<Box<Self>> = None;
        loop {
            let before = later.as_deref().unwrap_or(self);
            before.relay(&mut hearing, lists, interests).await;
            let stays = |gateway: &Arc<Engine>| {
                !gateway.draining.is_cancelled()
                    && gateway.verifier.admit(&self.visit.caller).is_ok()
            };
            let Some(after) = self
                .gateway
                .current
                .get()
                .filter(stays)
                .map(|gateway| Box::new(before.under(gateway)))
            else {
                return;
            };
            hearing.follow(after.heard());
            for list in lists.iter().filter(|list| **list != List::Templates) {
                if Box::pin(before.lists_otherwise(&after, *list)).await {
                    after
                        .outlet
                        .say(&after.tagged(Notification::new(list.notice(), Object::new())))
                        .await;
                }
            }
            later = Some(after);
        }
    }

    /// Only tools are compared, since clients that never list the rest must not cause a read of it.
    async fn lists_otherwise(&self, after: &Self, list: List) -> bool {
        let sources = |asked: &Self| {
            asked.routes(&[kind_of(list)]).iter().map(|route| route.id).collect::<Vec<_>>()
        };
        let listed = async |asked: &Self| asked.list(list).await.ok().map(|answer| answer.parts);
        sources(self) != sources(after)
            || match list {
                List::Tools => listed(self).await != listed(after).await,
                _ => {
                    self.gateway.policy.hash() != after.gateway.policy.hash()
                        && !sources(after).is_empty()
                }
            }
    }

    /// Ends when the gateway stops or is reloaded.
    async fn relay(&self, hearing: &mut Hearing, lists: &[List], interests: &Interests) {
        let mut questions = Vec::new();
        let relay = async {
            loop {
                let heard = timeout(3 * TEND_EVERY, hearing.receiver.recv()).await.ok().flatten();
                let message = match (heard.map(|heard| *heard), self.session()) {
                    (Some(Heard::Notice(upstream, notification)), _) => {
                        self.screen(upstream, notification, lists, interests)
                    }
                    (Some(Heard::Ask(ask)), Some(session)) => {
                        let (request, question) = session.ask(ask.method, ask.params, ask.answer);
                        questions.retain(crate::session::Question::is_open);
                        questions.push(question);
                        Some(request)
                    }
                    _ => {
                        self.outlet.put(Step::KeepAlive).await;
                        None
                    }
                };
                if let Some(message) = message {
                    self.outlet.say(&message).await;
                }
            }
        };
        let tend = async {
            let mut _in_use;
            loop {
                _in_use = Box::pin(self.tend(lists, interests)).await;
                tokio::time::sleep(TEND_EVERY).await;
            }
        };
        tokio::select! {
            () = self.gateway.superseded.cancelled() => {}
            _ = relay => {}
            _ = tend => {}
        }
    }

    /// Sees to it that the upstreams are being listened to. Returns the sessions in which the
    /// client has subscribed to something, which are the only ones that it keeps alive.
    async fn tend(&self, lists: &[List], interests: &Interests) -> Vec<UpstreamSession> {
        let (caller, kinds) =
            (&self.visit.caller, lists.iter().copied().map(kind_of).collect::<Vec<_>>());
        let watch = async |route: &Arc<Route>| {
            let session = route.catalog_session(&self.session_at(route));
            if session.edition(List::Tools).is_none() {
                let _ =
                    self.reader().load_from(route, &session, List::Tools, Want::Listening).await;
            }
            if let Ok(credential) = route.credential(Some(caller), route.deadline()).await {
                session.watch_lists(credential.as_ref()).await;
            }
        };
        join_all(self.routes(&kinds).into_iter().filter(|route| !route.is_stdio()).map(watch))
            .await;

        let (held, mut in_use) = (interests.0.lock().clone(), Vec::new());
        for interest in held {
            if self.gateway.route_by_id(interest.route.id).is_none() {
                // A reload has replaced its upstream, so it is decided anew.
                interests.remove(&interest.shown);
                if let (Topic::Resource(_), Ok(resolved)) =
                    (&interest.topic, resolve_resource(self, &interest.shown))
                {
                    let _ = self
                        .add_interest(interests, &interest.shown, resolved, Topic::Resource)
                        .await;
                }
                continue;
            }
            let session = self.session_at(&interest.route);
            let Ok(credential) =
                interest.route.credential(Some(caller), interest.route.deadline()).await
            else {
                continue;
            };
            if let Ok(Ok(held)) =
                session.subscribe(&interest.topic, credential.as_ref(), &self.capabilities).await
            {
                *interest.held.lock() = held;
            }
            in_use.push(session);
        }
        in_use
    }

    /// The notification as this client is to get it, if at all.
    fn screen(
        &self,
        upstream: usize,
        notification: Notification,
        lists: &[List],
        interests: &Interests,
    ) -> Option<Message> {
        let (route, Notification { method, params }) =
            (self.gateway.route_by_id(upstream)?, notification);
        let params = match &*method {
            notice::RESOURCE_UPDATED => {
                let uri = params.text("uri")?.into_owned();
                // A server may report a part of the resource that was subscribed to.
                let covers = |whole: &str| {
                    uri.strip_prefix(whole.trim_end_matches('/'))
                        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
                };
                interests.find(
                    upstream,
                    |topic| matches!(topic, Topic::Resource(whole) if covers(whole)),
                )?;
                let shown = self.visit.endpoint.show_uri(route.name(), &uri);
                resolve_resource(self, &shown).ok()?;
                params.with("uri", quote(&shown))
            }
            notice::TASK => {
                let topic = Topic::Task(params.text("taskId")?.into_owned());
                let interest = interests.find(upstream, |own| *own == topic)?;
                show_task(self, &resolve_task(self, &interest.shown).ok()?, &interest.shown, params)
            }
            notice::LOG | notice::ELICITATION_COMPLETE if self.era() == Era::New => return None,
            notice::LOG => self.wants_log(&params).then_some(params)?,
            notice::ELICITATION_COMPLETE => params,
            _ => {
                let kind = kind_of(*lists.iter().find(|list| list.notice() == method)?);
                self.routes(&[kind]).iter().any(|open| open.id == upstream).then(Object::new)?
            }
        };
        Some(self.tagged(Notification { method, params }))
    }

    /// A new client tells its subscriptions apart by this tag. An upstream's own means nothing to it.
    fn tagged(&self, mut notification: Notification) -> Message {
        let mut tags = notification
            .params
            .remove("_meta")
            .as_ref()
            .and_then(Object::parse)
            .unwrap_or_default();
        tags.remove(meta::SUBSCRIPTION);
        if self.era() == Era::New {
            tags.set(meta::SUBSCRIPTION, self.id.clone());
        }
        if !tags.is_empty() {
            notification.params.set("_meta", tags);
        }
        Message::Notification(notification)
    }
}
