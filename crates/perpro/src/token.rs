use std::process::ExitCode;
use std::time::Duration;

use anyhow::bail;
use clap::{Args, Subcommand};
use jiff::Timestamp;
use perpro_core::{Identity, Name, Printable, Terms};
use perpro_gateway::Operator;
use perpro_gateway::config::Outline;
use perpro_gateway::tokens::Grant;
use perpro_identity::MINTED_PREFIX;
use perpro_policy::{Bounds, Patterns};
use perpro_store::{Selection, Store};

use crate::{Common, Usage, output, runtime};

#[derive(Subcommand)]
pub(crate) enum Token {
    /// Mint a token. It is printed once: only its hash is kept
    Create {
        #[command(flatten)]
        who: Who,
        /// How long it lasts
        #[arg(long, default_value = "8h", value_parser = humantime::parse_duration)]
        expires: Duration,
        #[command(flatten)]
        job: Job,
    },
    /// List every token, without its text
    List,
    /// Revoke one token, or all of a subject or a context
    Revoke(Revoke),
}

/// A name is `issuer:id`. One without an issuer is the gateway's own, `local:id`.
#[derive(Args)]
pub(crate) struct Who {
    /// Whose authority is used, like corp:alice; a bare name is local:NAME
    #[arg(long)]
    subject: String,
    /// A group of the subject's; may be repeated
    #[arg(long = "group", value_name = "GROUP")]
    groups: Vec<String>,
    /// Who acts for the subject; may be repeated, outermost first
    #[arg(long = "actor", value_name = "ACTOR")]
    actors: Vec<String>,
    /// The tenant [default: the only one, or `default`]
    #[arg(long)]
    workspace: Option<String>,
    /// The piece of work, such as a ticket
    #[arg(long, value_parser = Name::new)]
    context: Option<Name>,
}

