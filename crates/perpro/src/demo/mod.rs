//! `perpro demo`: the real gateway, over HTTP, in front of a small tracker.

mod client;
mod people;
mod scenes;
mod tracker;

use std::io::IsTerminal;
use std::process::ExitCode;

use perpro_core::{Identity, Name, Qualified};
use perpro_gateway::Operator;
use perpro_gateway::config::{Config, Keyring, Source};
use perpro_server::Server;
use perpro_store::Store;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use crate::output::{self, say};
use crate::{evidence, runtime};
use people::Provider;
use scenes::Stage;
use tracker::Tracker;

const SHOWN: &str = r#"[upstreams.tracker]
url = "TRACKER/mcp"
read_only = ["search_*"]
effect = ["key"]
credential.from = "assertion"
credential.hops = [{ kind = "token-exchange", token_url = "TRACKER/token", audience = "tracker" }]

[[rules]]
name = "everyone-searches"
effect = "allow"
groups = ["corp:eng", "corp:support"]
tools = ["tracker__search_issues"]

[[rules]]
name = "engineers-file"
effect = "allow"
groups = ["corp:eng"]
tools = ["tracker__create_issue"]
when = 'args.project in ["Website", "Security"]'

[[rules]]
name = "security-needs-a-second-look"
effect = "approve"
tools = ["tracker__create_issue"]
when = 'args.project == "Security"'
"#;

pub(crate) async fn run() -> anyhow::Result<ExitCode> {
    let (interrupted, folder) =
        (runtime::stop_signal()?, tempfile::Builder::new().prefix("perpro-demo-").tempdir()?);
    let (socket, provider) = (TcpListener::bind("127.0.0.1:0").await?, Provider::new()?);
    let (origin, file, keys) = (
        format!("http://{}", socket.local_addr()?),
        folder.path().join("perpro.toml"),
        folder.path().join("keys.json"),
    );
    let shown = SHOWN.replace("TRACKER", &origin);
    let toml = format!(
        "listen = '127.0.0.1:0'\nstate_dir = {}\nissuers.corp = {{ url = '{}', jwks_file = {} }}\n\n{shown}",
        json!(folder.path()),
        people::URL,
        json!(keys),
    );
    std::fs::write(&keys, provider.key_set.to_string())?;
    std::fs::write(&file, &toml)?;
    let source = Source::text("the demo", &toml)?;
    let server = Server::start(Config::load(&source)?).await?;
    let keyring = Keyring { public_url: server.public_url(), ..Keyring::load(&source)? };
    let (url, outline) = (format!("{}/mcp", keyring.public_url), &keyring.outline);
    let tracker = Tracker::start(socket, &keyring.public_url, &format!("{origin}/mcp"))?;
    let (stop, stopped) = oneshot::channel::<()>();
    let serving = tokio::spawn(server.run(async { drop(stopped.await) }));

    say("perpro is running in front of a small issue tracker, with this configuration:\n")?;
    shown.lines().try_for_each(|line| say(format!("    {line}").trim_end()))?;
    Stage {
        url: &url,
        tracker_url: &format!("{origin}/mcp"),
        tracker: &tracker,
        provider: &provider,
        outline,
    }
    .play()
    .await?;

    if std::io::stdout().is_terminal() {
        say("\nThe gateway is still running. To be Alice in a client of your own:\n")?;
        output::connection("perpro-demo", &url, provider.token("Alice", "eng", &url)?.expose())?;
        let alice = Identity::new(Qualified::new("corp", "alice")?, Name::default_workspace());
        let operator = Operator::open(outline, runtime::account()).await?;
        let link = operator.console_link(&keyring, &alice).await;
        operator.close().await;
        say(format_args!(
            "Her console, where the changed call waits for approval:\n\n  {}\n",
            link?.expose()
        ))?;
        say(format_args!(
            "See what you did with `perpro evidence list --config {}`. Ctrl-C stops.",
            file.display()
        ))?;
        interrupted.await;
    }
    drop(stop);
    serving.await?;
    say("\n`perpro evidence verify` checks that no record was changed:")?;
    let reports = perpro_evidence::verify(
        folder.path(),
        &Store::open(folder.path(), None).await?,
        &|_, _| {},
    )
    .await?;
    Ok(crate::verdict(evidence::report(&reports, false)?))
}
