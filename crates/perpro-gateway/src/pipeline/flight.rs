//! A call from its dispatch to its response, and what the upstream says in between.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::select_all;
use perpro_upstream::{Ask, Event, Exchange, Fault, Outgoing, Response};
use perpro_wire::{
    Capabilities, Era, Level, Message, Method, Notification, Object, Reply, meta, mirror, notice,
};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::commit::{Committed, Receipt};
use super::rounds::{INPUT_WAIT, input_request};
use crate::Step;
use crate::asked::Asked;
use crate::refusal::{Stop, Told};
use crate::route::{Kept, Route};
use crate::session::Question;

/// An old server sends its questions one by one. Those this close together share a round.
const GATHER: Duration = Duration::from_millis(50);

/// How long a built-in upstream that has been asked to stop may take to say what became of the call.
const WIND_DOWN: Duration = Duration::from_secs(5);

/// How much longer than its timeout the evidence waits for that.
const LAST_WORD: Duration = Duration::from_secs(60);

/// Dropping it cancels the call.
pub(crate) struct Flight {
    exchange: Exchange<Kept>,
    pub(super) receipt: Receipt,
    /// At the upstream's gate. A built-in write keeps it until it ends, even if its caller leaves.
    pub(super) place: Option<tokio::sync::OwnedSemaphorePermit>,
    timeout: Duration,
    /// What an old server waits to hear from a new client, by key.
    asks: Vec<(Bytes, Ask)>,
    asked_so_far: u32,
}

pub(super) enum Landing {
    Response(Response),
    /// The server wants input, which this client can only be asked for in an answer.
    Asking,
}

impl Flight {
    /// `round` holds the parameters that answer the round before.
    pub(super) fn dispatch(committed: Committed<'_>, method: Method, round: &Object) -> Self {
        let Committed { asked, resolved, credential, receipt, trace, held, .. } = committed;
        let mut params = resolved.params.clone();
        params.retain(|key| match held {
            true => matches!(key, b"name" | b"uri" | b"arguments"),
            false => !matches!(key, b"inputResponses" | b"requestState"),
        });
        params.extend(round.clone());
        let mut outgoing = Outgoing {
            meta: if held { Object::new() } else { asked.meta.clone() },
            capabilities: asked.capabilities.clone(),
            caller: resolved
                .route
                .upstream
                .settings()
                .builtin()
                .map(|_| asked.visit.caller.clone()),
            in_parts: asked.outlet.takes_parts(),
            level: asked.level.filter(|_| asked.visit.streams),
            progress: asked.progress_token.is_some() && asked.visit.streams,
            ..Outgoing::new(method, params)
        };
        trace.mark(asked, &mut outgoing);
        if asked.era() == Era::Old && asked.session().is_none() {
            outgoing.capabilities = Capabilities::NONE;
        }
        if let Some((entry, arguments)) = resolved.entry.as_ref().zip(resolved.arguments.as_ref()) {
            outgoing.as_task = entry.needs_task;
            outgoing.param_headers.extend(entry.params.headers(arguments.node()));
            // Those that the schema does not name are an intermediary's to pass on.
            let unknown = |name: &http::HeaderName| {
                name.as_str().starts_with(mirror::PARAM_PREFIX) && !entry.params.has(name)
            };
            let passed = asked
                .visit
                .headers()
                .into_iter()
                .flatten()
                .filter(|(name, _)| asked.era() == Era::New && !held && unknown(name));
            outgoing
                .param_headers
                .extend(passed.map(|(name, value)| (name.clone(), value.clone())));
        }
        let (exchange, timeout) = (
            resolved.session.request(outgoing, credential),
            resolved.route.upstream.settings().timeout,
        );
        Self { exchange, receipt, place: None, timeout, asks: Vec::new(), asked_so_far: 0 }
    }

    /// Gives a parked call the input that it waits for. It is not sent again.
    pub(super) fn resume(mut self, committed: Committed<'_>, round: &Object) -> Self {
        std::mem::replace(&mut self.receipt, committed.receipt).hand_on();
        self.exchange.renew(committed.credential);
        let responses = round.object("inputResponses").unwrap_or_default();
        for (key, ask) in std::mem::take(&mut self.asks) {
            match responses.object(&String::from_utf8_lossy(&key)) {
                Some(response) => _ = ask.answer.send(Ok(response)),
                None => self.asks.push((key, ask)),
            }
        }
        self
    }

    /// As the `inputRequests` of a result.
    pub(super) fn input_requests(&self) -> Object {
        self.asks
            .iter()
            .map(|(key, ask)| (key.clone(), input_request(&ask.method, ask.params.clone())))
            .collect()
    }

