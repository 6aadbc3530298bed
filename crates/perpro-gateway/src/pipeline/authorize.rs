//! Checks the arguments against the schema, and then the call against the rules.

use http::StatusCode;
use perpro_core::{RefusalCode, clip};
use perpro_evidence::Keyed;
use perpro_policy::{Rule, Verdict};
use perpro_wire::{Era, Kind, Node, Violation};

use super::Resolved;
use crate::asked::Asked;
use crate::catalog::Entry;
use crate::refusal::{Refusal, Told};

/// Proof that the rules allow this request.
pub(crate) struct Permit<'a> {
    asked: &'a Asked,
    resolved: &'a Resolved,
    rule: &'a Rule,
    /// The `approve` rules that match.
    holds: Vec<&'a Rule>,
    arguments: Option<Keyed>,
}

impl<'a> Permit<'a> {
    pub(super) fn asked(&self) -> &'a Asked {
        self.asked
    }

    pub(super) fn resolved(&self) -> &'a Resolved {
        self.resolved
    }

    pub(super) fn rule(&self) -> &'a str {
        &self.rule.name
    }

    pub(super) fn holds(&self) -> &[&'a Rule] {
        &self.holds
    }

    pub(super) fn arguments(&self) -> Option<Keyed> {
        self.arguments
    }
}

pub(crate) fn authorize<'a>(
    asked: &'a Asked,
    resolved: &'a Resolved,
) -> Result<Permit<'a>, Box<Refusal>> {
    let (target, standing) = (&*resolved.target, asked.standing());
    let given = resolved.arguments.as_ref().map(|arguments| arguments.node());
    let described = resolved.entry.as_deref().zip(given);
    let arguments = described.map(|(_, given)| asked.gateway.digests.arguments(given));
    let refuse = |refusal: Box<Refusal>| Err(refusal.about(target).with_arguments(arguments));

    if let Some(Err(refusal)) = described.map(|(entry, given)| check(asked, resolved, entry, given))
    {
        return refuse(refusal);
    }
    let verdict =
        given.map_or_else(|| standing.outlook(target), |given| standing.decide(target, given));
    let sentence = match verdict {
        Verdict::Error(..) => {
            "The rules could not be applied to these arguments, so the call did not run. One may be missing or have the wrong type."
        }
        Verdict::Beyond { .. } => {
            "This call lies outside the job that the token was given for, so it did not run. Do not repeat it unchanged."
        }
        _ => {
            "The rules do not allow this call with these arguments, so it did not run. Do not repeat it unchanged."
        }
    };
    match Refusal::by_rules(verdict, || Told::plain(RefusalCode::Denied, sentence)) {
        Ok((rule, holds)) => Ok(Permit { asked, resolved, rule, holds, arguments }),
        Err(refusal) => refuse(refusal),
    }
}

fn check(
    asked: &Asked,
    resolved: &Resolved,
    entry: &Entry,
    arguments: Node<'_>,
) -> Result<(), Box<Refusal>> {
    let invalid = |sentence: String, cause| {
        Refusal::new(Told::plain(RefusalCode::InvalidArguments, sentence), cause)
    };
    let violated = |cause| {
        move |Violation { message, place }| {
            invalid(
                format!(
                    "The call did not run: {}. Correct the arguments and try again.",
                    clip(&message, 1000)
                ),
                cause,
            )
            .because(place)
        }
    };
    if arguments.kind() != Kind::Object {
        return Err(invalid(
            "The call did not run: the arguments must be an object.".into(),
            "invalid_arguments",
        ));
    }
    let checks = entry.checks(&resolved.route);
    checks.spelling.check(arguments).map_err(violated("ambiguous_input"))?;
    match &checks.schema {
        Ok(schema) => schema
            .iter()
            .try_for_each(|schema| schema.check(arguments))
            .map_err(violated("invalid_arguments"))?,
        Err(_) => {
            let sentence = "The tool's schema is unusable, so no arguments can be checked and the call did not run. Tell the user.";
            return Err(invalid(sentence.into(), "unusable_schema"));
        }
    }
    if let Some(headers) = asked.visit.headers().filter(|_| asked.era() == Era::New) {
        let mismatch = |error| Refusal::protocol(error).with_status(StatusCode::BAD_REQUEST);
        entry.params.check(headers, arguments).map_err(mismatch)?;
    }
    Ok(())
}
