//! The variables of a condition as CEL values.

use std::borrow::Cow;
use std::collections::HashMap;
use std::time::SystemTime;

use cel::common::types::{
    CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString, CelTimestamp,
    CelUInt,
};
use cel::common::value::Val;
use chrono::{DateTime, Utc};
use perpro_core::{Identity, Limits, Name, Qualified};
use perpro_wire::{Json, Kind, Node};

use super::ConditionError;
use super::prepare::Need;
use crate::Target;

pub(super) const CALLER_FIELDS: [&str; 9] =
    ["subject", "issuer", "groups", "actors", "client", "scopes", "workspace", "context", "claims"];
pub(super) const TOOL_FIELDS: [&str; 4] = ["name", "upstream", "access", "kind"];

type Value<'a> = Box<dyn Val + 'a>;

fn string<'a>(text: impl Into<Cow<'a, str>>) -> Value<'a> {
    Box::new(CelString::from(text.into()))
}

fn strings<'a>(texts: impl Iterator<Item = &'a str>) -> Value<'a> {
    Box::new(CelList::from(texts.map(string).collect::<Vec<_>>()))
}

fn map<'a>(members: Vec<(Cow<'a, str>, Value<'a>)>) -> Value<'a> {
    let members =
        members.into_iter().map(|(key, value)| (CelMapKey::String(CelString::from(key)), value));
    Box::new(CelMap::from(members.collect::<HashMap<_, _>>()))
}

pub(super) fn json<'a>(node: Node<'a>, need: &Need) -> Result<Value<'a>, ConditionError> {
    if need.is_misspelt_in(node) {
        let kind = "a key differs only by case from one that it reads";
        return Err(ConditionError { kind, detail: kind.into() });
    }
    convert(node, need, &|text| text)
}

/// `keep` gives each string the lifetime that the result needs.
fn convert<'a, 'v>(
    node: Node<'a>,
    need: &Need,
    keep: &impl Fn(Cow<'a, str>) -> Cow<'v, str>,
) -> Result<Value<'v>, ConditionError> {
    Ok(match (node.kind(), need) {
        (Kind::Object, _) => {
            let mut members = Vec::new();
            for (key, value) in node.members() {
                let key = key.as_str().unwrap_or_default();
                if let Some(need) = need.member(&key) {
                    members.push((keep(key), convert(value, need, keep)?));
                }
            }
            map(members)
        }
        (Kind::Null, _) | (_, Need::Members(_)) => Box::new(CelNull),
        (Kind::Array, _) => {
            let elements = node.elements().map(|element| convert(element, need, keep));
            Box::new(CelList::from(elements.collect::<Result<Vec<_>, _>>()?))
        }
        (Kind::String, _) => string(keep(node.as_str().unwrap_or_default())),
        (Kind::Bool, _) => Box::new(CelBool::from(node.as_bool() == Some(true))),
        (Kind::Number, _) => number(node.as_number().unwrap_or_default())?,
    })
}

/// The rule must see the number that the upstream will, or none.
fn number(digits: &str) -> Result<Value<'static>, ConditionError> {
    if let Ok(whole) = digits.parse::<i64>() {
        return Ok(Box::new(CelInt::from(whole)));
    }
    if let Ok(whole) = digits.parse::<u64>() {
        return Ok(Box::new(CelUInt::from(whole)));
    }
    let same = |double: &f64| {
        decimal(digits).is_some_and(|given| Some(given) == decimal(&format!("{double:e}")))
    };
    let double = digits.parse().ok().filter(same).ok_or_else(|| ConditionError {
        kind: "it reads a number that CEL cannot hold exactly",
        detail: format!("CEL cannot hold {} exactly", perpro_core::clip(digits, 80)),
    })?;
    Ok(Box::new(CelDouble::from(double)))
}

/// A number's significant digits and the power of ten that they are multiplied by.
fn decimal(text: &str) -> Option<(String, i64)> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = [whole.trim_start_matches('-'), fraction].concat();
    let trimmed = digits.trim_end_matches('0');
    let shift = (digits.len() - trimmed.len()) as i64 - fraction.len() as i64;
    match trimmed.trim_start_matches('0') {
        "" => Some((String::new(), 0)),
        significant => {
            Some((significant.to_owned(), exponent.parse::<i64>().ok()?.checked_add(shift)?))
        }
    }
}

/// An absent `subject`, `client` or `context` is left out, so that `has()` tells.
pub(super) fn caller<'a>(caller: &'a Identity, need: &Need) -> Result<Value<'a>, ConditionError> {
    let mut members = Vec::new();
    for (field, need) in
        CALLER_FIELDS.iter().filter_map(|field| Some((*field, need.member(field)?)))
    {
        let value = match field {
            "subject" => caller.subject().map(Qualified::as_str).map(string),
            "issuer" => caller.issuer().map(string),
            "groups" => Some(strings(caller.groups.iter().map(Qualified::as_str))),
            "actors" => Some(strings(caller.actors.iter().map(Qualified::as_str))),
            "client" => caller.client.as_ref().map(Qualified::as_str).map(string),
            "scopes" => Some(strings(caller.scopes.iter().map(String::as_str))),
            "workspace" => Some(string(caller.workspace.as_str())),
            "context" => caller.context.as_ref().map(Name::as_str).map(string),
            _ => Some(claims(&caller.claims, need)?),
        };
        members.extend(value.map(|value| (field.into(), value)));
    }
    Ok(map(members))
}

fn claims(text: &str, need: &Need) -> Result<Value<'static>, ConditionError> {
    let claims =
        Json::parse(text.to_owned().into(), Limits::CEILING.json_depth).map_err(|error| {
            ConditionError { kind: "the claims are ambiguous", detail: error.to_string() }
        })?;
    convert(claims.root(), need, &|text| text.into_owned().into())
}

pub(super) fn tool(target: &Target) -> Value<'_> {
    let values =
        [target.name(), target.upstream(), target.access().as_str(), target.kind().as_str()];
    map(TOOL_FIELDS.into_iter().map(Cow::from).zip(values.map(string)).collect())
}

pub(super) fn now<'a>() -> Value<'a> {
    Box::new(CelTimestamp::from(DateTime::<Utc>::from(SystemTime::now()).fixed_offset()))
}
