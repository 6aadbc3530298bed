//! Holds a call that an `approve` rule matches, until a person has approved exactly that call.

use std::ops::Deref;

use perpro_core::{Digest, Id, Identity, RefusalCode, clip};
use perpro_evidence::{Durability, Record, Unrecorded};
use perpro_policy::TargetKind;
use perpro_store::{Approval, ApprovalState, Asking, Request, Requirement, StoreError};
use perpro_wire::{Object, quote};
use uuid::Uuid;

use super::Permit;
use super::spend::granted;
use crate::approvals::{self, Held};
use crate::refusal::{RECORDED, Refusal, Stop, Told, about};
use crate::tokens::from_now;

/// Proof that no rule holds this request, or that it has been approved.
pub(crate) struct Cleared<'p, 'a> {
    permit: &'p Permit<'a>,
    /// Yet to be spent.
    approval: Option<Box<Approval>>,
}

/// How far a call has come.
#[derive(Clone, Copy)]
pub(crate) enum Stage {
    First(Option<Uuid>),
    /// With [`Permit::held_by`] of its first round.
    Later(Digest),
}

impl<'a> Deref for Cleared<'_, 'a> {
    type Target = Permit<'a>;

    fn deref(&self) -> &Permit<'a> {
        self.permit
    }
}

impl Cleared<'_, '_> {
    pub(super) fn approval(&self) -> Option<&Approval> {
        self.approval.as_deref()
    }
}

pub(super) fn unstored(error: StoreError) -> Unrecorded {
    tracing::error!("a call is refused, since {error}");
    Unrecorded
}

impl<'a> Permit<'a> {
    /// Names the rules that hold it.
    pub(super) fn held_by(&self) -> Digest {
        match self.holds() {
            [] => Digest::default(),
            holds => Digest::of_parts(
                holds.iter().map(|rule| format!("{:?}", (&rule.name, &rule.approvers))),
            ),
        }
    }

    pub(crate) async fn approve(&self, stage: Stage) -> Result<Cleared<'_, 'a>, Stop> {
        let approval = match stage {
            _ if self.holds().is_empty() => None,
            Stage::First(operation) => {
                Some(Box::new(Box::pin(self.seek_approval(operation)).await?))
            }
            Stage::Later(held_by) if held_by == self.held_by() => None,
            Stage::Later(_) => {
                let sentence = "This call has come to need an approval since it began, so it does not go on. Start it again.";
                return Err(self.refuse(Refusal::new(
                    Told::plain(RefusalCode::Denied, sentence),
                    "not_approved",
                )));
            }
        };
        Ok(Cleared { permit: self, approval })
    }

    pub(super) fn refuse(&self, refusal: Box<Refusal>) -> Stop {
        refusal.about(&self.resolved().target).with_arguments(self.arguments()).into()
    }

    async fn seek_approval(&self, operation: Option<Uuid>) -> Result<Approval, Stop> {
        let (asked, resolved) = (self.asked(), self.resolved());
        let store = &asked.gateway.store;
        // A repeat of what ran must not ask anybody again.
        if let Some(operation) = operation {
            granted(store.operation(&self.operation(operation)).await.map_err(unstored)?)
                .map_err(|refusal| self.refuse(refusal))?;
        }
        let definition = resolved.entry.as_ref().map(|entry| entry.digest).unwrap_or_default();
        let parts = [self.binding(), definition, self.held_by()];
        let owner = asked.visit.caller.owner();
        let binding =
            Digest::of_parts(parts.iter().map(Digest::as_bytes).chain([owner.as_bytes()]))
                .to_string();
        let approval = match store.standing_approval(&binding).await.map_err(unstored)? {
            Some(approval) => approval,
            None => self.ask_approval(&binding).await?,
        };
        match approval.state {
            ApprovalState::Approved => Ok(approval),
            _ => Err(self.refuse(self.unapproved(&approval))),
        }
    }

