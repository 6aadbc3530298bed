use std::process::ExitCode;

use anyhow::{Context, bail};
use clap::Subcommand;
use perpro_core::Printable;
use perpro_gateway::Operator;
use perpro_gateway::approvals::Decision;
use perpro_store::{Approval as Stored, Store};
use serde_json::json;

use crate::evidence::open_store;
use crate::{Common, output, runtime};

#[derive(Subcommand)]
pub(crate) enum Approval {
    /// List the calls that wait for approval
    List {
        /// Also those that are decided and still kept
        #[arg(long)]
        all: bool,
    },
    /// Show one call with all of its arguments
    Show { id: String },
    /// Let it run once, whichever approvers its rules name
    Approve { id: String },
    /// Refuse it
    Deny {
        id: String,
        /// What the agent is told
        #[arg(long, value_name = "TEXT")]
        note: Option<String>,
    },
}

impl Approval {
    pub(crate) async fn run(self, common: &Common) -> anyhow::Result<ExitCode> {
        let store = open_store(&common.outline()?).await?;
        match self {
            Self::List { all } => list(common, &store.approvals(all).await?)?,
            Self::Show { id } => show(common, &store, &find(&store, &id).await?).await?,
            Self::Approve { id } => {
                decide(common, &find(&store, &id).await?, Decision::Approve).await?
            }
            Self::Deny { id, note } => {
                decide(common, &find(&store, &id).await?, Decision::Deny(note)).await?
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn find(store: &Store, id: &str) -> anyhow::Result<Stored> {
    store
        .approval(id)
        .await?
        .context("there is no such approval, or it has expired\n  help: see `perpro approval list`")
}

fn describe(approval: &Stored) -> serde_json::Value {
    let Stored { id, request, state, votes, call, created, expires } = approval;
    let asker = &request.identity;
    let objectives: Vec<_> =
        asker.mandates().filter_map(|mandate| mandate.terms.objective.as_ref()).collect();
    json!({
        "id": id, "state": state, "method": request.method, "tool": request.target, "subject": asker.subject(), "name": asker.name,
        "actors": asker.actors, "client": asker.client, "declared": request.declared, "workspace": asker.workspace,
        "context": asker.context, "objectives": objectives, "requirements": request.requirements, "votes": votes,
        "call": call, "created": created, "expires": expires,
    })
}

fn list(common: &Common, approvals: &[Stored]) -> std::io::Result<()> {
    if common.json {
        return approvals.iter().try_for_each(|approval| output::json(&describe(approval)));
    }
    let row = |Stored { id, state, request, expires, .. }: &Stored| {
        [
            id.clone(),
            state.as_str().into(),
            request.identity.principal.name().into(),
            request.target.clone(),
            format!("{expires:.0}"),
        ]
    };
    output::table(["ID", "STATE", "SUBJECT", "TOOL", "EXPIRES"], approvals.iter().map(row))
}

async fn show(common: &Common, store: &Store, approval: &Stored) -> anyhow::Result<()> {
    let held = Operator::held(&common.keyring()?, store, &approval.id)
        .await?
        .context("its arguments are no longer kept")?;
    let facts =
        perpro_wire::Object::parse(&describe(approval).to_string().into()).unwrap_or_default();
    let facts = facts.with("upstream_name", perpro_wire::quote(&held.name));
    if common.json {
        let mut line = Vec::new();
        facts.with("arguments", held.arguments).write(&mut line);
        perpro_wire::sse::unfold(&mut line);
        return Ok(output::say(output::visible_json(&String::from_utf8_lossy(&line)))?);
    }
    for (key, raw) in facts.into_iter().filter(|(_, raw)| raw != "null" && raw != "[]") {
        let value = perpro_wire::text(&raw).unwrap_or_else(|| String::from_utf8_lossy(&raw));
        output::say(format_args!("{:15}{}", String::from_utf8_lossy(&key), Printable(value)))?;
    }
    output::say("\nThe arguments, as they are sent:")?;
    // Indented, so that no line of a value can pass for another argument.
    Ok(held.rows().iter().try_for_each(|(name, value)| {
        output::say(format!("  {name}: {value}").replace('\n', "\n    | "))
    })?)
}

async fn decide(common: &Common, approval: &Stored, decision: Decision) -> anyhow::Result<()> {
    let outline = common.outline()?;
    let operator = Operator::open(&outline, runtime::account()).await?;
    let decided = operator.decide(&outline, approval, &decision).await;
    operator.close().await;
    let Some(decided) = decided? else {
        bail!("it is no longer pending\n  help: see `perpro approval show {}`", approval.id)
    };
    Ok(list(common, &[decided])?)
}
