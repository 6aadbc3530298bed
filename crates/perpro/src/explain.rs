use std::process::ExitCode;

use clap::Args;
use perpro_core::{Access, Identity, Limits, Printable};
use perpro_gateway::config::Outline;
use perpro_policy::{Effect, Explanation, Rule, Target, TargetKind};
use perpro_wire::{Json, Kind};
use serde::Serialize;

use crate::token::Who;
use crate::{Common, Usage, output, verdict};

#[derive(Args)]
#[command(after_help = r#"Example:
  perpro explain --subject corp:alice --group corp:eng --tool tracker__create_issue --args '{"project":"Security"}'"#)]
pub(crate) struct Explain {
    #[command(flatten)]
    who: Who,
    /// The OAuth client, like corp:cursor
    #[arg(long)]
    client: Option<String>,
    /// A scope of the token; may be repeated
    #[arg(long = "scope", value_name = "SCOPE")]
    scopes: Vec<String>,
    /// The token's claims, for conditions that read them
    #[arg(long, value_name = "JSON", default_value = "{}")]
    claims: String,
    #[command(flatten)]
    what: What,
    /// The call's arguments
    #[arg(long, value_name = "JSON", default_value = "{}")]
    args: String,
    /// What the tool's trusted hints make it [default: by read_only alone]
    #[arg(long, value_parser = ["read", "write", "destructive"])]
    access: Option<String>,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
struct What {
    /// The tool, as upstream__name
    #[arg(long)]
    tool: Option<String>,
    /// A prompt, as upstream__name
    #[arg(long)]
    prompt: Option<String>,
    /// A resource, as upstream__uri
    #[arg(long)]
    resource: Option<String>,
}

#[derive(Serialize)]
struct Answer<'a> {
    verdict: &'static str,
    rule: Option<&'a str>,
    reason: String,
    /// Whether the caller would find it in a list.
    listed: bool,
    access: Access,
    rules: Vec<RuleAnswer<'a>>,
}

#[derive(Serialize)]
struct RuleAnswer<'a> {
    name: &'a str,
    effect: &'static str,
    matched: bool,
    why: String,
}

fn object(text: &str, flag: &str) -> Result<Json, Usage> {
    let json = Json::parse(text.to_owned().into(), Limits::CEILING.json_depth)
        .map_err(|error| error.to_string());
    let object = |json: Json| {
        (json.root().kind() == Kind::Object)
            .then_some(json)
            .ok_or_else(|| "it is not a JSON object".into())
    };
    json.and_then(object).map_err(Usage::of(flag))
}

impl Explain {
    pub(crate) fn run(self, common: &Common) -> anyhow::Result<ExitCode> {
        let outline = common.outline()?;
        let (target, arguments) = (self.target(&outline)?, object(&self.args, "--args")?);
        object(&self.claims, "--claims")?;
        let client = self
            .client
            .map(|client| outline.qualify(&client))
            .transpose()
            .map_err(Usage::of("--client"))?;
        let caller = Identity {
            client,
            scopes: self.scopes,
            claims: self.claims.into(),
            ..self.who.identity(&outline)?
        };

        let standing = outline.policy.standing(&caller);
        let decided = standing.decide(&target, arguments.root());
        let (rule, reason) = decided.reason();
        let rules = outline.policy.explain(&caller, &target, arguments.root()).into_iter();
        let answer = Answer {
            verdict: decided.effect().as_str(),
            rule: rule.map(|rule| rule.name.as_str()),
            reason,
            listed: standing.sees(&target),
            access: target.access(),
            rules: rules
                .map(|(rule, explanation)| describe(rule, explanation, &caller, &target))
                .collect(),
        };
        if common.json {
            output::json(&answer)?;
        } else {
            let (kind, listed) =
                (target.kind().as_str(), if answer.listed { "listed for" } else { "hidden from" });
            output::say(format_args!("{}: {}", answer.verdict, Printable(&answer.reason)))?;
            output::say(format_args!(
                "The {kind} counts as {}, and is {listed} this caller.\n",
                answer.access.as_str()
            ))?;
            let rows = answer
                .rules
                .into_iter()
                .map(|rule| [rule.name.into(), rule.effect.into(), rule.why]);
            output::table(["RULE", "EFFECT", "RESULT"], rows)?;
        }
        Ok(verdict(decided.effect() != Effect::Deny))
    }

    fn target(&self, outline: &Outline) -> Result<Target, Usage> {
        let What { tool, prompt, resource } = &self.what;
        let named = [
            (TargetKind::Tool, tool),
            (TargetKind::Prompt, prompt),
            (TargetKind::Resource, resource),
        ];
        let (kind, full) = named
            .into_iter()
            .find_map(|(kind, name)| Some((kind, name.as_deref()?)))
            .unwrap_or((TargetKind::Tool, ""));
        let given =
            Access::ALL.into_iter().find(|access| self.access.as_deref() == Some(access.as_str()));
        outline.target(kind, full, given).map_err(Usage)
    }
}

fn describe<'a>(
    rule: &'a Rule,
    explanation: Explanation,
    caller: &Identity,
    target: &Target,
) -> RuleAnswer<'a> {
    let matched = matches!(explanation, Explanation::Matched);
    let why = match explanation {
        Explanation::Matched => "matched".into(),
        Explanation::ConditionFalse => "`when` is false".into(),
        Explanation::ConditionError(error) => {
            format!("`when` fails, which refuses the call: {}", error.detail)
        }
        Explanation::Mismatch(field) => {
            let actual = match field {
                "subjects" => serde_json::json!(caller.subject()),
                "issuers" => caller.issuer().into(),
                "deployment" => "a person".into(),
                "groups" => serde_json::json!(caller.groups),
                "actors" => serde_json::json!(caller.actors),
                "clients" => serde_json::json!(caller.client),
                "scopes" => serde_json::json!(caller.scopes),
                "workspaces" => serde_json::json!(caller.workspace),
                "upstreams" => target.upstream().into(),
                "access" => target.access().as_str().into(),
                _ => target.full_name().into(),
            };
            format!("`{field}` does not match {actual}")
        }
    };
    RuleAnswer { name: &rule.name, effect: rule.effect.as_str(), matched, why }
}
