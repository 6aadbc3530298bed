//! What a record can be found by. The index and the filter both go by this one list.

use std::borrow::Cow;

use jiff::{SignedDuration, Timestamp};
use perpro_core::{Limits, SEPARATOR};
use perpro_wire::{Json, Node};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::Digests;

/// Their numbers are in the index, so a change here needs a new version of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Facet {
    /// Every record has it, with no text.
    Any,
    Call,
    Kind,
    Subject,
    /// One word of the name, in lower case.
    Name,
    Actor,
    Credential,
    Workspace,
    Context,
    Mandate,
    Upstream,
    /// With or without `upstream__`.
    Tool,
    Verdict,
    Cause,
    /// The caller was given a refusal code. It has no text.
    Told,
    Approval,
    Trace,
    /// A keyed digest, or no text for a record that could not hold them all.
    Value,
    Effect,
}

#[derive(Deserialize)]
pub(crate) struct Text<'a>(#[serde(borrow)] pub(crate) Cow<'a, str>);

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub(crate) struct Fields<'a> {
    pub(crate) time: Timestamp,
    pub(crate) kind: Option<Text<'a>>,
    pub(crate) subject: Option<Text<'a>>,
    pub(crate) workspace: Option<Text<'a>>,
    pub(crate) round: Option<u32>,
    pub(crate) count: Option<u64>,
    call: Option<Text<'a>>,
    name: Option<Text<'a>>,
    actors: Vec<Text<'a>>,
    credential: Option<Text<'a>>,
    context: Option<Text<'a>>,
    mandate: Option<Text<'a>>,
    upstream: Option<Text<'a>>,
    tool: Option<Text<'a>>,
    verdict: Option<Text<'a>>,
    cause: Option<Text<'a>>,
    code: Option<Text<'a>>,
    approval: Option<Text<'a>>,
    trace: Option<Text<'a>>,
    values: Vec<Text<'a>>,
    more_values: bool,
    effect: Option<&'a RawValue>,
}

fn words(name: &str) -> impl Iterator<Item = String> {
    name.split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
}

fn scalars(node: Node<'_>, each: &mut dyn FnMut(Facet, &str)) {
    node.as_str()
        .as_deref()
        .or(node.as_number())
        .into_iter()
        .for_each(|text| each(Facet::Effect, text));
    node.members()
        .map(|(_, value)| value)
        .chain(node.elements())
        .for_each(|child| scalars(child, each));
}

impl<'a> Fields<'a> {
    /// `None` for a torn or damaged line, which is `verify`'s to report.
    pub(crate) fn read(line: &'a [u8]) -> Option<Self> {
        serde_json::from_str(str::from_utf8(line.strip_suffix(b"\n")?).ok()?).ok()
    }

    pub(crate) fn terms(&self, mut each: impl FnMut(Facet, &str)) {
        let plain = [
            (Facet::Call, self.call.as_slice()),
            (Facet::Kind, self.kind.as_slice()),
            (Facet::Subject, self.subject.as_slice()),
            (Facet::Actor, &self.actors),
            (Facet::Credential, self.credential.as_slice()),
            (Facet::Workspace, self.workspace.as_slice()),
            (Facet::Context, self.context.as_slice()),
            (Facet::Mandate, self.mandate.as_slice()),
            (Facet::Upstream, self.upstream.as_slice()),
            (Facet::Tool, self.tool.as_slice()),
            (Facet::Verdict, self.verdict.as_slice()),
            (Facet::Cause, self.cause.as_slice()),
            (Facet::Approval, self.approval.as_slice()),
            (Facet::Trace, self.trace.as_slice()),
            (Facet::Value, &self.values),
        ];
        plain.iter().for_each(|(facet, texts)| texts.iter().for_each(|text| each(*facet, &text.0)));
        let flags = [
            (Facet::Any, true),
            (Facet::Told, self.code.is_some()),
            (Facet::Value, self.more_values),
        ];
        flags.iter().filter(|(_, set)| *set).for_each(|(facet, _)| each(*facet, ""));
        self.tool
            .iter()
            .filter_map(|tool| tool.0.split_once(SEPARATOR))
            .for_each(|(_, bare)| each(Facet::Tool, bare));
        self.name.iter().flat_map(|name| words(&name.0)).for_each(|word| each(Facet::Name, &word));
        let effect = self.effect.and_then(|raw| {
            Json::parse(raw.get().to_owned().into(), Limits::CEILING.json_depth).ok()
        });
        effect.iter().for_each(|json| scalars(json.root(), &mut each));
    }
}

