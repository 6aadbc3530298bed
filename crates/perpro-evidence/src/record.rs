use perpro_core::{Access, Digest, Id, Identity, Name, Posture, Qualified, RefusalCode};
use serde::Serialize;
use serde_json::value::RawValue;

use crate::Keyed;
use crate::member::{Member, members};

#[derive(Clone, Copy, Debug, Default, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Decision,
    Outcome,
    #[default]
    Refusal,
    Catalog,
    Definition,
    Token,
    Account,
    Approval,
    Start,
    Recovery,
    Reload,
    Retention,
    Key,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Allow,
    Deny,
    /// Held until a person decides.
    Approve,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
pub enum Outcome {
    Completed,
    Failed,
    /// Before it was sent.
    Cancelled,
    InputRequired,
    TaskStarted,
    Unknown,
}

impl Outcome {
    pub const ALL: [Self; 6] = [
        Self::Completed,
        Self::Failed,
        Self::Cancelled,
        Self::InputRequired,
        Self::TaskStarted,
        Self::Unknown,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::InputRequired => "input_required",
            Self::TaskStarted => "task_started",
            Self::Unknown => "unknown",
        }
    }
}

impl From<Outcome> for &'static str {
    fn from(outcome: Outcome) -> Self {
        outcome.as_str()
    }
}

/// What is known of whether a write happened.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Write {
    None,
    Committed,
    Unknown,
}

/// The fields that say who asked.
#[derive(Clone, Copy, Debug, Default)]
pub struct Asker<'a> {
    /// Written even when null: nobody was verified, or no person.
    pub subject: Option<&'a Qualified>,
    pub name: Option<&'a str>,
    pub actors: &'a [Qualified],
    pub client: Option<&'a Qualified>,
    pub credential: Option<&'a str>,
    pub workspace: Option<&'a Name>,
    pub context: Option<&'a Name>,
    pub mandate: Option<&'a str>,
}

impl<'a> Asker<'a> {
    pub fn new(identity: &'a Identity, credential: &'a str) -> Self {
        Self { credential: Some(credential), ..Self::of(identity) }
    }

    /// For an event in which no token was presented.
    pub fn of(identity: &'a Identity) -> Self {
        Self {
            subject: identity.subject(),
            mandate: identity.mandates().next().map(|mandate| &*mandate.id),
            name: identity.name.as_deref(),
            actors: &identity.actors,
            client: identity.client.as_ref(),
            credential: None,
            workspace: Some(&identity.workspace),
            context: identity.context.as_ref(),
        }
    }
}

/// Defines [`Record`], whose optional fields are left out when absent.
macro_rules! record {
    ($($(#[$doc:meta])* $field:ident: $type:ty,)*) => {
        /// One event. The log adds `v`, `stream`, `seq`, `time` and `prev`.
        #[derive(Clone, Debug, Default)]
        pub struct Record<'a> {
            pub kind: Kind,
            pub asker: Asker<'a>,
            $($(#[$doc])* pub $field: Option<$type>,)*
        }

        impl Record<'_> {
            fn write_optional(&self, out: &mut Vec<u8>) {
                members!(out, self, $($field)*);
            }
        }
    };
}

record! {
    call: Id,
    /// From 2, when a call is made again with the input that it asked for.
    round: u32,
    session: &'a str,
    source: &'a str,
    /// What the client said of itself.
    declared: &'a str,
    /// The id of the client's own trace.
    trace: &'a str,
    objective: &'a str,
    operation: uuid::Uuid,
    method: &'a str,
    upstream: &'a str,
    tool: &'a str,
    prompt: &'a str,
    resource: &'a str,
    access: Access,
    verdict: Verdict,
    code: RefusalCode,
    cause: &'a str,
    detail: &'a str,
    rule: &'a str,
    policy: Digest,
    approval: &'a str,
    approver: &'a str,
    approver_name: &'a str,
    posture: Posture,
    audience: &'a str,
    /// The audience of each hop of an exchange chain.
    hops: &'a [String],
    /// The one that failed, from 1, and its provider's error code.
    hop: u32,
    error: &'a str,
    arguments: Keyed,
    fields: &'a RawValue,
    values: &'a [Keyed],
    more_values: bool,
    outcome: Outcome,
    write: Write,
    /// The fields of a write's result that the operator chose.
    effect: &'a RawValue,
    micros: u64,
    /// Of a catalog or a definition.
    digest: Digest,
    before: Digest,
    /// The operating-system account that ran a command, or the caller of the admin API.
    operator: &'a str,
    /// Of a token, apart from whom it speaks for.
    created_by: &'a str,
    parent: &'a str,
}

impl Record<'_> {
    pub(crate) fn body(&self) -> Body {
        let (mut json, asker) = (Vec::with_capacity(640), &self.asker);
        let out = &mut json;
        out.extend_from_slice(br#"{"kind":"#);
        self.kind.write(out);
        out.extend_from_slice(br#","subject":"#);
        match asker.subject {
            Some(subject) => Member::write(&subject, out),
            None => out.extend_from_slice(b"null"),
        }
        members!(out, asker, name);
        if !asker.actors.is_empty() {
            out.extend_from_slice(br#","actors":"#);
            asker.actors.write(out);
        }
        members!(out, asker, client credential workspace context mandate);
        self.write_optional(out);
        out.push(b'}');
        Body(json)
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Body(Vec<u8>);

impl Body {
    pub(crate) fn members(&self) -> &[u8] {
        self.0.get(1..self.0.len().saturating_sub(1)).unwrap_or_default()
    }

    /// The same with the two fields of a folded refusal.
    pub(crate) fn folded(&self, call: Id, count: u64) -> Self {
        Self(
            [b"{", self.members(), format!(r#","call":"{call}","count":{count}}}"#).as_bytes()]
                .concat(),
        )
    }
}
