//! Holds the rules against the tools that the upstreams really have.

use perpro_core::Printable;
use perpro_gateway::{Inspection, ToolSummary};
use perpro_policy::{Rule, TargetKind, Use};
use serde_json::Value;

#[derive(PartialEq)]
enum Presence {
    Required,
    Optional,
    Lacking,
    /// The schema does not say in a way that is read here.
    Unknown,
}

fn presence(definition: &Value, path: &str) -> Presence {
    let (mut schema, mut found) = (definition.get("inputSchema"), Presence::Required);
    for name in path.split('.') {
        let composed = |schema: &&Value| {
            ["$ref", "allOf", "anyOf", "oneOf"].iter().any(|key| schema.get(key).is_some())
        };
        let Some(holder) = schema.filter(|schema| !composed(schema)) else {
            return if found == Presence::Optional { found } else { Presence::Unknown };
        };
        schema = holder.get("properties").and_then(|properties| properties.get(name));
        let required = holder
            .get("required")
            .and_then(Value::as_array)
            .is_some_and(|names| names.iter().any(|one| one == name));
        match (schema, required) {
            (None, false) => return Presence::Lacking,
            (_, false) => found = Presence::Optional,
            _ => {}
        }
    }
    found
}

fn some_of(tools: &[&str]) -> String {
    let more = Some(tools.len().saturating_sub(3))
        .filter(|more| *more > 0)
        .map(|more| format!(" and {more} more"));
    tools.iter().take(3).copied().collect::<Vec<_>>().join(", ") + &more.unwrap_or_default()
}

pub(crate) fn warnings(rules: &[Rule], inspections: &[Inspection]) -> Vec<String> {
    let listed = inspections
        .iter()
        .filter_map(|inspection| inspection.found.as_ref().ok())
        .flat_map(|(_, tools)| tools);
    let tools: Vec<(&ToolSummary, Value)> = listed
        .map(|tool| (tool, serde_json::from_slice(&tool.definition).unwrap_or_default()))
        .collect();
    let mut warnings = Vec::new();
    for rule in rules {
        let mut warn = |cause: String, remedy: &str| {
            warnings.push(format!(
                "the rule `{}` {}\n  help: {remedy}",
                rule.name,
                Printable(cause)
            ))
        };
        let matched: Vec<_> = tools.iter().filter(|(tool, _)| rule.covers(&tool.target)).collect();
        let unseen = inspections
            .iter()
            .any(|one| one.found.is_err() && rule.what.reaches(&one.upstream, TargetKind::Tool));
        if matched.is_empty() && !unseen && rule.what.tools.is_some() {
            warn("matches no tool that its upstreams list".into(), "see `perpro tools list`");
        }
        for (path, how) in rule.when.iter().flat_map(|when| when.arguments()) {
            let with = |wanted: Presence| -> Vec<_> {
                matched
                    .iter()
                    .filter(|(_, definition)| presence(definition, path) == wanted)
                    .map(|(tool, _)| &*tool.tool)
                    .collect()
            };
            let (lacking, optional) = (with(Presence::Lacking), with(Presence::Optional));
            if !lacking.is_empty() && (how == Use::Reads || lacking.len() == matched.len()) {
                warn(
                    format!("reads args.{path}, which is no argument of {}", some_of(&lacking)),
                    "correct the name, or narrow the rule's tools",
                );
            }
            if !optional.is_empty() && how == Use::Reads {
                warn(
                    format!(
                        "reads args.{path}, which is optional in {}; a call without it is refused",
                        some_of(&optional)
                    ),
                    "test for it first, with has()",
                );
            }
        }
    }
    warnings
}