/// The terms of a mandate.
#[derive(Args)]
pub(crate) struct Job {
    /// What the job is for; recorded, and never evaluated
    #[arg(long, value_name = "TEXT")]
    objective: Option<String>,
    /// Only these tools, as upstream__name; may be repeated
    #[arg(long, value_name = "GLOB")]
    tools: Option<Vec<String>>,
    /// Only calls for which this condition holds
    #[arg(long, value_name = "CEL")]
    when: Option<String>,
    /// At most this many calls, those of its sub-agents included
    #[arg(long, value_name = "N")]
    max_calls: Option<u32>,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub(crate) struct Revoke {
    /// The token's id, from `perpro token list`, or a `credential` from the evidence
    id: Option<String>,
    /// Every token of this subject, those that their issuer has issued so far included
    #[arg(long)]
    subject: Option<String>,
    /// Every token that this minter, or this account, made
    #[arg(long, value_name = "NAME")]
    created_by: Option<String>,
    /// Every token for this context
    #[arg(long, value_parser = Name::new)]
    context: Option<Name>,
}

impl Who {
    pub(crate) fn identity(self, outline: &Outline) -> Result<Identity, Usage> {
        let all = |names: &[String], flag| {
            names
                .iter()
                .map(|name| outline.qualify(name))
                .collect::<Result<_, _>>()
                .map_err(Usage::of(flag))
        };
        let subject = outline.qualify(&self.subject).map_err(Usage::of("--subject"))?;
        let workspace =
            outline.workspace(self.workspace.as_deref()).map_err(Usage::of("--workspace"))?;
        Ok(Identity {
            groups: all(&self.groups, "--group")?,
            actors: all(&self.actors, "--actor")?,
            context: self.context,
            ..Identity::new(subject, workspace)
        })
    }
}

impl Token {
    pub(crate) async fn run(self, common: &Common) -> anyhow::Result<ExitCode> {
        let outline = common.outline()?;
        match self {
            Self::Create { who, expires, job } => {
                create(common, &outline, who, expires, job).await?
            }
            Self::List => list(common, &crate::evidence::open_store(&outline).await?).await?,
            Self::Revoke(revoke) => revoke.run(common, &outline).await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn create(
    common: &Common,
    outline: &Outline,
    who: Who,
    lifetime: Duration,
    Job { objective, tools, when, max_calls }: Job,
) -> anyhow::Result<()> {
    let (identity, terms) = (who.identity(outline)?, Terms { objective, tools, when, max_calls });
    Bounds::compile(&terms)
        .map_err(|error| Usage::of(&format!("--{}", error.field))(error.cause))?;
    let fits = |pattern: &&String| {
        outline.upstreams.iter().any(|upstream| Patterns::reaches(pattern, &upstream.name))
    };
    for pattern in terms.tools.iter().flatten().filter(|pattern| !fits(pattern)) {
        output::remark(format_args!(
            "warning: --tools `{}` fits no upstream; write upstream__name",
            Printable(pattern)
        ));
    }
    let expires = Timestamp::now().checked_add(lifetime).ok().filter(|_| !lifetime.is_zero());
    let expires =
        expires.ok_or_else(|| Usage("--expires: give a time like 30m, 8h or 90d".into()))?;
    let operator = Operator::open(outline, runtime::account()).await?;
    let minted = operator.mint(Grant { identity, terms, expires }).await;
    operator.close().await;
    let (token, secret) = minted?;
    if common.json {
        return Ok(output::json(&token.describe(Some(secret.expose())))?);
    }
    output::remark(format_args!(
        "Token {} for {}, until {:.0}. It is not shown again:",
        token.id,
        Printable(token.identity.principal.name()),
        token.expires
    ));
    Ok(output::say(secret.expose())?)
}

async fn list(common: &Common, store: &Store) -> anyhow::Result<()> {
    let (mut after, mut rows, now) = (String::new(), Vec::new(), Timestamp::now());
    loop {
        let page = store.tokens_after(&after).await?;
        let Some(last) = page.last() else { break };
        after = last.id.clone();
        for token in page {
            if common.json {
                output::json(&token.describe(None))?;
                continue;
            }
            let state = if token.revoked.is_some() {
                "revoked"
            } else if token.expires <= now {
                "expired"
            } else {
                "active"
            };
            let Identity { principal, groups, workspace, context, mandate, .. } = token.identity;
            let budget = mandate
                .and_then(|mandate| mandate.terms.max_calls)
                .map(|most| format!("{}/{most}", token.spent));
            let groups: Vec<_> = groups.iter().map(ToString::to_string).collect();
            let (context, expires) = (
                context.map(|context| context.to_string()).unwrap_or_default(),
                format!("{:.0}", token.expires),
            );
            rows.push([
                token.id,
                principal.name().to_owned(),
                groups.join(","),
                workspace.to_string(),
                context,
                budget.unwrap_or_default(),
                expires,
                state.into(),
            ]);
        }
    }
    if !common.json {
        output::table(
            ["ID", "SUBJECT", "GROUPS", "WORKSPACE", "CONTEXT", "CALLS", "EXPIRES", "STATE"],
            rows,
        )?;
    }
    Ok(())
}

impl Revoke {
    async fn run(self, common: &Common, outline: &Outline) -> anyhow::Result<()> {
        let selection = match (self.id, self.subject, self.context) {
            (Some(id), ..) if id.starts_with(MINTED_PREFIX) => {
                return Err(Usage("that is a token, and it is now in your shell's history: revoke it by its id, from `perpro token list`".into()).into());
            }
            // Its issuer may have left the configuration since.
            (_, Some(subject), _) => Selection::Subject(
                perpro_core::Qualified::parse(&subject)
                    .or_else(|_| outline.qualify(&subject))
                    .map_err(Usage::of("--subject"))?,
            ),
            (_, _, Some(context)) => Selection::Context(context),
            (id, ..) => {
                self.created_by.map_or(Selection::Id(id.unwrap_or_default()), Selection::Creator)
            }
        };
        let store = crate::evidence::open_store(outline).await?;
        let (revoked, cut) =
            Operator::revoke(outline, &store, runtime::account(), &selection).await?;
        if revoked.is_empty() && !cut {
            bail!("no unexpired token matches\n  help: see `perpro token list`");
        }
        Operator::let_gateways_notice().await;
        if cut {
            let (kind, name) = selection.kind_and_name();
            output::remark(format_args!(
                "Revoked {} minted tokens. All else that was issued so far for the {kind} {} is refused too.",
                revoked.len(),
                Printable(name)
            ));
        }
        for token in revoked {
            match common.json {
                true => output::json(&token.describe(None))?,
                false => output::say(format_args!(
                    "Revoked {} of {}.",
                    token.id,
                    Printable(token.identity.principal.name())
                ))?,
            }
        }
        Ok(())
    }
}
