//! What a held call consists of, and how a decision on it is stored and recorded.

mod console;
mod webhook;

use std::time::Duration;

use perpro_core::{Identity, clip};
use perpro_evidence::{Asker, Durability, Kind, Log, Record};
use perpro_store::{Approval, Ballot, HELD, Request, Requirement, Store};
use perpro_wire::Method;
use serde::{Deserialize, Serialize};

use crate::tokens::{TokenError, from_now};
use crate::vault::Stored;
pub use console::Review;
pub use webhook::Webhook;

pub const LONGEST_NOTE: usize = 1000;

pub struct Settings {
    /// From the request to the run.
    pub lifetime: Duration,
    /// Of one that somebody decided on, and of its arguments.
    pub kept: Duration,
    /// For one subject.
    pub most_pending: usize,
    pub webhook: Option<Webhook>,
}

/// What will be sent.
#[derive(Serialize, Deserialize)]
pub struct Held {
    /// The upstream's own name or URI for it.
    pub name: String,
    /// The upstream's, and no more trusted than that.
    pub description: Option<String>,
    /// JSON, byte for byte.
    pub arguments: String,
}

impl Stored for Held {
    const KIND: &'static str = HELD;
}

impl Held {
    /// Each argument's name and its JSON, exactly as written but for the spacing between tokens.
    pub fn rows(&self) -> Vec<(String, String)> {
        let limit = perpro_core::Limits::CEILING.json_depth;
        match perpro_wire::Json::parse(self.arguments.clone().into(), limit) {
            Ok(json) => json
                .root()
                .members()
                .map(|(key, value)| (perpro_wire::legible(key), perpro_wire::legible(value)))
                .collect(),
            Err(_) => vec![(String::new(), perpro_core::Printable(&self.arguments).to_string())],
        }
    }
}

pub enum Decision {
    Approve,
    /// With a note for the agent.
    Deny(Option<String>),
}

pub(crate) enum Approver<'a> {
    /// The account that runs a command. It may decide anything.
    Operator(&'a str),
    Person(&'a Identity),
}

/// Nobody in a named group approves what they asked for, or acted in.
fn may_decide(person: &Identity, asker: &Identity, requirement: &Requirement) -> bool {
    let Some(subject) = person.subject().filter(|_| person.workspace == asker.workspace) else {
        return false;
    };
    let own = asker.subject() == Some(subject);
    match requirement.approvers.as_slice() {
        [] => own,
        groups => {
            !own && !asker.actors.contains(subject)
                && groups.iter().any(|group| person.groups.contains(group))
        }
    }
}

pub(crate) fn about<'a>(approval: &'a Approval, cause: &'a str) -> Record<'a> {
    let Request { method, target, .. } = &approval.request;
    Record {
        kind: Kind::Approval,
        asker: Asker::of(&approval.request.identity),
        approval: Some(&approval.id),
        tool: (method == Method::CallTool.as_str()).then_some(target),
        method: Some(method),
        cause: Some(cause),
        ..Record::default()
    }
}

/// `None` if nothing of it waits for this approver.
pub(crate) async fn decide(
    store: &Store,
    log: &Log,
    kept: Duration,
    approval: &Approval,
    approver: Approver<'_>,
    decision: &Decision,
) -> Result<Option<Approval>, TokenError> {
    let (approves, note) = match decision {
        Decision::Approve => (true, None),
        Decision::Deny(note) => {
            (false, note.as_deref().map(str::trim).filter(|note| !note.is_empty()))
        }
    };
    if note.is_some_and(|note| note.chars().count() > LONGEST_NOTE) {
        return Err(TokenError::Invalid(format!("a note has at most {LONGEST_NOTE} characters")));
    }
    let (name, person) = match approver {
        Approver::Operator(account) => (account, None),
        Approver::Person(person) => (person.principal.name(), Some(person)),
    };
    let may = |open: &Requirement| {
        person.is_none_or(|person| may_decide(person, &approval.request.identity, open))
    };
    let ballot = Ballot { approver: name, approves, note, kept: from_now(kept) };
    let Some((decided, rules)) = store.vote(&approval.id, &ballot, may).await? else {
        return Ok(None);
    };
    for rule in &rules {
        let record = Record {
            rule: Some(rule),
            approver: Some(name),
            approver_name: person.and_then(|person| person.name.as_deref()),
            operator: person.is_none().then_some(name),
            detail: note.map(|note| clip(note, crate::refusal::RECORDED)),
            ..about(&decided, if approves { "approved" } else { "denied" })
        };
        log.append(&record, Durability::Disk).await?;
    }
    Ok(Some(decided))
}