    /// `progress` is the highest value that this client has been told.
    pub(super) async fn follow(
        &mut self,
        asked: &Asked,
        route: &Route,
        mut deadline: Instant,
        progress: &mut Option<f64>,
    ) -> Result<Landing, Stop> {
        let (caller, mut questions, floor) = (Some(&asked.visit.caller), Vec::new(), *progress);
        if !self.exchange.is_sent() && Instant::now() >= deadline {
            return Err(self
                .receipt
                .fail(&Fault::not_run("timeout", "its time ran out before it was sent")));
        }
        let (mut gathered, mut interrupted, mut withdrawn) =
            ((!self.asks.is_empty()).then(Instant::now), false, false);
        asked.outlet.mark_dispatched();
        loop {
            let event = tokio::select! {
                biased;
                () = asked.visit.withdrawn(), if !withdrawn => {
                    if self.exchange.is_sent() {
                        self.receipt.mark_sent();
                    }
                    if !self.receipt.awaits_write() {
                        return Err(Stop::Cancelled);
                    }
                    // Only its answer can say what became of a write.
                    (withdrawn, interrupted) = (true, true);
                    deadline = deadline.min(Instant::now() + WIND_DOWN);
                    self.exchange.interrupt();
                    continue;
                }
                event = timeout_at(gathered.unwrap_or(deadline), self.exchange.next()) => event,
                (reply, server) = next_reply(&mut questions) => {
                    // The call's credential may have run out while the person was thinking.
                    if let Ok(credential) = route.credential(caller, route.deadline()).await {
                        self.exchange.renew(credential);
                    }
                    let _ = reply.map(|reply| server.send(reply));
                    if questions.is_empty() {
                        deadline = Instant::now() + self.timeout;
                    }
                    continue;
                }
            };
            if event.is_err() && gathered.is_some() {
                return Ok(Landing::Asking);
            }
            if event.is_err()
                && !std::mem::replace(&mut interrupted, true)
                && self.exchange.interrupt()
            {
                deadline = Instant::now() + WIND_DOWN;
                continue;
            }
            if event.is_err() && self.exchange.interrupt() {
                self.receipt.mark_sent();
                // Dropping the flight leaves the evidence waiting for the true outcome.
                return Err(Stop::Settled(
                    self.receipt.call(),
                    Told::fault(&Fault::unknown("timeout", "")),
                ));
            }
            if interrupted && matches!(&event, Ok(Err(fault)) if fault.cause == "cancelled") {
                if !withdrawn {
                    return Ok(Landing::Response(timed_out(self.timeout)));
                }
                self.receipt.unsend();
                return Err(Stop::Cancelled);
            }
            let event = event.unwrap_or_else(|_| {
                let detail = format!("no answer within {:?}", self.timeout);
                Err(if self.exchange.is_sent() {
                    Fault::unknown("timeout", detail)
                } else {
                    Fault::not_run("timeout", detail)
                })
            });
            let event = event.map_err(|fault| {
                match route.learn(&fault, caller, self.exchange.credential()) {
                    true => self.receipt.fail_with(&fault, Told::no_credential(true)),
                    false => self.receipt.fail(&fault),
                }
            });
            let message = match event? {
                Event::Response(response) => return Ok(Landing::Response(response)),
                Event::Notice(notification) => {
                    relay(asked, notification, floor, progress).map(Step::interim)
                }
                Event::Part(text) => Some(asked.outlet.part(&asked.id, &text)),
                Event::Ask(ask) if asked.era() == Era::New => {
                    self.asked_so_far += 1;
                    gathered.get_or_insert_with(|| Instant::now() + GATHER);
                    self.asks.push((format!("input-{}", self.asked_so_far).into(), ask));
                    None
                }
                Event::Ask(Ask { method, params, answer, .. }) => {
                    asked.session().filter(|_| asked.visit.streams).map(|session| {
                        let (client, reply) = oneshot::channel();
                        let (request, _question) = session.ask(method, params, client);
                        questions.push(Relayed { reply, server: answer, _question });
                        // A person's time to think is not the server's.
                        deadline = Instant::now() + INPUT_WAIT + self.timeout;
                        Step::interim(request)
                    })
                }
            };
            if let Some(message) = message {
                // A client that stops reading must not hold the call open.
                let stalled = |_| {
                    self.receipt
                        .fail(&Fault::unknown("timeout", "the client stopped reading its stream"))
                };
                Box::pin(timeout_at(deadline, asked.outlet.put(message))).await.map_err(stalled)?;
            }
        }
    }
}

/// The model can act on this, where "unavailable" would have it send the same again.
fn timed_out(timeout: Duration) -> Response {
    let text = format!(
        "The call took longer than {timeout:?}, so it was stopped and changed nothing. Ask for less."
    );
    Response { reply: Ok(perpro_upstream::error_result(&text)), status: None, era: Era::New }
}

/// A server's request that an older client has yet to answer.
struct Relayed {
    reply: oneshot::Receiver<Reply>,
    server: oneshot::Sender<Reply>,
    _question: Question,
}

async fn next_reply(open: &mut Vec<Relayed>) -> (Option<Reply>, oneshot::Sender<Reply>) {
    if open.is_empty() {
        std::future::pending::<()>().await;
    }
    let (reply, place, _) = select_all(open.iter_mut().map(|relayed| &mut relayed.reply)).await;
    (reply.ok(), open.swap_remove(place).server)
}

impl Drop for Flight {
    fn drop(&mut self) {
        if self.exchange.is_sent() {
            self.receipt.mark_sent();
        }
        if self.receipt.awaits_write()
            && let Some(answer) = self.exchange.abandon()
        {
            self.receipt.settle_later(answer, self.timeout + LAST_WORD, self.place.take());
        }
    }
}

impl Asked {
    /// Without a level, a new client gets no log and an old one whatever the server sends.
    pub(crate) fn wants_log(&self, params: &Object) -> bool {
        let wanted = self.session().map_or(self.level, |session| *session.level.lock());
        let level = params.get("level").and_then(|level| Level::parse(level));
        wanted.map_or(self.era() == Era::Old, |wanted| level.is_some_and(|level| level >= wanted))
    }
}

/// A new server counts from the start in each round, but progress on one request must rise.
fn relay(
    asked: &Asked,
    mut notification: Notification,
    floor: Option<f64>,
    highest: &mut Option<f64>,
) -> Option<Message> {
    let wanted = match &*notification.method {
        notice::PROGRESS => {
            notification.params.set(meta::PROGRESS_TOKEN, asked.progress_token.clone()?);
            let value = notification.params.number("progress");
            *highest = if value > *highest { value } else { *highest };
            floor.is_none() || value > floor
        }
        notice::LOG => asked.wants_log(&notification.params),
        _ => false,
    };
    (wanted && asked.visit.streams).then_some(Message::Notification(notification))
}
