use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock};

use perpro_core::{Digest, Id, Identity, Memo, Name, Principal};
use perpro_wire::Node;

use crate::condition::Facts;
use crate::{Bounds, ConditionError, Effect, Rule, Target, TargetKind};

/// Sets of rules are bits, remembered for each caller, target and upstream, so that a call pays only
/// for the rules that concern it.
pub struct Policy {
    id: Id,
    /// By upstream and kind, the `allow` rules that could match there.
    reaching: RwLock<BTreeMap<String, [Vec<u64>; 3]>>,
    rules: Vec<Rule>,
    /// The upstreams that serve only some workspaces.
    confined: BTreeMap<String, Vec<Name>>,
    hash: Digest,
}

/// A decision, with the rule that made it.
#[derive(Debug)]
pub enum Verdict<'a> {
    Allow(&'a Rule),
    /// Allowed by the first, once a person has approved for each of the others.
    Approve(&'a Rule, Vec<&'a Rule>),
    Deny(&'a Rule),
    /// A condition could not be evaluated, which refuses the call whatever its rule's effect.
    Error(&'a Rule, ConditionError),
    NoRule,
    /// It lies beyond what this caller can have, whatever the rules say.
    Beyond {
        cause: &'static str,
        detail: &'static str,
    },
}

impl<'a> Verdict<'a> {
    /// As a rule's effect.
    pub fn effect(&self) -> Effect {
        match self {
            Self::Allow(_) => Effect::Allow,
            Self::Approve(..) => Effect::Approve,
            _ => Effect::Deny,
        }
    }

    /// The rule that settled it, and how, in words.
    pub fn reason(&self) -> (Option<&'a Rule>, String) {
        match self {
            Self::Allow(rule) => (Some(rule), format!("allowed by `{}`", rule.name)),
            Self::Approve(_, holds) => {
                let names: Vec<_> = holds.iter().map(|rule| &*rule.name).collect();
                (holds.first().copied(), format!("held for approval by `{}`", names.join("`, `")))
            }
            Self::Deny(rule) => (Some(rule), format!("denied by `{}`", rule.name)),
            Self::Error(rule, error) => (
                Some(rule),
                format!("the condition of `{}` has no answer: {}", rule.name, error.kind),
            ),
            Self::NoRule => (None, "no rule allows it".into()),
            Self::Beyond { detail, .. } => (None, (*detail).into()),
        }
    }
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
    policy: &'a Policy,
    caller: &'a Identity,
    /// For the whole lineage. This caller's start at `start`.
    bits: Arc<[u64]>,
    start: usize,
    /// A delegated call must pass as each of its ancestors too.
    parent: Option<Box<Standing<'a>>>,
}

impl Policy {
    /// `hash` names this set of rules in the evidence.
    pub fn new(rules: Vec<Rule>, hash: Digest, confined: BTreeMap<String, Vec<Name>>) -> Self {
        Self { id: Id::generate(), reaching: RwLock::default(), rules, confined, hash }
    }

    pub fn hash(&self) -> Digest {
        self.hash
    }

    pub fn serves(&self, upstream: &str, workspace: &Name) -> bool {
        self.confined.get(upstream).is_none_or(|workspaces| workspaces.contains(workspace))
    }

    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    fn bits(&self, has: impl Fn(&Rule) -> bool) -> impl Iterator<Item = u64> {
        self.rules.chunks(64).map(move |rules| {
            rules.iter().rev().fold(0, |word, rule| word << 1 | u64::from(has(rule)))
        })
    }

    pub fn standing<'a>(&'a self, caller: &'a Identity) -> Standing<'a> {
        self.remembered_standing(caller, &Memo::default())
    }

    /// `memo` must serve this identity alone.
    pub fn remembered_standing<'a>(&'a self, caller: &'a Identity, memo: &Memo) -> Standing<'a> {
        let own =
            |caller: &'a Identity| self.bits(|rule| rule.who.check(caller, rule.effect).is_ok());
        self.stand(caller, memo.get(self.id, || caller.lineage().flat_map(own).collect()), 0)
    }

    fn stand<'a>(&'a self, caller: &'a Identity, bits: Arc<[u64]>, start: usize) -> Standing<'a> {
        let next = start + self.rules.len().div_ceil(64);
        let parent =
            caller.parent.as_deref().map(|parent| Box::new(self.stand(parent, bits.clone(), next)));
        Standing { policy: self, caller, bits, start, parent }
    }

    fn allows_at(&self, upstream: &str, kind: TargetKind, among: &[u64]) -> bool {
        let meets = |kinds: &[Vec<u64>; 3]| {
            kinds
                .get(kind as usize)
                .is_some_and(|bits| bits.iter().zip(among).any(|(a, b)| a & b != 0))
        };
        if let Some(kinds) =
            self.reaching.read().unwrap_or_else(PoisonError::into_inner).get(upstream)
        {
            return meets(kinds);
        }
        let kinds = [TargetKind::Tool, TargetKind::Prompt, TargetKind::Resource].map(|kind| {
            self.bits(|rule| rule.effect == Effect::Allow && rule.what.reaches(upstream, kind))
                .collect()
        });
        meets(
            self.reaching
                .write()
                .unwrap_or_else(PoisonError::into_inner)
                .entry(upstream.into())
                .or_insert(kinds),
        )
    }

    pub fn explain(
        &self,
        caller: &Identity,
        target: &Target,
        arguments: Node<'_>,
    ) -> Vec<(&Rule, Explanation)> {
        let explain = |rule: &Rule| match rule
            .who
            .check(caller, rule.effect)
            .and_then(|()| rule.what.check(target, rule.effect))
        {
            Err(field) => Explanation::Mismatch(field),
            Ok(()) => match holds(rule, &mut Facts::new(caller, target, Some(arguments))) {
                Ok(Some(true)) => Explanation::Matched,
                Ok(_) => Explanation::ConditionFalse,
                Err(error) => Explanation::ConditionError(error),
            },
        };
        self.rules.iter().map(|rule| (rule, explain(rule))).collect()
    }
}

fn holds<'a>(rule: &'a Rule, facts: &mut Facts<'a>) -> Result<Option<bool>, ConditionError> {
    rule.when.as_ref().map_or(Ok(Some(true)), |when| when.holds(facts))
}

impl<'a> Standing<'a> {
    fn own(&self) -> &[u64] {
        self.bits
            .get(self.start..self.start + self.policy.rules.len().div_ceil(64))
            .unwrap_or_default()
    }

    /// This caller's rules that are among these, in order.
    fn rules(&self, among: &[u64]) -> impl Iterator<Item = &'a Rule> {
        let words =
            self.own().iter().zip(among).map(|(a, b)| a & b).zip(self.policy.rules.chunks(64));
        words.flat_map(|(word, rules)| {
            let rests = std::iter::successors(Some(word), |rest| Some(rest & rest.checked_sub(1)?));
            rests.filter_map(move |rest| rules.get(rest.trailing_zeros() as usize))
        })
    }

    pub fn decide(&self, target: &Target, arguments: Node<'_>) -> Verdict<'a> {
        let mut holds = Vec::new();
        match self.judge(target, Some(arguments), &mut holds) {
            Verdict::Allow(rule) if !holds.is_empty() => Verdict::Approve(rule, holds),
            verdict => verdict,
        }
    }

    /// The best verdict that some arguments could get. What it does not allow is hidden.
    pub fn outlook(&self, target: &Target) -> Verdict<'a> {
        self.judge(target, None, &mut Vec::new())
    }

    pub fn sees(&self, target: &Target) -> bool {
        matches!(self.outlook(target), Verdict::Allow(_))
    }

    /// Whether it is worth asking this upstream what it has of this kind.
    pub fn reaches(&self, upstream: &str, kind: TargetKind) -> bool {
        let within =
            |mandate| Bounds::of(mandate).is_some_and(|bounds| bounds.reaches(upstream, kind));
        self.serves(upstream)
            && self.policy.allows_at(upstream, kind, self.own())
            && self.caller.mandate.as_deref().is_none_or(within)
            && self.parent.as_ref().is_none_or(|parent| parent.reaches(upstream, kind))
    }

    /// Callers with the same key see the same things, so they can share a filtered list.
    pub fn key(&self) -> Digest {
        let mandate = self.caller.mandate.as_deref();
        let personal = self
            .rules(self.own())
            .filter_map(|rule| rule.when.as_ref())
            .any(|when| when.reads_caller())
            || mandate.and_then(Bounds::of).is_some_and(Bounds::reads_caller);
        let caller = if personal { format!("{:?}", self.caller) } else { String::new() };
        let terms = mandate
            .map(|mandate| format!("{:?}", (&mandate.terms.tools, &mandate.terms.when)))
            .unwrap_or_default();
        let places: Vec<u8> = self.own().iter().flat_map(|word| word.to_le_bytes()).collect();
        let parent = self.parent.as_ref().map(|parent| parent.key()).unwrap_or_default();
        let (workspace, read_only) =
            (self.caller.workspace.as_str(), [u8::from(self.is_read_only())]);
        Digest::of_parts([
            &*places,
            caller.as_bytes(),
            terms.as_bytes(),
            parent.as_bytes(),
            workspace.as_bytes(),
            &read_only,
        ])
    }

    fn serves(&self, upstream: &str) -> bool {
        self.policy.serves(upstream, &self.caller.workspace)
    }

    fn is_read_only(&self) -> bool {
        matches!(self.caller.principal, Principal::Deployment { read_only: true, .. })
    }

    /// Adds the `approve` rules that match to `held_by`.
    fn judge(
        &self,
        target: &Target,
        arguments: Option<Node<'_>>,
        held_by: &mut Vec<&'a Rule>,
    ) -> Verdict<'a> {
        let mut facts = Facts::new(self.caller, target, arguments);
        if !self.serves(target.upstream()) {
            return Verdict::Beyond {
                cause: "other_workspace",
                detail: "the upstream does not serve this workspace",
            };
        }
        if self.is_read_only() && target.access().is_write() {
            return Verdict::Beyond { cause: "read_only_token", detail: "the token only reads" };
        }
        let verdict = self.by_rules(&mut facts, held_by);
        if !matches!(verdict, Verdict::Allow(_)) {
            return verdict;
        }
        let within = |mandate| {
            Bounds::of(mandate).ok_or("the mandate's terms are unusable")?.check(&mut facts)
        };
        if let Some(Err(detail)) = self.caller.mandate.as_deref().map(within) {
            return Verdict::Beyond { cause: "outside_mandate", detail };
        }
        match self.parent.as_ref().map(|parent| parent.judge(target, arguments, held_by)) {
            None | Some(Verdict::Allow(_)) => verdict,
            Some(refusal) => refusal,
        }
    }

    fn by_rules<'f>(&self, facts: &mut Facts<'f>, held_by: &mut Vec<&'a Rule>) -> Verdict<'a>
    where
        'a: 'f,
    {
        let target = facts.target;
        let (mut allowed, mut failed) = (None, None);
        let covering = target
            .covered_by
            .get(self.policy.id, || self.policy.bits(|rule| rule.covers(target)).collect());
        for rule in self.rules(&covering) {
            match (holds(rule, facts), rule.effect) {
                (Ok(Some(true)), Effect::Deny) => return Verdict::Deny(rule),
                (Err(error), _) => failed = failed.or(Some(Verdict::Error(rule, error))),
                (Ok(Some(true) | None), Effect::Allow) => {
                    allowed = allowed.or(Some(Verdict::Allow(rule)))
                }
                (Ok(Some(true)), Effect::Approve)
                    if held_by.iter().all(|known| known.name != rule.name) =>
                {
                    held_by.push(rule)
                }
                _ => {}
            }
        }
        failed.or(allowed).unwrap_or(Verdict::NoRule)
    }
}
