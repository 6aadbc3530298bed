use std::process::ExitCode;

use clap::Args;
use perpro_core::{Identity, LOCAL, Printable, Qualified};
use perpro_gateway::config::{Config, Source};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use crate::{Common, Usage, output, runtime};

/// Linked accounts go by the upstream's name, and one remote must never get another's.
fn name_of(url: &str) -> String {
    format!("remote-{}", perpro_core::Digest::of(url.as_bytes()).short(24))
}

#[derive(Args)]
#[command(
    after_help = "Examples:\n  perpro stdio --config ~/perpro.toml\n  perpro stdio --url https://mcp.example.com/mcp"
)]
pub(crate) struct Stdio {
    /// Serve only this upstream, with its names unchanged, or this view
    #[arg(conflicts_with = "url")]
    name: Option<String>,
    /// With no configuration, serve this remote gateway; you sign in to it in the browser
    #[arg(long)]
    url: Option<String>,
    /// In place of signing in, send it the token in this variable
    #[arg(long, value_name = "NAME", requires = "url")]
    token_env: Option<String>,
    /// The tenant [default: the only one, or `default`]
    #[arg(long)]
    workspace: Option<String>,
    /// The console's port on loopback [default: any that is free]
    #[arg(long, value_name = "PORT")]
    console_port: Option<u16>,
}

impl Stdio {
    pub(crate) fn run(self, common: &Common) -> anyhow::Result<ExitCode> {
        let subject = Qualified::new(LOCAL, &runtime::account())?;
        let remote = self.url.as_deref().map(name_of);
        let (config, name) = match &self.url {
            Some(_) if common.config.is_some() => {
                return Err(Usage("give --config or --url, not both".into()).into());
            }
            Some(url) => (self.remote(url, &subject)?, remote.as_deref()),
            None => (common.load()?, self.name.as_deref()),
        };
        let mut served = config
            .upstreams
            .iter()
            .map(|upstream| &upstream.outline.name)
            .chain(config.views.iter().map(|(view, _)| view));
        if !served.any(|known| name.is_none_or(|name| name == known)) {
            return Err(Usage(format!(
                "there is no upstream or view {}\n  help: give --config FILE, or --url",
                Printable(name.unwrap_or("at all"))
            ))
            .into());
        }
        let user = Identity::new(
            subject,
            config
                .outline
                .workspace(self.workspace.as_deref())
                .map_err(Usage::of("--workspace"))?,
        );
        if !config.upstreams.iter().any(|upstream| {
            config
                .outline
                .policy
                .standing(&user)
                .reaches(&upstream.outline.name, perpro_policy::TargetKind::Tool)
        }) {
            output::remark(format_args!(
                "warning: no rule allows {} any tool",
                user.principal.name()
            ));
        }
        runtime::run(Some(1), async {
            let (stop, mut hangup) = (runtime::stop_signal()?, signal(SignalKind::hangup())?);
            let stop = async move {
                tokio::select! { () = stop => {}, _ = hangup.recv() => {} }
            };
            perpro_server::serve_stdio(config, user, name, self.console_port.unwrap_or(0), stop)
                .await?;
            Ok(ExitCode::SUCCESS)
        })
    }

    fn remote(&self, url: &str, subject: &Qualified) -> anyhow::Result<Config> {
        // JSON's strings are also TOML's.
        let credential = match &self.token_env {
            Some(name) => format!(r#"{{ from = "shared", secret.env = {} }}"#, json!(name)),
            None => r#"{ from = "connection" }"#.into(),
        };
        let toml = format!(
            r#"rules = [{{ name = "local-user", effect = "allow", subjects = [{}] }}]
            upstreams.{} = {{ url = {}, credential = {credential}, trust_hints = true, timeout = "10m" }}"#,
            json!(subject),
            name_of(url),
            json!(url),
        );
        Ok(Config::load(
            &Source::text("the command line", &toml)?.with_variables(&["state_dir", "ca_file"]),
        )?)
    }
}
