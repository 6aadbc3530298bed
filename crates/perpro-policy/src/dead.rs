//! Finds rules that decide nothing. It may miss one, and never blames a live one.

use crate::{Condition, Effect, Patterns, Policy, Rule, TargetKind};

/// Whether all that `inner` admits, `outer` does too.
fn within<T: PartialEq>(inner: &Option<Vec<T>>, outer: &Option<Vec<T>>) -> bool {
    let among = |outer: &Vec<T>| {
        inner.as_ref().is_some_and(|inner| inner.iter().all(|one| outer.contains(one)))
    };
    outer.as_ref().is_none_or(among)
}

fn names_within(inner: &Option<Patterns>, outer: &Option<Patterns>) -> bool {
    inner.iter().all(|inner| outer.as_ref().is_some_and(|outer| outer.includes(inner)))
}

/// Whether `deny` matches every call that `rule` does.
fn overrules(deny: &Rule, rule: &Rule) -> bool {
    let ((who, what), (all, any)) = ((&rule.who, &rule.what), (&deny.who, &deny.what));
    let names = !what.names_nothing()
        && names_within(&what.tools, &any.tools)
        && names_within(&what.prompts, &any.prompts)
        && names_within(&what.resources, &any.resources);
    deny.effect == Effect::Deny
        && deny.when.is_none()
        && (who.deployment || !all.deployment)
        && within(&who.subjects, &all.subjects)
        && within(&who.issuers, &all.issuers)
        && within(&who.groups, &all.groups)
        && within(&who.actors, &all.actors)
        && within(&who.clients, &all.clients)
        && within(&who.scopes, &all.scopes)
        && within(&who.workspaces, &all.workspaces)
        && within(&what.upstreams, &any.upstreams)
        && within(&what.access, &any.access)
        && (names || any.names_nothing())
}

impl Policy {
    /// Why this rule can never take effect, if that can be told without a catalog.
    pub fn why_dead(&self, rule: &Rule, upstreams: &[&str]) -> Option<String> {
        let kinds = [TargetKind::Tool, TargetKind::Prompt, TargetKind::Resource];
        let reached = || {
            upstreams
                .iter()
                .flat_map(|name| kinds.map(|kind| (*name, kind)))
                .filter(|(name, kind)| rule.what.reaches(name, *kind))
        };
        let who = &rule.who;
        if rule.when.as_ref().is_some_and(Condition::never_holds) {
            return Some("its condition is always false".into());
        }
        if let (Some(subjects), Some(issuers)) = (&who.subjects, &who.issuers)
            && !subjects
                .iter()
                .any(|subject| issuers.iter().any(|issuer| issuer == subject.issuer()))
        {
            return Some("none of its subjects is of one of its issuers".into());
        }
        reached().next()?;
        if let Some(workspaces) = &who.workspaces
            && !reached()
                .any(|(name, _)| workspaces.iter().any(|workspace| self.serves(name, workspace)))
        {
            return Some("its upstreams serve none of its workspaces".into());
        }
        let allowed = |(name, kind)| {
            self.rules()
                .iter()
                .any(|other| other.effect == Effect::Allow && other.what.reaches(name, kind))
        };
        if rule.effect == Effect::Approve && !reached().any(allowed) {
            return Some("no `allow` covers what it names, and an `approve` grants nothing".into());
        }
        let deny = self
            .rules()
            .iter()
            .find(|deny| rule.effect != Effect::Deny && overrules(deny, rule))?;
        Some(format!("`{}` denies all that it matches", deny.name))
    }
}
