use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use perpro_broker::HopReport;
use perpro_core::{Posture, Printable};
use perpro_gateway::config::{Config, Outline, Source, Test};
use perpro_gateway::{Gateway, Inspection};
use perpro_server::Server;
use perpro_wire::Era;
use serde::Serialize;

use crate::{Common, output, verdict};

/// A script may leave standard input open and never write to it.
const TOKEN_WAIT: Duration = Duration::from_secs(10);

#[derive(Args)]
#[command(after_help = "Examples:\n  perpro check\n  perpro check --live < token.txt")]
pub(crate) struct Check {
    /// Also reach every issuer and upstream; with a token on standard input, walk each chain
    #[arg(long)]
    live: bool,
    /// Check only the rules and run their tests, which needs no secret
    #[arg(long, conflicts_with = "live")]
    rules: bool,
}

#[derive(Default, Serialize)]
struct Line {
    kind: &'static str,
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    posture: Option<Posture>,
    #[serde(flatten)]
    hop: Option<Hop>,
    #[serde(flatten)]
    tools: Option<Tools>,
    ok: bool,
    detail: String,
}

#[derive(Default, Serialize)]
struct Tools {
    reads: Vec<String>,
    writes: Vec<String>,
}

#[derive(Serialize)]
struct Hop {
    hop: usize,
    audience: String,
    scope: Option<String>,
    lifetime_seconds: Option<u64>,
    took_millis: u64,
}

impl Check {
    pub(crate) async fn run(self, common: &Common) -> anyhow::Result<ExitCode> {
        let mut setups = Vec::new();
        let (rules, lines) = if self.rules {
            let ((outline, tests), warnings) =
                Outline::load_with_tests(&Source::find(common.config.as_deref())?)?;
            output::warn(&warnings);
            (outline.policy.rules().len(), tested(&outline, &tests))
        } else {
            let config = common.load()?;
            config.listener.tls.iter().try_for_each(Server::check_tls)?;
            for upstream in &config.upstreams {
                setups.extend(
                    upstream
                        .setups
                        .iter()
                        .map(|setup| (upstream.outline.name.clone(), setup.clone())),
                );
            }
            let (rules, tests) =
                (config.outline.policy.rules().len(), tested(&config.outline, &config.tests));
            let lines = if self.live { live(config).await? } else { offline(&config) };
            (rules, lines.into_iter().chain(tests).collect())
        };
        if common.json {
            lines.iter().try_for_each(output::json)?;
            for (name, setup) in setups {
                output::json(
                    &serde_json::json!({ "kind": "setup", "name": name, "ok": true, "sql": setup.sql, "pg_hba": setup.pg_hba }),
                )?;
            }
        } else {
            let row = |line: &Line| {
                let sees = match line.posture {
                    Some(Posture::Delegated) => "delegated: each caller, on their issuer's word",
                    Some(Posture::Asserted) => "asserted: each caller, on the gateway's word",
                    Some(Posture::Connected) => "connected: the account that each caller linked",
                    Some(Posture::Shared) => "shared: one account for several people",
                    Some(Posture::None) => "none: no identity",
                    None => "",
                };
                let status = format!("{}{}", if line.ok { "" } else { "FAILED: " }, line.detail);
                [line.kind.into(), line.name.clone(), sees.into(), status]
            };
            output::table(
                [
                    "KIND",
                    "NAME",
                    "IDENTITY IT SEES",
                    if lines.iter().all(|line| line.detail.is_empty()) { "" } else { "STATUS" },
                ],
                lines.iter().map(row),
            )?;
            for (name, Tools { reads, writes }) in
                lines.iter().filter_map(|line| Some((&line.name, line.tools.as_ref()?)))
            {
                let [reads, writes] = [reads, writes].map(|tools| {
                    Printable(if tools.is_empty() { "none".into() } else { tools.join(", ") })
                });
                output::say(format_args!("\n{name}\n  reads   {reads}\n  writes  {writes}"))?;
            }
            for (name, setup) in setups {
                output::say(format_args!(
                    "\nFor the owner of the database behind {name}:\n\n{}\n\nIn pg_hba.conf:\n\n{}",
                    setup.sql, setup.pg_hba
                ))?;
            }
            output::say(format_args!(
                "\nThe configuration is valid, with {rules} rule{}.",
                if rules == 1 { "" } else { "s" }
            ))?;
            let tests = || lines.iter().filter(|line| line.kind == "test");
            if let all @ 1.. = tests().count() {
                output::say(format_args!(
                    "{} of {all} tests pass.",
                    tests().filter(|line| line.ok).count()
                ))?;
            }
        }
        Ok(verdict(lines.iter().all(|line| line.ok)))
    }
}

