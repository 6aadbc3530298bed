use std::process::ExitCode;

use anyhow::bail;
use clap::Args;
use jiff::{SignedDuration, Timestamp};
use perpro_core::{Digest, Identity, LOCAL, Printable, Qualified};
use perpro_gateway::Operator;
use perpro_gateway::config::{Config, Source};
use perpro_gateway::tokens::Grant;
use perpro_server::Server;
use serde_json::json;

use tokio::signal::unix::{SignalKind, signal};

use crate::reload::Watched;
use crate::{Common, Usage, output, runtime};

const WRAP_TOKEN_DAYS: i64 = 30;

#[derive(Args)]
#[command(
    after_help = "Examples:\n  perpro serve --config perpro.toml\n  perpro serve -- uvx mcp-server-git"
)]
pub(crate) struct Serve {
    /// What to call the wrapped server, in its URL and in the evidence
    #[arg(long, default_value = "server", requires = "command")]
    name: String,
    /// Pass this variable to the wrapped server, as a secret
    #[arg(long, value_name = "NAME", requires = "command")]
    env: Vec<String>,
    /// Serve this one stdio server to the local user, with no configuration
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
}

impl Serve {
    pub(crate) fn run(self, common: &Common) -> anyhow::Result<ExitCode> {
        if self.command.is_empty() {
            let watched =
                Watched::new(Source::find(common.config.as_deref())?.file().map(Into::into));
            let config = common.load()?;
            return runtime::run(config.threads, async {
                let (stop, hangup) = (runtime::stop_signal()?, signal(SignalKind::hangup())?);
                let server = Server::start(config).await?;
                tokio::spawn(watched.follow(hangup, server.reloader()));
                server.run(stop).await;
                Ok(ExitCode::SUCCESS)
            });
        }
        if common.config.is_some() {
            return Err(Usage("give --config or a command, not both".into()).into());
        }
        let subject = Qualified::new(LOCAL, &runtime::account())?;
        // The token that was pasted for one command must not open the next.
        let digest = Digest::of_parts(self.command.iter().chain([&self.name])).short(16);
        let group = Qualified::new(LOCAL, &format!("wrapped-{digest}"))?;
        let config = self.wrapping(&group)?;
        runtime::run(config.threads, self.wrap(config, subject, group))
    }

    fn wrapping(&self, group: &Qualified) -> anyhow::Result<Config> {
        let program = self.command.first().map_or("", String::as_str);
        if !runtime::has_program(program) {
            bail!(
                "there is no program `{}`\n  help: install it, or give its path",
                Printable(program)
            );
        }
        if self.env.iter().any(|name| name.contains('=')) {
            return Err(Usage(
                "--env takes a variable's name: its value would be visible on the command line"
                    .into(),
            )
            .into());
        }
        // JSON's strings and lists are also TOML's.
        let env: Vec<_> =
            self.env.iter().map(|name| format!("{0} = {{ env = {0} }}", json!(name))).collect();
        let (name, command, env, group) =
            (json!(self.name), json!(self.command), env.join(", "), json!(group));
        let toml = format!(
            r#"rules = [{{ name = "local-user", effect = "allow", groups = [{group}], upstreams = [{name}] }}]
            [upstreams.{name}]
            command = {command}
            env = {{ {env} }}
            credential.from = "none"
            trust_hints = true
            trust_roots = true
            timeout = "10m"
            idle_timeout = "24h""#
        );
        let source = Source::text("the command line", &toml)?.with_variables(&[
            "listen",
            "state_dir",
            "threads",
        ]);
        let mut config = Config::load(&source)?;
        config.upstreams.iter_mut().for_each(|upstream| upstream.belong_to_this_user());
        Ok(config)
    }

    async fn wrap(
        self,
        config: Config,
        subject: Qualified,
        group: Qualified,
    ) -> anyhow::Result<ExitCode> {
        let (stop, workspace) =
            (runtime::stop_signal()?, config.outline.workspace(None).map_err(Usage)?);
        let operator = Operator::open(&config.outline, runtime::account()).await?;
        let identity = Identity { groups: vec![group], ..Identity::new(subject, workspace) };
        let started = async {
            let server = Server::start(config).await?;
            let expires = Timestamp::now() + SignedDuration::from_hours(24 * WRAP_TOKEN_DAYS);
            anyhow::Ok((
                server,
                operator.mint(Grant { identity, terms: Default::default(), expires }).await?,
            ))
        };
        let started = started.await;
        operator.close().await;
        let (server, (token, secret)) = started?;

        output::say(format_args!(
            "Serving `{}` to {}.\n",
            Printable(self.command.first().map_or("", String::as_str)),
            token.identity.principal.name()
        ))?;
        output::connection(
            &self.name,
            &format!("{}/mcp/{}", server.public_url(), self.name),
            secret.expose(),
        )?;
        output::say(format_args!(
            "The token lasts {WRAP_TOKEN_DAYS} days, across restarts; `perpro token revoke {}` ends it.",
            token.id
        ))?;
        output::say("`perpro evidence list` shows every call. Ctrl-C stops.")?;
        server.run(stop).await;
        Ok(ExitCode::SUCCESS)
    }
}
