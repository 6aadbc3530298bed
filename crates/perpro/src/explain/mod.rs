mod token;

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use perpro_core::{Access, Identity, Limits, Printable};
use perpro_gateway::config::Outline;
use perpro_policy::{Effect, Explanation, Rule, Target, TargetKind};
use perpro_wire::{Json, Kind};
use serde::Serialize;

use crate::token::Who;
use crate::{Common, Usage, output, verdict};

#[derive(Args)]
#[command(mut_arg("subject", |subject| subject.required(false).requires("What")), mut_group("Who", |who| who.requires("subject")))]
#[command(after_help = r#"With no --subject, the caller is that of a token on standard input.

Examples:
  perpro explain < token.txt
  perpro explain --subject corp:alice --group corp:eng --tool tracker__create_issue --args '{"project":"Security"}'"#)]
pub(crate) struct Explain {
    #[command(flatten)]
    who: Option<Who>,
    /// The OAuth client, like corp:cursor
    #[arg(long, requires = "subject")]
    client: Option<String>,
    /// A scope of the token; may be repeated
    #[arg(long = "scope", value_name = "SCOPE", requires = "subject")]
    scopes: Vec<String>,
    /// The token's claims, for conditions that read them
    #[arg(long, value_name = "JSON", default_value = "{}", requires = "subject")]
    claims: String,
    #[command(flatten)]
    what: Option<What>,
    /// The call's arguments
    #[arg(long, value_name = "JSON", default_value = "{}")]
    args: String,
    /// What the tool's trusted hints make it [default: by read_only alone]
    #[arg(long, value_parser = ["read", "write", "destructive"])]
    access: Option<String>,
    /// Taken only so that it is not repeated in an error.
    #[arg(hide = true)]
    token: Vec<String>,
}

#[derive(Args)]
#[group(multiple = false)]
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
    pub(crate) async fn run(mut self, common: &Common) -> anyhow::Result<ExitCode> {
        if !self.token.is_empty() {
            return Err(
                Usage("give a token on standard input, where others cannot see it".into()).into()
            );
        }
        let outline = common.outline()?;
        let target = self.what.as_ref().map(|what| self.target(what, &outline)).transpose()?;
        let arguments = object(&self.args, "--args")?;
        let Some(caller) = self.caller(common, &outline).await? else { return Ok(verdict(false)) };
        let Some(target) = target else { return Ok(verdict(true)) };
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

    /// None if its token is refused.
    async fn caller(
        &mut self,
        common: &Common,
        outline: &Outline,
    ) -> anyhow::Result<Option<Identity>> {
        let Some(who) = self.who.take() else {
            if std::io::stdin().is_terminal() {
                output::remark("Paste a token, and press Enter:");
            }
            let token = crate::input::token(Duration::from_mins(10)).await;
            let token = token
                .ok_or_else(|| Usage("give a token on standard input, or --subject".into()))?;
            return token::explain(common.load()?, &token, common.json).await;
        };
        object(&self.claims, "--claims")?;
        let client = self
            .client
            .as_ref()
            .map(|client| outline.qualify(client))
            .transpose()
            .map_err(Usage::of("--client"))?;
        Ok(Some(Identity {
            client,
            scopes: self.scopes.clone(),
            claims: self.claims.as_str().into(),
            ..who.identity(outline)?
        }))
    }

    fn target(&self, what: &What, outline: &Outline) -> Result<Target, Usage> {
        let What { tool, prompt, resource } = what;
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
