use std::process::ExitCode;
use std::time::Duration;

use anyhow::bail;
use clap::{Args, Subcommand};
use jiff::Timestamp;
use perpro_core::{Identity, Name, Printable};
use perpro_gateway::config::Outline;
use perpro_gateway::{Grant, Operator};
use perpro_identity::MINTED_PREFIX;
use perpro_store::{Selection, Store};
use serde::Serialize;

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

#[derive(Args)]
#[group(required = true, multiple = false)]
pub(crate) struct Revoke {
    /// The token's id, from `perpro token list`
    id: Option<String>,
    /// Every minted token of this subject
    #[arg(long)]
    subject: Option<String>,
    /// Every token minted for this context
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
            Self::Create { who, expires } => create(common, &outline, who, expires).await?,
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
) -> anyhow::Result<()> {
    #[derive(Serialize)]
    struct Created<'a> {
        token: &'a str,
        #[serde(flatten)]
        facts: &'a perpro_store::Token,
    }
    let Identity { subject, groups, actors, workspace, context, .. } = who.identity(outline)?;
    let expires = Timestamp::now().checked_add(lifetime).ok().filter(|_| !lifetime.is_zero());
    let expires =
        expires.ok_or_else(|| Usage("--expires: give a time like 30m, 8h or 90d".into()))?;
    let operator = Operator::open(outline, runtime::account()).await?;
    let minted =
        operator.mint(Grant { subject, groups, actors, workspace, context, expires }).await;
    operator.close().await;
    let (token, secret) = minted?;
    if common.json {
        return Ok(output::json(&Created { token: secret.expose(), facts: &token })?);
    }
    output::remark(format_args!(
        "Token {} for {}, until {:.0}. It is not shown again:",
        token.id,
        Printable(&token.subject),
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
                output::json(&token)?;
                continue;
            }
            let state = if token.revoked.is_some() {
                "revoked"
            } else if token.expires <= now {
                "expired"
            } else {
                "active"
            };
            let groups: Vec<_> = token.groups.iter().map(ToString::to_string).collect();
            let (context, expires) = (
                token.context.map(|context| context.to_string()).unwrap_or_default(),
                format!("{:.0}", token.expires),
            );
            rows.push([
                token.id,
                token.subject.to_string(),
                groups.join(","),
                token.workspace.to_string(),
                context,
                expires,
                state.into(),
            ]);
        }
    }
    if !common.json {
        output::table(
            ["ID", "SUBJECT", "GROUPS", "WORKSPACE", "CONTEXT", "EXPIRES", "STATE"],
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
            (id, ..) => Selection::Id(id.unwrap_or_default()),
        };
        let store = crate::evidence::open_store(outline).await?;
        let revoked = Operator::revoke(outline, &store, runtime::account(), &selection).await?;
        if revoked.is_empty() {
            bail!("no unexpired token matches\n  help: see `perpro token list`");
        }
        Operator::let_gateways_notice().await;
        for token in revoked {
            match common.json {
                true => output::json(&token)?,
                false => output::say(format_args!(
                    "Revoked {} of {}.",
                    token.id,
                    Printable(&token.subject)
                ))?,
            }
        }
        Ok(())
    }
}