#[derive(Debug, Default)]
pub struct Filter {
    /// A record needs one term of each.
    pub(crate) clauses: Vec<Vec<(Facet, String)>>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

impl Filter {
    /// A name matches by its words, whatever their case and order.
    pub fn and(self, facet: Facet, text: &str) -> Self {
        match facet {
            Facet::Name if words(text).next().is_some() => {
                words(text).fold(self, |filter, word| filter.and_any([(facet, &*word)]))
            }
            _ => self.and_any([(facet, text)]),
        }
    }

    pub fn and_any<'t>(mut self, terms: impl IntoIterator<Item = (Facet, &'t str)>) -> Self {
        self.clauses
            .push(terms.into_iter().map(|(facet, text)| (facet, text.to_owned())).collect());
        self
    }

    /// An effect is on an outcome, which has no verdict and follows only an `allow`.
    pub fn and_effect(self, effect: &str) -> Self {
        self.or_outcomes().and(Facet::Effect, effect)
    }

    fn or_outcomes(mut self) -> Self {
        let allowed = self
            .clauses
            .iter_mut()
            .filter(|clause| clause.contains(&(Facet::Verdict, "allow".into())));
        allowed.for_each(|clause| clause.push((Facet::Kind, "outcome".into())));
        self
    }

    /// Writes that had this among their arguments, or too many values to tell.
    pub fn and_value(self, digests: &Digests, value: &str) -> Self {
        self.and_any([
            (Facet::Value, digests.value(value.as_bytes()).hex().as_str()),
            (Facet::Value, ""),
        ])
    }

    /// Those, and the writes that had it in their effect.
    pub fn and_key(self, digests: &Digests, key: &str) -> Self {
        let mut filter = self.or_outcomes().and_value(digests, key);
        filter
            .clauses
            .last_mut()
            .into_iter()
            .for_each(|clause| clause.push((Facet::Effect, key.to_owned())));
        filter
    }

    pub(crate) fn overlaps(&self, (first, last): (Timestamp, Timestamp)) -> bool {
        self.since.is_none_or(|since| last >= since)
            && self.until.is_none_or(|until| first <= until)
    }

    pub(crate) fn admits(&self, record: &Fields<'_>) -> bool {
        let mut unmet: Vec<_> = self.clauses.iter().collect();
        record.terms(|facet, text| {
            unmet.retain(|clause| !clause.iter().any(|term| (term.0, &*term.1) == (facet, text)))
        });
        unmet.is_empty() && self.overlaps((record.time, record.time))
    }
}

/// The first and last instant of what a person typed: a time, a day in UTC, or an age.
pub fn moment(text: &str) -> Result<(Timestamp, Timestamp), &'static str> {
    let day = || {
        let start: Timestamp = format!("{text}T00:00:00Z").parse().ok()?;
        Some((
            start,
            start
                .checked_add(SignedDuration::from_hours(24) - SignedDuration::from_nanos(1))
                .ok()?,
        ))
    };
    let ago = || Timestamp::now().checked_sub(humantime::parse_duration(text).ok()?).ok();
    let instant = text.parse().ok().or_else(ago).map(|time| (time, time));
    instant.or_else(day).ok_or("write a time like 2027-01-31T09:00:00Z, a date, or an age like 2h")
}
