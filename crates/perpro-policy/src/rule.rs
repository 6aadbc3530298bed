use perpro_core::{Access, DELEGATE, Identity, Name, Qualified};

use crate::{Condition, Patterns, Target, TargetKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Allow,
    Deny,
    /// Holds what an `allow` lets through until a person decides.
    Approve,
}

impl Effect {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Deny => "deny",
            Self::Approve => "approve",
        }
    }
}

#[derive(Debug)]
pub struct Rule {
    pub name: String,
    pub effect: Effect,
    pub who: Who,
    pub what: What,
    pub when: Option<Condition>,
    /// The groups that may approve. With none, the subject does.
    pub approvers: Vec<Qualified>,
}

impl Rule {
    /// Whether its target fields match.
    pub fn covers(&self, target: &Target) -> bool {
        self.what.check(target, self.effect).is_ok()
    }
}

/// The caller fields of a rule. An absent one matches anybody.
#[derive(Debug, Default)]
pub struct Who {
    pub subjects: Option<Vec<Qualified>>,
    pub issuers: Option<Vec<String>>,
    pub groups: Option<Vec<Qualified>>,
    pub actors: Option<Vec<Qualified>>,
    pub clients: Option<Vec<Qualified>>,
    pub scopes: Option<Vec<String>>,
    pub workspaces: Option<Vec<Name>>,
    /// Only deployment tokens. Without it, an `allow` admits none.
    pub deployment: bool,
}

/// The target fields of a rule. Naming tools, prompts or resources leaves out the other kinds.
#[derive(Debug, Default)]
pub struct What {
    pub upstreams: Option<Vec<String>>,
    pub tools: Option<Patterns>,
    pub prompts: Option<Patterns>,
    pub resources: Option<Patterns>,
    pub access: Option<Vec<Access>>,
}

/// The name of a field that does not match.
pub(crate) type Mismatch = &'static str;

fn require<T>(
    field: Mismatch,
    listed: &Option<Vec<T>>,
    has: impl Fn(&T) -> bool,
) -> Result<(), Mismatch> {
    listed.as_ref().is_none_or(|entries| entries.iter().any(has)).then_some(()).ok_or(field)
}

impl Who {
    pub(crate) fn check(&self, caller: &Identity, effect: Effect) -> Result<(), Mismatch> {
        let deployment = caller.subject().is_none();
        if self.deployment != deployment && (self.deployment || effect == Effect::Allow) {
            return Err("deployment");
        }
        require("subjects", &self.subjects, |subject| Some(subject) == caller.subject())?;
        require("issuers", &self.issuers, |issuer| Some(&**issuer) == caller.issuer())?;
        require("groups", &self.groups, |group| caller.groups.contains(group))?;
        require("actors", &self.actors, |actor| {
            actor.issuer() != DELEGATE && caller.actors.contains(actor)
        })?;
        require("clients", &self.clients, |client| caller.client.as_ref() == Some(client))?;
        require("scopes", &self.scopes, |scope| caller.scopes.contains(scope))?;
        require("workspaces", &self.workspaces, |workspace| *workspace == caller.workspace)
    }
}

impl What {
    pub(crate) fn names_nothing(&self) -> bool {
        self.tools.is_none() && self.prompts.is_none() && self.resources.is_none()
    }

    fn patterns(&self, kind: TargetKind) -> (Mismatch, Option<&Patterns>) {
        match kind {
            TargetKind::Tool => ("tools", self.tools.as_ref()),
            TargetKind::Prompt => ("prompts", self.prompts.as_ref()),
            TargetKind::Resource => ("resources", self.resources.as_ref()),
        }
    }

    pub(crate) fn check(&self, target: &Target, effect: Effect) -> Result<(), Mismatch> {
        require("upstreams", &self.upstreams, |upstream| upstream == target.upstream())?;
        let (field, patterns) = self.patterns(target.kind());
        let named = patterns.is_some_and(|patterns| {
            let mut loose = target.loose_names.iter().filter(|_| effect != Effect::Allow);
            patterns.matches(target.full_name()) || loose.any(|name| patterns.matches(name))
        });
        if !named && !self.names_nothing() {
            return Err(field);
        }
        // What destroys also writes.
        let destroys = target.access() == Access::Destructive;
        require("access", &self.access, |access| {
            *access == target.access() || (*access == Access::Write && destroys)
        })
    }

    /// Whether something of this kind at this upstream could match.
    pub fn reaches(&self, upstream: &str, kind: TargetKind) -> bool {
        let named = self.patterns(kind).1.is_some_and(|patterns| patterns.reach(upstream));
        (named || self.names_nothing())
            && require("", &self.upstreams, |name| name == upstream).is_ok()
    }
}
