//! Obtains the credential, writes the decision, and sees to it that an outcome follows.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use perpro_broker::Source;
use perpro_core::{Credential, Id, Posture};
use perpro_evidence::{Asker, Durability, Kind, Outcome, Record, Verdict, Write, Written};
use perpro_identity::Caller;
use perpro_policy::Target;
use perpro_store::Posting;
use perpro_upstream::{Fault, Reach, Response};
use perpro_wire::Object;
use serde_json::json;
use serde_json::value::RawValue;
use uuid::Uuid;

use super::approve::Cleared;
use super::fields::{chosen, effect};
use super::spend::granted;
use super::trace::Trace;
use crate::Engine;
use crate::asked::Asked;
use crate::pipeline::Resolved;
use crate::refusal::{Refusal, Stop, Told, about};
use crate::route::Route;

/// A permitted request with the credential that it will present.
pub(crate) struct Brokered<'p, 'a> {
    permit: Cleared<'p, 'a>,
    source: &'a Source,
    posture: Posture,
    credential: Option<Credential>,
}

/// A request whose decision is in the evidence. Nothing else can be dispatched.
pub(crate) struct Committed<'a> {
    pub(super) asked: &'a Asked,
    pub(super) resolved: &'a Resolved,
    pub(crate) credential: Option<Credential>,
    pub(crate) receipt: Receipt,
    pub(super) trace: Trace,
    /// Whether a rule holds it, so that nothing may go with it that the approver did not see.
    pub(super) held: bool,
    _written: Written,
}

impl<'p, 'a> Cleared<'p, 'a> {
    pub(crate) async fn broker(
        self,
        deadline: tokio::time::Instant,
    ) -> Result<Brokered<'p, 'a>, Box<Refusal>> {
        let (Resolved { route, target, .. }, Asked { gateway, visit, .. }) =
            (self.resolved(), self.asked());
        let refuse = |failure| {
            self.asked()
                .no_credential(route, failure)
                .about(target)
                .with_arguments(self.arguments())
        };
        let (source, posture) = route.sources.choose(Some(&visit.caller)).map_err(refuse)?;
        self.asked().step("broker");
        let credential =
            gateway.broker.obtain(source, Some(&visit.caller), deadline).await.map_err(refuse)?;
        // A body can be sent slowly, and a catalog or a hop waited for.
        gateway.readmit(&visit.caller).await.map_err(|why| Refusal::lapsed(&why).about(target))?;
        Ok(Brokered { permit: self, source, posture, credential })
    }
}