    async fn ask_approval(&self, binding: &str) -> Result<Approval, Stop> {
        let (asked, resolved) = (self.asked(), self.resolved());
        let (gateway, target, record) = (&asked.gateway, &resolved.target, asked.record());
        let given = resolved.arguments.as_ref().map(|arguments| arguments.node());
        let held = Held {
            name: resolved.name.clone(),
            description: resolved.entry.as_ref().and_then(|entry| {
                Some(Object::parse(&entry.raw)?.text("description")?.into_owned())
            }),
            arguments: String::from_utf8_lossy(given.map_or(b"{}", |given| given.raw()))
                .into_owned(),
        };
        let requirements = self
            .holds()
            .iter()
            .map(|rule| Requirement { rule: rule.name.clone(), approvers: rule.approvers.clone() });
        let request = Request {
            identity: bare(asked.identity()),
            method: record.method.unwrap_or_default().to_owned(),
            target: clip(target.full_name(), RECORDED).to_owned(),
            declared: record.declared.map(String::from),
            requirements: requirements.collect(),
        };
        // Nobody's own record, so that revoking the subject leaves it for the auditors.
        let held = gateway
            .vault
            .seal(Id::generate().to_string(), None, &held, from_now(gateway.approvals.lifetime))
            .map_err(unstored)?;
        let approval = match gateway
            .store
            .ask_approval(binding, request, &held, gateway.approvals.most_pending)
            .await
            .map_err(unstored)?
        {
            Asking::New(approval) => approval,
            Asking::Known(approval) => return Ok(approval),
            Asking::TooMany => {
                let sentence = "Too many calls wait for approval already, so this one was not put to anybody. Wait until some are decided.";
                return Err(self.refuse(Refusal::new(
                    Told::plain(RefusalCode::RateLimited, sentence),
                    "too_many_approvals",
                )));
            }
        };
        let requested = Record {
            asker: record.asker,
            source: record.source,
            arguments: self.arguments(),
            ..approvals::about(&approval, "requested")
        };
        let written = gateway.log.append(&about(target, requested), Durability::System);
        if let Some(webhook) = &gateway.approvals.webhook {
            // A resource's URI is its argument.
            let named = if target.kind() == TargetKind::Resource {
                target.upstream()
            } else {
                &approval.request.target
            };
            webhook.send(&gateway.http, &approval, named, &gateway.approval_url(&approval.id));
        }
        written.await?;
        Ok(approval)
    }

    fn unapproved(&self, approval: &Approval) -> Box<Refusal> {
        let url = self.asked().gateway.approval_url(&approval.id);
        let facts = Object::new().with("approval", quote(&approval.id));
        let denial = approval.votes.iter().find(|vote| !vote.approves);
        let rule = denial.map(|vote| &vote.rule).or(approval.open().next().map(|open| &open.rule));
        let (told, cause) = if let Some(denial) = denial {
            let said =
                denial.note.as_ref().map(|note| format!(" They said: {note}")).unwrap_or_default();
            let sentence = format!(
                "A person denied this call, so it did not run. Do not repeat it unchanged.{said}"
            );
            let facts =
                denial.note.iter().fold(facts, |facts, note| facts.with("note", quote(note)));
            (Told::Code(RefusalCode::Denied, sentence, facts), "approval_denied")
        } else {
            let who = if approval.open().all(|open| open.approvers.is_empty()) {
                "open"
            } else {
                "have an approver open"
            };
            let sentence = format!(
                "This call needs a person's approval, so it has not run yet. Ask the user to {who} {url} and then send the same call again, with the same arguments."
            );
            (
                Told::Code(RefusalCode::ApprovalRequired, sentence, facts.with("url", quote(&url))),
                "approval_pending",
            )
        };
        Refusal::new(told, cause).awaiting(&approval.id, rule.map(String::as_str))
    }
}

/// Without the issuer's claims, which no approver needs.
fn bare(identity: &Identity) -> Identity {
    let parent = identity.parent.as_deref().map(|parent| bare(parent).into());
    Identity { claims: "{}".into(), parent, ..identity.clone() }
}
