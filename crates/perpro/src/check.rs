use std::process::ExitCode;

use clap::Args;
use perpro_core::Posture;
use perpro_gateway::Gateway;
use perpro_gateway::config::Config;
use perpro_server::Server;
use perpro_wire::Era;
use serde::Serialize;

use crate::{Common, output, verdict};

#[derive(Args)]
pub(crate) struct Check {
    /// Also reach every issuer and upstream
    #[arg(long)]
    live: bool,
}

#[derive(Serialize)]
struct Line {
    kind: &'static str,
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    posture: Option<Posture>,
    ok: bool,
    detail: String,
}

impl Check {
    pub(crate) async fn run(self, common: &Common) -> anyhow::Result<ExitCode> {
        let config = common.load()?;
        config.listener.tls.iter().try_for_each(Server::check_tls)?;
        let rules = config.outline.policy.rules().len();
        let lines = if self.live { live(config).await? } else { offline(&config) };
        if common.json {
            lines.iter().try_for_each(output::json)?;
        } else {
            let row = |line: &Line| {
                let sees = match line.posture {
                    Some(Posture::Asserted) => "asserted: each caller, on the gateway's word",
                    Some(Posture::Shared) => "shared: one account for everybody",
                    Some(Posture::None) => "none: no identity",
                    None => "",
                };
                let status = format!("{}{}", if line.ok { "" } else { "FAILED: " }, line.detail);
                [line.kind.into(), line.name.clone(), sees.into(), status]
            };
            output::table(
                ["KIND", "NAME", "IDENTITY IT SEES", if self.live { "STATUS" } else { "" }],
                lines.iter().map(row),
            )?;
            output::say(format_args!("\nThe configuration is valid, with {rules} rules."))?;
        }
        Ok(verdict(lines.iter().all(|line| line.ok)))
    }
}

fn line(name: &str, posture: Option<Posture>, found: Result<String, String>) -> Line {
    let kind = if posture.is_some() { "upstream" } else { "issuer" };
    Line {
        kind,
        name: name.to_owned(),
        posture,
        ok: found.is_ok(),
        detail: found.unwrap_or_else(|why| why),
    }
}

fn offline(config: &Config) -> Vec<Line> {
    let issuers = config.issuers.iter().map(|issuer| line(&issuer.name, None, Ok(String::new())));
    let upstreams = config.upstreams.iter().map(|upstream| {
        line(&upstream.outline.name, Some(upstream.credential.posture()), Ok(String::new()))
    });
    issuers.chain(upstreams).collect()
}

async fn live(config: Config) -> anyhow::Result<Vec<Line>> {
    let gateway = Gateway::start(config).await?;
    let (issuers, upstreams) = tokio::join!(gateway.verifier().probe(), gateway.inspect(|_| true));
    let issuers = issuers
        .into_iter()
        .map(|(name, keys)| line(name, None, keys.map(|keys| format!("{keys} signing keys"))));
    let upstreams = upstreams.into_iter().map(|inspection| {
        let found = inspection.found.map(|(era, tools)| {
            let (reads, withheld) = (
                tools.iter().filter(|tool| !tool.access.is_write()).count(),
                tools.iter().filter(|tool| tool.withheld).count(),
            );
            let era = if era == Era::New { "2026-07-28" } else { "an older revision" };
            format!("{era}; {} tools, {reads} read-only, {withheld} withheld", tools.len())
        });
        line(&inspection.upstream, Some(inspection.posture), found)
    });
    let lines = issuers.chain(upstreams).collect();
    gateway.close().await;
    Ok(lines)
}