fn line(kind: &'static str, name: &str, found: Result<String, String>) -> Line {
    Line {
        kind,
        name: name.to_owned(),
        ok: found.is_ok(),
        detail: found.unwrap_or_else(|why| why),
        ..Line::default()
    }
}

fn tested(outline: &Outline, tests: &[Test]) -> Vec<Line> {
    tests.iter().map(|test| line("test", &test.name, test.run(outline))).collect()
}

fn offline(config: &Config) -> Vec<Line> {
    let issuers =
        config.issuers.iter().map(|issuer| line("issuer", &issuer.name, Ok(String::new())));
    let upstreams = config.upstreams.iter().flat_map(|upstream| {
        upstream.sources.iter().map(|(issuers, source)| {
            let whose = issuers.map(|issuers| format!("for callers of {}", issuers.join(", ")));
            Line {
                posture: Some(source.general_posture()),
                ..line("upstream", &upstream.outline.name, Ok(whose.unwrap_or_default()))
            }
        })
    });
    issuers.chain(upstreams).collect()
}

async fn live(config: Config) -> anyhow::Result<Vec<Line>> {
    let personal = config
        .upstreams
        .iter()
        .flat_map(|upstream| upstream.sources.iter())
        .any(|(_, source)| source.needs_caller());
    let token = if personal && !std::io::stdin().is_terminal() {
        crate::input::token(TOKEN_WAIT).await
    } else {
        None
    };
    let running = Gateway::start_with(config).await?;
    let gateway = running.engine();
    let issuers = gateway.verifier().probe().await.into_iter();
    let mut lines: Vec<_> = issuers
        .map(|(name, keys)| line("issuer", name, keys.map(|keys| format!("{keys} signing keys"))))
        .collect();

    let mut caller = None;
    if let Some(token) = token {
        match gateway.authenticate(Ok(token.expose()), "check").await {
            Ok(verified) => lines.push(line(
                "caller",
                caller.insert(verified).identity().principal.name(),
                Ok(String::new()),
            )),
            Err(rejection) => lines.push(line(
                "caller",
                "",
                Err(format!("the token is refused: {}", rejection.cause.as_str())),
            )),
        }
    }
    let inspections = gateway.inspect(caller.as_ref(), |_| true).await;
    for name in gateway.ways_round().await {
        output::remark(format_args!(
            "warning: `{name}` answers with no credential, which is a way round the gateway\n  help: have it demand one, or let only the gateway reach it"
        ));
    }
    output::warn(&crate::lint::warnings(gateway.policy().rules(), &inspections));
    lines.extend(inspections.into_iter().flat_map(describe));
    gateway.close().await;
    Ok(lines)
}

fn describe(Inspection { upstream, posture, needs_caller, hops, found }: Inspection) -> Vec<Line> {
    let hop = |(hop, HopReport { kind, audience, scope, lifetime, took }): (usize, HopReport)| {
        let (lifetime_seconds, took_millis) =
            (lifetime.map(|time| time.as_secs()), took.as_millis() as u64);
        let lasts = lifetime_seconds
            .map_or("no lifetime, so it is not kept".into(), |seconds| format!("lasts {seconds}s"));
        let detail = format!(
            "{hop} {kind}: audience {audience}, scope {}, {lasts}, took {took_millis}ms",
            scope.as_deref().unwrap_or("not stated")
        );
        Line {
            hop: Some(Hop { hop, audience, scope, lifetime_seconds, took_millis }),
            ..line("hop", &upstream, Ok(detail))
        }
    };
    let tools = found.as_ref().ok().map(|(_, tools)| {
        let named = |write| {
            tools
                .iter()
                .filter(|tool| tool.access.is_write() == write)
                .map(|tool| tool.tool.clone())
                .collect()
        };
        Tools { reads: named(false), writes: named(true) }
    });
    let found = match found {
        Ok((era, tools)) => {
            let reads = tools.iter().filter(|tool| !tool.access.is_write()).count();
            let withheld = tools.iter().filter(|tool| tool.withheld).count();
            let era = if era == Era::New { "2026-07-28" } else { "an older revision" };
            Ok(format!("{era}; {} tools, {reads} read-only, {withheld} withheld", tools.len()))
        }

        Err(why) => Err(why),
    };
    let tried = (posture.is_some() || !needs_caller).then(|| Line {
        posture,
        tools,
        ..line("upstream", &upstream, found)
    });
    let untried = needs_caller.then(|| {
        line(
            "upstream",
            &upstream,
            Ok("its chain is not tried: give a caller's token on standard input".into()),
        )
    });
    (1..).zip(hops).map(hop).chain(tried).chain(untried).collect()
}
