//! One call, followed back to the people behind it.

use std::io;
use std::ops::ControlFlow;

use jiff::Timestamp;
use perpro_core::Printable;
use perpro_wire::{Object, elements};

use crate::summary::{named, parse, shown};
use crate::{Archive, Facet, Filter, Order};

pub struct Story {
    /// The call's own records.
    pub own: Vec<String>,
    /// Those of its approval, and of its token's making and revocation.
    pub related: Vec<String>,
}

impl Archive {
    fn all(&self, filter: &Filter) -> io::Result<Vec<String>> {
        let mut lines = Vec::new();
        self.search(filter, Order::OldestFirst, |line| {
            lines.push(line.to_owned());
            ControlFlow::Continue(())
        })?;
        Ok(lines)
    }

    /// `call` finds the call's own records.
    pub fn story(&self, call: &Filter) -> io::Result<Option<Story>> {
        let own = self.all(call)?;
        let Some(first) = own.first().map(|line| parse(line)) else { return Ok(None) };
        let of = |kind, keys: &[(Facet, &str)]| {
            let terms: Vec<_> =
                keys.iter().filter_map(|(facet, key)| Some((*facet, first.text(key)?))).collect();
            Filter::default()
                .and(Facet::Kind, kind)
                .and_any(terms.iter().map(|(facet, text)| (*facet, &**text)))
        };
        let mut shut_out = of("token", &[(Facet::Subject, "subject"), (Facet::Context, "context")])
            .and(Facet::Cause, "shut_out");
        shut_out.since = first.text("time").and_then(|time| time.parse().ok());
        let filters = [
            of("approval", &[(Facet::Approval, "approval")]),
            of("token", &[(Facet::Credential, "credential")]),
            shut_out,
        ];
        let mut related =
            filters.iter().map(|filter| self.all(filter)).collect::<io::Result<Vec<_>>>()?.concat();
        related.retain(|line| {
            parse(line).get("workspace").is_none_or(|its| Some(its) == first.get("workspace"))
        });
        Ok(Some(Story { own, related }))
    }
}

fn list(record: &Object, key: &str, joint: &str) -> Option<String> {
    let items = elements(record.get(key)?)?;
    Some(items.iter().filter_map(|item| perpro_wire::text(item)).collect::<Vec<_>>().join(joint))
}

fn when(record: &Object) -> String {
    let time: Option<Timestamp> = record.text("time").and_then(|time| time.parse().ok());
    format!("{:.0}", time.unwrap_or_default())
}

impl Story {
    pub fn approval(&self) -> Option<String> {
        shown(&parse(self.own.first()?), "approval")
    }

    /// Labels, and texts that are safe to print. Without `causes`, it leaves out why a call was
    /// refused or failed, beyond what its caller was told.
    pub fn told(&self, causes: bool) -> Vec<(&'static str, String)> {
        let own: Vec<_> = self.own.iter().map(|line| parse(line)).collect();
        let (Some(first), Some(last)) = (own.first(), own.last()) else { return Vec::new() };
        let (text, end) = (|key| shown(first, key), |key| shown(last, key));
        let secret = |text: Option<String>| text.filter(|_| causes);
        let allowed = text("kind").is_some_and(|kind| kind == "decision");
        let mut lines = vec![
            ("Call", text("call")),
            ("Time", Some(when(first))),
            ("Subject", named(first, "subject", "name").or(Some("none".into()))),
            ("Actors", list(first, "actors", ", ")),
            ("Client", text("client")),
            ("Calls itself", text("declared")),
            ("Address", text("source")),
            ("Credential", text("credential")),
            ("Workspace", text("workspace")),
            ("Context", text("context")),
            ("Mandate", text("mandate")),
            ("Objective", text("objective")),
            ("Asked for", ["tool", "prompt", "resource", "method"].into_iter().find_map(text)),
            ("Access", text("access")),
            ("Arguments", text("fields")),
            ("Operation", text("operation")),
            ("Trace", text("trace")),
            ("Verdict", text("verdict")),
            ("Rule", text("rule").filter(|_| allowed || causes)),
            ("Approval", text("approval")),
            ("Approver", text("approver")),
            ("Hops", list(first, "hops", " → ")),
            ("Audience", text("audience")),
            ("Posture", text("posture")),
            ("Rounds", end("round")),
            ("Outcome", end("outcome").or(allowed.then(|| "none recorded".into()))),
            ("Write", end("write")),
            ("Effect", end("effect")),
            ("Told", end("code")),
            ("Cause", secret(end("cause"))),
            ("Failed hop", secret(end("hop"))),
            ("Error", secret(end("error"))),
            ("Detail", secret(end("detail"))),
            ("Times", text("count")),
        ];
        for record in self.related.iter().map(|line| parse(line)) {
            let (label, by) = match record.text("cause").as_deref() {
                Some("minted") => ("Token made", shown(&record, "created_by")),
                Some("revoked") => ("Revoked", shown(&record, "operator")),
                Some("shut_out") => ("Shut out", shown(&record, "operator")),
                Some("approved") => ("Approved", named(&record, "approver", "approver_name")),
                Some("denied") => ("Denied", named(&record, "approver", "approver_name")),
                _ => continue,
            };
            let rule = shown(&record, "rule")
                .map(|rule| format!(", for the rule {rule}"))
                .unwrap_or_default();
            lines.push((
                label,
                Some(format!("{} by {}{rule}", when(&record), by.unwrap_or_default())),
            ));
        }
        lines
            .into_iter()
            .filter_map(|(label, text)| Some((label, Printable(text?).to_string())))
            .collect()
    }
}
