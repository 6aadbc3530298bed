use perpro_core::{Digest, Identity};
use perpro_wire::Node;

use crate::condition::Facts;
use crate::{ConditionError, Effect, Rule, Target, TargetKind};

pub struct Policy {
    rules: Vec<Rule>,
    hash: Digest,
}

/// A decision, with the rule that made it.
#[derive(Debug)]
pub enum Verdict<'a> {
    Allow(&'a Rule),
    Deny(&'a Rule),
    /// A condition could not be evaluated, which refuses the call whatever its rule's effect.
    Error(&'a Rule, ConditionError),
    NoRule,
}

/// How one rule met one call.
#[derive(Debug)]
pub enum Explanation {
    Matched,
    /// This field did not match.
    Mismatch(&'static str),
    ConditionFalse,
    ConditionError(ConditionError),
}

/// The rules whose caller fields match one caller.
pub struct Standing<'a> {
    caller: &'a Identity,
    rules: Vec<(usize, &'a Rule)>,
}

impl Policy {
    /// `hash` names this set of rules in the evidence.
    pub fn new(rules: Vec<Rule>, hash: Digest) -> Self {
        Self { rules, hash }
    }

    pub fn hash(&self) -> Digest {
        self.hash
    }

    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    pub fn standing<'a>(&'a self, caller: &'a Identity) -> Standing<'a> {
        let rules =
            self.rules.iter().enumerate().filter(|(_, rule)| rule.who.check(caller).is_ok());
        Standing { caller, rules: rules.collect() }
    }

    pub fn explain(
        &self,
        caller: &Identity,
        target: &Target,
        arguments: Node<'_>,
    ) -> Vec<(&Rule, Explanation)> {
        let facts = Facts { caller, target, arguments: Some(arguments) };
        let explain = |rule: &Rule| match rule
            .who
            .check(caller)
            .and_then(|()| rule.what.check(target, rule.effect))
        {
            Err(field) => Explanation::Mismatch(field),
            Ok(()) => match holds(rule, &facts) {
                Ok(true) => Explanation::Matched,
                Ok(false) => Explanation::ConditionFalse,
                Err(error) => Explanation::ConditionError(error),
            },
        };
        self.rules.iter().map(|rule| (rule, explain(rule))).collect()
    }
}

fn holds(rule: &Rule, facts: &Facts<'_>) -> Result<bool, ConditionError> {
    rule.when.as_ref().map_or(Ok(true), |when| when.evaluate(facts))
}

impl<'a> Standing<'a> {
    pub fn decide(&self, target: &Target, arguments: Node<'_>) -> Verdict<'a> {
        self.judge(target, Some(arguments))
    }

    /// The best verdict that some arguments could get. What it does not allow is hidden.
    pub fn outlook(&self, target: &Target) -> Verdict<'a> {
        self.judge(target, None)
    }

    pub fn sees(&self, target: &Target) -> bool {
        matches!(self.outlook(target), Verdict::Allow(_))
    }

    /// Whether it is worth asking this upstream what it has of this kind.
    pub fn reaches(&self, upstream: &str, kind: TargetKind) -> bool {
        self.rules
            .iter()
            .any(|(_, rule)| rule.effect == Effect::Allow && rule.what.reaches(upstream, kind))
    }

    /// Callers with the same key see the same things, so they can share a filtered list.
    pub fn key(&self) -> Digest {
        let personal = self
            .rules
            .iter()
            .filter_map(|(_, rule)| rule.when.as_ref())
            .any(|when| when.reads_caller());
        let caller = if personal { format!("{:?}", self.caller) } else { String::new() };
        let places: Vec<u8> =
            self.rules.iter().flat_map(|(place, _)| place.to_le_bytes()).collect();
        Digest::of_parts([places.as_slice(), caller.as_bytes()])
    }

    fn judge(&self, target: &Target, arguments: Option<Node<'_>>) -> Verdict<'a> {
        let facts = Facts { caller: self.caller, target, arguments };
        let (mut allowed, mut failed) = (None, None);
        for &(_, rule) in
            self.rules.iter().filter(|(_, rule)| rule.what.check(target, rule.effect).is_ok())
        {
            let open =
                arguments.is_none() && rule.when.as_ref().is_some_and(|when| when.reads_call());
            match (holds(rule, &facts), rule.effect) {
                (Ok(true), Effect::Deny) => return Verdict::Deny(rule),
                (Err(error), _) if !open => failed = failed.or(Some(Verdict::Error(rule, error))),
                (Ok(true) | Err(_), Effect::Allow) => {
                    allowed = allowed.or(Some(Verdict::Allow(rule)))
                }
                (Ok(false), _) | (Err(_), Effect::Deny) => {}
            }
        }
        failed.or(allowed).unwrap_or(Verdict::NoRule)
    }
}
