//! `perpro demo`: the real gateway, over HTTP, in front of a small tracker. Alice and Bob are made up.

mod client;
mod tracker;

use std::io::IsTerminal;
use std::path::Path;
use std::process::ExitCode;

use anyhow::ensure;
use jiff::{SignedDuration, Timestamp};
use perpro_core::{Identity, LOCAL, Name, Qualified, Secret};
use perpro_evidence::Filter;
use perpro_gateway::Operator;
use perpro_gateway::config::{Config, Source};
use perpro_gateway::tokens::Grant;
use perpro_server::Server;
use perpro_store::Store;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use crate::output::{self, say};
use crate::{evidence, runtime};
use client::Client;

const RULES: &str = r#"[[rules]]
name = "everyone-searches"
effect = "allow"
groups = ["local:eng", "local:support"]
tools = ["tracker__search_issues"]

[[rules]]
name = "engineers-file"
effect = "allow"
groups = ["local:eng"]
tools = ["tracker__create_issue"]

[[rules]]
name = "not-in-security"
effect = "deny"
tools = ["tracker__create_issue"]
when = 'args.project == "Security"'
"#;

pub(crate) async fn run() -> anyhow::Result<ExitCode> {
    let (interrupted, folder) =
        (runtime::stop_signal()?, tempfile::Builder::new().prefix("perpro-demo-").tempdir()?);
    let socket = TcpListener::bind("127.0.0.1:0").await?;
    let (tracker_url, file) =
        (format!("http://{}/mcp", socket.local_addr()?), folder.path().join("perpro.toml"));
    let upstream = format!(
        "[upstreams.tracker]\nurl = \"{tracker_url}\"\nread_only = [\"search_*\"]\ncredential.from = \"assertion\"\n"
    );
    let toml = format!(
        "listen = \"127.0.0.1:0\"\nstate_dir = {}\n\n{upstream}\n{RULES}",
        json!(folder.path())
    );
    std::fs::write(&file, &toml)?;
    let config = Config::load(&Source::text("the demo", &toml)?)?;

    let operator = Operator::open(&config.outline, runtime::account()).await?;
    let (alice, bob) =
        (mint(&operator, "alice", "eng").await?, mint(&operator, "bob", "support").await?);
    operator.close().await;
    let server = Server::start(config).await?;
    let url = format!("{}/mcp", server.public_url());
    tokio::spawn(tracker::serve(socket, tracker::verifier(server.public_url(), &tracker_url)?));
    let (stop, stopped) = oneshot::channel::<()>();
    let serving = tokio::spawn(server.run(async { drop(stopped.await) }));

    say("perpro is running in front of a small issue tracker, with this configuration:\n")?;
    format!("{upstream}\n{RULES}")
        .lines()
        .try_for_each(|line| say(format!("    {line}").trim_end()))?;
    scenes(&url, &tracker_url, &alice, &bob, folder.path()).await?;

    if std::io::stdout().is_terminal() {
        say("\nThe gateway is still running. To be Alice in a client of your own:\n")?;
        output::connection("perpro-demo", &url, alice.expose())?;
        say(format_args!("Bob's token is {}\n", bob.expose()))?;
        say(format_args!(
            "See what you did with `perpro evidence list --config {}`. Ctrl-C stops.",
            file.display()
        ))?;
        interrupted.await;
    }
    drop(stop);
    serving.await?;
    say("\n`perpro evidence verify` checks that no record was changed:")?;
    let reports =
        perpro_evidence::verify(folder.path(), &Store::open(folder.path()).await?).await?;
    Ok(crate::verdict(evidence::report(&reports, false)?))
}

async fn mint(operator: &Operator, person: &str, group: &str) -> anyhow::Result<Secret> {
    let subject = Identity::new(Qualified::new(LOCAL, person)?, Name::default_workspace());
    let identity = Identity { groups: vec![Qualified::new(LOCAL, group)?], ..subject };
    let expires = Timestamp::now() + SignedDuration::from_hours(8);
    Ok(operator.mint(Grant { identity, terms: Default::default(), expires }).await?.1)
}

async fn scenes(
    url: &str,
    tracker_url: &str,
    alice: &Secret,
    bob: &Secret,
    state_dir: &Path,
) -> anyhow::Result<()> {
    let (as_alice, as_bob) = (Client::new(url, Some(alice))?, Client::new(url, Some(bob))?);
    say("\n1. Two people ask what tools there are, and get different answers.")?;
    let (hers, his) = (as_alice.tools().await?, as_bob.tools().await?);
    say(format_args!(
        "   Alice (eng):    {}\n   Bob (support):  {}",
        hers.join(", "),
        his.join(", ")
    ))?;
    ensure!(hers.len() > his.len(), "Bob sees as much as Alice");

    let file = async |client: &Client, project: &str| {
        let answer = client
            .call(
                "tracker__create_issue",
                json!({ "project": project, "title": "The login page is slow" }),
            )
            .await?;
        let text = ["/result/content/0/text", "/error/message"]
            .into_iter()
            .find_map(|place| answer.pointer(place)?.as_str());
        say(format_args!("   {}", text.unwrap_or_default()))?;
        anyhow::Ok(answer)
    };
    let code = |answer: &Value| {
        answer
            .pointer("/result/_meta/perpro~1refusal/code")
            .and_then(Value::as_str)
            .map(String::from)
    };

    say(
        "\n2. Alice files an issue. The tracker checks the gateway's signed assertion, and so knows that it is her.",
    )?;
    let filed = file(&as_alice, "Website").await?;
    ensure!(filed.get("result").is_some() && code(&filed).is_none(), "Alice's call was refused");

    say(
        "\n3. She tries the Security project. A rule reads that argument, and the tracker never hears of it.",
    )?;
    ensure!(
        code(&file(&as_alice, "Security").await?).as_deref() == Some("denied"),
        "the rule did not refuse"
    );

    say("\n4. Bob calls the tool that he was not shown. For him it does not exist.")?;
    ensure!(file(&as_bob, "Website").await?.get("error").is_some(), "Bob reached a hidden tool");

    say("\n5. There is no way round.")?;
    let (bare, direct) = (
        Client::new(url, None)?.status().await?,
        Client::new(tracker_url, Some(alice))?.status().await?,
    );
    say(format_args!(
        "   No token, to the gateway:       HTTP {bare}\n   Alice's token, to the tracker:  HTTP {direct}"
    ))?;
    ensure!(bare == 401 && direct == 401, "a request got through without the right credential");

    say(
        "\n6. Alice hands a sub-agent a token for one job: to file one issue. It acts as her, and only once.",
    )?;
    let job = [("actor", "filer"), ("tools", "tracker__create_issue"), ("max_calls", "1")];
    let agent = Client::new(url, Some(&as_alice.delegate(&job).await?))?;
    let (first, second) = (file(&agent, "Website").await?, file(&agent, "Website").await?);
    ensure!(
        code(&first).is_none() && code(&second).as_deref() == Some("budget_exhausted"),
        "the budget did not hold"
    );

    say("\n7. The evidence has who asked, what was decided and why, and what came of it.\n")?;
    let mut rows = Vec::new();
    evidence::each(state_dir, &Filter::default(), |line| {
        let [_, _, kind, subject, about, result] = evidence::summary(line);
        rows.extend(
            ["decision", "outcome", "refusal"]
                .contains(&kind.as_str())
                .then(|| [format!("   {kind}"), subject, about, result]),
        );
        Ok(())
    })?;
    Ok(output::table(["   KIND", "SUBJECT", "ABOUT", "RESULT"], rows)?)
}
