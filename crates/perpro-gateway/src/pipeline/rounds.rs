//! Calls that stop to ask the client for input.

use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::future::try_join_all;
use http::StatusCode;
use jiff::Timestamp;
use parking_lot::Mutex;
use perpro_core::{Digest, Id, Owner};
use perpro_identity::Caller;
use perpro_wire::{Abilities, Method, Object, RpcError, meta, quote};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use uuid::Uuid;

use super::flight::Flight;
use super::{Permit, Stage};
use crate::Final;
use crate::asked::Asked;
use crate::refusal::{Refusal, Stop, Told};
use crate::seal::Handle;
use crate::tokens::from_now;

/// How long a client may take to answer.
pub(super) const INPUT_WAIT: Duration = Duration::from_secs(600);
const MOST_ROUNDS: u32 = 32;
/// Beyond this many, an owner's oldest waiting call is given up.
const WAITING_PER_OWNER: usize = 256;
const POLL_PAUSE: Duration = Duration::from_millis(250);

/// The gateway's `requestState`. Unless the call is parked, any replica can go on from it.
#[derive(Serialize, Deserialize)]
struct State {
    key: String,
    call: Uuid,
    operation: Option<Uuid>,
    number: u32,
    held_by: [u8; 32],
    until: Timestamp,
    parked: bool,
    /// The upstream's own.
    theirs: Option<String>,
}

impl Handle for State {
    const KIND: &'static str = "request state";
}

struct Waiting {
    key: String,
    caller: Caller,
    /// Its upstream, which a reload may have replaced.
    route: usize,
    until: Instant,
    parked: Box<Flight>,
}

/// The calls that an old server keeps open while a new client fetches their input.
#[derive(Default)]
pub(crate) struct Rounds(Mutex<HashMap<Owner, Vec<Waiting>>>);

impl Rounds {
    fn add(&self, owner: Owner, waiting: Waiting) {
        let mut all = self.0.lock();
        let own = all.entry(owner).or_default();
        own.push(waiting);
        if own.len() > WAITING_PER_OWNER {
            own.remove(0);
        }
    }

    fn take(&self, owner: Owner, key: &str) -> Option<Waiting> {
        self.0.lock().get_mut(&owner)?.extract_if(.., |waiting| waiting.key == key).next()
    }

    pub(crate) fn expire(&self) {
        let now = Instant::now();
        self.retain(|waiting| waiting.until > now);
    }

    pub(crate) fn forget(&self, revoked: impl Fn(&Caller) -> bool) {
        self.retain(|waiting| !revoked(&waiting.caller));
    }

    fn retain(&self, keep: impl Fn(&Waiting) -> bool) {
        self.0.lock().retain(|_, own| {
            own.retain(&keep);
            !own.is_empty()
        });
    }

    pub(crate) fn clear(&self) {
        self.0.lock().clear();
    }
}

/// One pass of a call through the pipeline. All rounds of a call share its id.
pub(super) struct Round {
    pub(super) call: Id,
    pub(super) operation: Option<Uuid>,
    pub(super) number: u32,
    held_by: Digest,
    /// `inputResponses` and the upstream's `requestState`, where there are any.
    pub(super) params: Object,
    pub(super) parked: Option<Box<Flight>>,
    pub(super) progress: Option<f64>,
}

/// One entry of `inputRequests`, from a request of the old era.
pub(crate) fn input_request(method: &str, mut params: Object) -> Bytes {
    params.remove("elicitationId");
    params.edit("_meta", |own| _ = own.remove(meta::PROGRESS_TOKEN));
    Object::new().with("method", quote(method)).with("params", params).into()
}

impl Round {
    pub(super) async fn begin(
        asked: &Asked,
        permit: &Permit<'_>,
        method: Method,
    ) -> Result<Self, Stop> {
        let mut round = Self {
            call: Id::generate(),
            operation: if method.takes_input() { asked.operation()? } else { None },
            number: 1,
            held_by: permit.held_by(),
            params: Object::new(),
            parked: None,
            progress: None,
        };
        let resumes = asked.params.given("requestState").is_some() && method.takes_input();
        // A held call cannot answer the server's questions before they are asked.
        let passes = asked.opened_link().is_none() && (resumes || permit.holds().is_empty());
        if let Some(responses) = asked.params.get("inputResponses").filter(|_| passes) {
            round.params.set("inputResponses", responses.clone());
        }
        if resumes { Box::pin(round.resume(asked, permit)).await } else { Ok(round) }
    }