impl<'a> Brokered<'_, 'a> {
    pub(crate) async fn commit(
        self,
        call: Id,
        round: u32,
        operation: Option<Uuid>,
    ) -> Result<Committed<'a>, Stop> {
        let (asked, resolved) = (self.permit.asked(), self.permit.resolved());
        let Resolved { route, target, .. } = resolved;
        asked.step("commit");
        let (gateway, round) = (&asked.gateway, Some(round).filter(|round| *round > 1));
        // Made before the waits, in which the client may leave.
        let mut receipt = Receipt {
            gateway: gateway.clone(),
            caller: asked.visit.caller.clone(),
            target: target.clone(),
            route: route.clone(),
            writes: target.access().is_write() && resolved.arguments.is_some(),
            started: Instant::now(),
            state: State::Undecided,
            call,
            round,
            operation,
        };
        if round.is_none()
            && let Some(claim) = self.permit.claim(call, operation)
        {
            granted(gateway.ledger.post(claim).await?).map_err(|refusal| {
                receipt.state = State::Settled;
                self.permit.refuse(match self.permit.approval() {
                    Some(approval) => refusal.awaiting(&approval.id, None),
                    None => refusal,
                })
            })?;
        }
        let trace = Trace::of(asked, call);
        let written = {
            let arguments = resolved.arguments.as_ref().map(|arguments| arguments.node());
            let writes = target.access().is_write();
            let values =
                arguments.filter(|_| writes).map(|arguments| gateway.digests.values(arguments));
            let fields = arguments.and_then(|arguments| chosen(arguments, &route.record));
            let approver = self.permit.approval().map(|approval| {
                let all: BTreeSet<_> = approval.votes.iter().map(|vote| &*vote.approver).collect();
                Vec::from_iter(all).join(", ")
            });
            let decision = Record {
                kind: Kind::Decision,
                call: Some(call),
                round,
                access: Some(target.access()),
                verdict: Some(Verdict::Allow),
                operation,
                objective: asked.identity().objective(),
                rule: Some(self.permit.rule()),
                approval: self.permit.approval().map(|approval| &*approval.id),
                approver: approver.as_deref(),
                trace: trace.joined(),
                posture: Some(self.posture),
                audience: self.source.audience(),
                hops: Some(self.source.audiences()).filter(|hops| !hops.is_empty()),
                arguments: self.permit.arguments(),
                fields: fields.as_deref(),
                values: values.as_ref().map(|(values, _)| &**values),
                more_values: values.as_ref().and_then(|(_, more)| more.then_some(true)),
                ..asked.record()
            };
            gateway.log.append(
                &about(target, decision),
                if writes { Durability::Disk } else { Durability::System },
            )
        };
        (receipt.state, receipt.started) = (State::Unsent, Instant::now());
        let written = written.await.inspect_err(|_| receipt.state = State::Undecided)?;
        Ok(Committed {
            asked,
            resolved,
            credential: self.credential,
            receipt,
            trace,
            held: !self.permit.holds().is_empty(),
            _written: written,
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// The evidence has no decision, but the operation id may have been taken.
    Undecided,
    Unsent,
    Sent,
    Settled,
}

/// Owes the evidence an outcome. Dropped unsettled, it records what is known of a cancellation.
pub(crate) struct Receipt {
    gateway: Arc<Engine>,
    caller: Caller,
    target: Arc<Target>,
    route: Arc<Route>,
    writes: bool,
    call: Id,
    round: Option<u32>,
    operation: Option<Uuid>,
    started: Instant,
    state: State,
}

impl Receipt {
    pub(super) fn call(&self) -> Id {
        self.call
    }

    pub(crate) fn mark_sent(&mut self) {
        if self.state == State::Unsent {
            self.state = State::Sent;
        }
    }

    /// For a call that goes on under the receipt of its next round.
    pub(super) fn hand_on(&mut self) {
        self.state = State::Settled;
    }

    /// Records the end of a round, while the call stays in flight.
    pub(super) fn pause(&self) {
        self.note(Outcome::InputRequired, Write::Unknown, Record::default());
    }

    /// For a call that the upstream answered.
    pub(crate) fn settle(&mut self, outcome: Outcome, cause: Option<&str>) -> Id {
        // A tool that reports an error may have done half of its work.
        self.end(outcome, Write::Unknown, Record { cause, ..Record::default() })
    }

    pub(crate) fn complete(&mut self, effect: Option<&RawValue>) {
        self.end(Outcome::Completed, Write::Committed, Record { effect, ..Record::default() });
    }

    /// For a tool's result, which may say that it failed. `inner` is where the effect is looked for.
    pub(super) fn answered(&mut self, result: &Object, inner: Option<&Object>) {
        if result.is_true("isError") {
            let atomic =
                self.route.upstream.settings().builtin().is_some_and(|builtin| builtin.is_atomic());
            self.end(
                Outcome::Failed,
                if atomic { Write::None } else { Write::Unknown },
                Record { cause: Some("tool_error"), ..Record::default() },
            );
        } else {
            let effect = inner
                .filter(|_| self.target.access().is_write())
                .and_then(|result| effect(result, &self.route.effect));
            self.complete(effect.as_deref());
        }
    }

    pub(super) fn awaits_write(&self) -> bool {
        self.writes && self.state == State::Sent
    }

    /// Records what became of a write whose caller has left.
    pub(super) fn settle_later(
        &mut self,
        answer: impl Future<Output = Result<Response, Fault>> + Send + 'static,
        patience: std::time::Duration,
        place: Option<tokio::sync::OwnedSemaphorePermit>,
    ) {
        if tokio::runtime::Handle::try_current().is_err() {
            return;
        }
        let mut receipt = Self {
            gateway: self.gateway.clone(),
            caller: self.caller.clone(),
            target: self.target.clone(),
            route: self.route.clone(),
            ..*self
        };
        self.hand_on();
        let (places, underway) =
            ((place, self.gateway.gates.linger(&self.caller)), self.gateway.underway.clone());
        self.gateway.underway.spawn(async move {
            let _places = places;
            let closing = async {
                underway.stopped().await;
                tokio::time::sleep(std::time::Duration::from_secs(1)).await
            };
            let answer = tokio::select! {
                answer = tokio::time::timeout(patience, answer) => answer,
                () = closing => return,
            };
            match answer {
                Ok(Ok(Response { reply: Ok(result), .. })) => {
                    receipt.answered(&result, Some(&result))
                }
                Ok(Err(fault)) if fault.reach != Reach::Unknown => receipt.unsend(),
                _ => {}
            }
        });
    }

    /// For a call that was stopped before it had any effect.
    pub(super) fn unsend(&mut self) {
        self.cancel(State::Unsent);
    }

    fn cancel(&mut self, state: State) {
        let (outcome, write) = match state {
            State::Undecided | State::Unsent => (Outcome::Cancelled, Write::None),
            State::Sent => (Outcome::Unknown, Write::Unknown),
            State::Settled => return,
        };
        self.end(outcome, write, Record { cause: Some("cancelled"), ..Record::default() });
    }

    fn end(&mut self, outcome: Outcome, write: Write, why: Record<'_>) -> Id {
        self.note(outcome, write, why);
        self.state = State::Settled;
        self.call
    }

    pub(crate) fn fail(&mut self, fault: &Fault) -> Stop {
        self.fail_with(fault, Told::fault(fault))
    }

    pub(crate) fn fail_with(&mut self, fault: &Fault, told: Told) -> Stop {
        tracing::warn!(upstream = self.target.upstream(), call = %self.call, "{}", perpro_core::Printable(fault));

        let (outcome, write) = if fault.reach == Reach::Unknown {
            (Outcome::Unknown, Write::Unknown)
        } else {
            (Outcome::Failed, Write::None)
        };
        self.note(
            outcome,
            write,
            Record {
                code: told.code(),
                cause: Some(fault.cause),
                detail: Some(&fault.detail),
                ..Record::default()
            },
        );
        self.state = State::Settled;
        Stop::Settled(self.call, told)
    }

    fn note(&self, outcome: Outcome, write: Write, why: Record<'_>) {
        let took = self.started.elapsed();
        let record = Record {
            kind: Kind::Outcome,
            asker: Asker::new(self.caller.identity(), self.caller.credential()),
            call: Some(self.call),
            round: self.round,
            operation: self.operation,
            outcome: Some(outcome),
            write: self.writes.then_some(write),
            micros: u64::try_from(took.as_micros()).ok(),
            ..why
        };
        if self.state != State::Undecided {
            self.route.meter.count(outcome, took);
            self.gateway.log.note(&about(&self.target, record));
        }
        if let Some(operation) = self.operation {
            let [outcome, write] = [json!(outcome), json!(write)]
                .map(|word| word.as_str().unwrap_or_default().to_owned());
            drop(self.gateway.ledger.post(Posting::Outcome {
                call: self.call.to_string(),
                operation: operation.to_string(),
                outcome,
                write,
            }));
        }
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        self.cancel(self.state);
    }
}