    async fn resume(mut self, asked: &Asked, permit: &Permit<'_>) -> Result<Self, Stop> {
        let (gateway, owner) = (&asked.gateway, asked.visit.caller.owner());
        let invalid = |why| {
            Refusal::new(Told::error(RpcError::invalid_params(why)), "invalid_state")
                .about(&permit.resolved().target)
        };
        let spent = || {
            invalid(
                "The requestState is not valid for this request, was used already, or has expired",
            )
        };
        let state: Option<State> = asked
            .params
            .text("requestState")
            .and_then(|state| gateway.seal.open(&state, owner, permit.binding().as_bytes()));
        let state = state.filter(|state| state.until > Timestamp::now()).ok_or_else(spent)?;
        if state.parked {
            let waiting = gateway
                .rounds
                .take(owner, &state.key)
                .filter(|waiting| waiting.route == permit.resolved().route.id);
            let elsewhere = || {
                invalid(
                    "The call does not wait here, and is not sent again: it has ended, or waits on another replica",
                )
            };
            self.parked = Some(
                waiting
                    .ok_or_else(|| if gateway.store.is_shared() { elsewhere() } else { spent() })?
                    .parked,
            );
        // It is remembered for longer, since replicas' clocks differ.
        } else if !gateway
            .store
            .use_once(Digest::of(state.key.as_bytes()), from_now(2 * INPUT_WAIT))
            .await
            .map_err(super::approve::unstored)?
        {
            return Err(spent().into());
        }
        if let Some(theirs) = state.theirs {
            self.params.set("requestState", theirs);
        }
        Ok(Self {
            call: state.call.into(),
            operation: state.operation,
            number: state.number + 1,
            held_by: state.held_by.into(),
            ..self
        })
    }

    pub(super) fn stage(&self) -> Stage {
        if self.number == 1 { Stage::First(self.operation) } else { Stage::Later(self.held_by) }
    }

    /// Keeps an old server's call alive while a new client fetches the input.
    pub(super) fn park(
        mut self,
        asked: &Asked,
        permit: &Permit<'_>,
        flight: Flight,
    ) -> Result<Final, Stop> {
        flight.receipt.pause();
        let wanted = Object::new().with("inputRequests", flight.input_requests());
        self.parked = Some(Box::new(flight));
        self.hand_over(asked, permit, wanted)
    }

    /// Answers a new client with `input_required`.
    pub(super) fn hand_over(
        self,
        asked: &Asked,
        permit: &Permit<'_>,
        mut wanted: Object,
    ) -> Result<Final, Stop> {
        let (gateway, owner, key) =
            (&asked.gateway, asked.visit.caller.owner(), Id::generate().to_string());
        let theirs =
            wanted.given("requestState").map(|state| String::from_utf8_lossy(state).into_owned());
        let state = State {
            key: key.clone(),
            call: self.call.into(),
            operation: self.operation,
            number: self.number,
            held_by: *self.held_by.as_bytes(),
            until: from_now(INPUT_WAIT),
            parked: self.parked.is_some(),
            theirs,
        };
        let state = gateway.seal.close(&state, owner, permit.binding().as_bytes());
        wanted.set(
            "requestState",
            quote(&state.ok_or_else(|| self.give_up("The request state could not be sealed"))?),
        );
        wanted.set("resultType", r#""input_required""#);
        if let Some(parked) = self.parked {
            let (caller, route) = (asked.visit.caller.clone(), permit.resolved().route.id);
            gateway.rounds.add(
                owner,
                Waiting { key, caller, route, until: Instant::now() + INPUT_WAIT, parked },
            );
        }
        let result = super::results::stamp(asked, permit.resolved(), wanted);
        Ok(Final::new(StatusCode::OK, Some(asked.id.clone()), Ok(result)))
    }

    /// Asks an older client for what a new server wants, and makes ready for the next round.
    pub(super) async fn gather(&mut self, asked: &Asked, wanted: Object) -> Result<(), Stop> {
        if self.number >= MOST_ROUNDS {
            return Err(self.give_up("The server keeps asking for input"));
        }
        let (mut keys, mut answers, mut questions) = (Vec::new(), Vec::new(), Vec::new());
        for (key, request) in wanted.object("inputRequests").unwrap_or_default() {
            let request = Object::parse(&request).unwrap_or_default();
            let (method, mut params) = (
                request.text("method").unwrap_or_default(),
                request.object("params").unwrap_or_default(),
            );
            let able = Abilities::needed_for(&method, &params)
                .is_some_and(|needs| asked.capabilities.abilities().covers(needs));
            let session = asked.session().filter(|_| able && asked.visit.streams);
            let session = session.ok_or_else(|| {
                self.give_up("The server needs input that this client cannot be asked for")
            })?;
            if params.text("mode").is_some_and(|mode| mode == "url") {
                params.set("elicitationId", quote(&Id::generate().to_string()));
            }
            let (answer, answered) = oneshot::channel();
            let (request, question) = session.ask(method.into_owned(), params, answer);
            asked.outlet.say(&request).await;
            keys.push(key);
            questions.push(question);
            answers.push(async { answered.await.ok().and_then(Result::ok).ok_or(()) });
        }
        if keys.is_empty() {
            tokio::time::sleep(POLL_PAUSE).await;
        }
        let answers =
            tokio::time::timeout(INPUT_WAIT, try_join_all(answers)).await.ok().and_then(Result::ok);
        let answers = answers.ok_or_else(|| {
            self.give_up("The client did not give the input that the server asked for")
        })?;

        self.params = Object::new();
        if !keys.is_empty() {
            self.params.set(
                "inputResponses",
                keys.into_iter().zip(answers.into_iter().map(Bytes::from)).collect::<Object>(),
            );
        }
        if let Some(state) = wanted.given("requestState") {
            self.params.set("requestState", state.clone());
        }
        self.number += 1;
        Ok(())
    }

    /// The round's outcome stands as `input_required`, as when a new client never comes back.
    fn give_up(&self, why: &'static str) -> Stop {
        Stop::Settled(self.call, Told::error(RpcError::new(RpcError::INTERNAL, why)))
    }
}
