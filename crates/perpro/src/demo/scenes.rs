//! What the demo shows. Each scene checks what it claims.

use std::time::Duration;

use anyhow::{Context, ensure};
use perpro_evidence::{Archive, Facet, Filter, Summary};
use perpro_gateway::Operator;
use perpro_gateway::approvals::Decision;
use perpro_gateway::config::Outline;

use serde_json::{Value, json};

use super::client::Client;
use super::people::Provider;
use super::tracker::Tracker;
use crate::output::{self, say};
use crate::{evidence, runtime};

const TITLE: &str = "Rotate the staging key";

pub(super) struct Stage<'a> {
    pub(super) url: &'a str,
    pub(super) tracker_url: &'a str,
    pub(super) tracker: &'a Tracker,
    pub(super) provider: &'a Provider,
    pub(super) outline: &'a Outline,
}

fn text<'a>(answer: &'a Value, place: &str) -> &'a str {
    answer.pointer(place).and_then(Value::as_str).unwrap_or_default()
}

fn refusal<'a>(answer: &'a Value, key: &str) -> &'a str {
    text(answer, &format!("/result/_meta/perpro~1refusal/{key}"))
}

async fn file(client: &Client, project: &str, title: &str) -> anyhow::Result<Value> {
    client.call("tracker__create_issue", json!({ "project": project, "title": title })).await
}

fn filed(answer: &Value) -> anyhow::Result<&str> {
    say(format_args!("   {}", text(answer, "/result/content/0/text")))?;
    Some(text(answer, "/result/structuredContent/key"))
        .filter(|key| !key.is_empty())
        .context("the call was refused")
}

impl Stage<'_> {
    fn person(&self, name: &str, group: &str) -> anyhow::Result<Client> {
        Client::new(self.url, Some(&self.provider.token(name, group, self.url)?))
    }

    pub(super) async fn play(&self) -> anyhow::Result<()> {
        let (alice, bob) = (self.person("Alice", "eng")?, self.person("Bob", "support")?);
        say("\n1. Two people ask what tools there are, and get different answers.")?;
        let (hers, his) = (alice.tools().await?, bob.tools().await?);
        say(format_args!(
            "   Alice (eng):    {}\n   Bob (support):  {}",
            hers.join(", "),
            his.join(", ")
        ))?;
        ensure!(hers.len() > his.len(), "Bob sees as much as Alice");

        say(
            "\n2. Alice files an issue. The gateway trades for a tracker token of her own, so the tracker knows who asked.",
        )?;
        filed(&file(&alice, "Website", "The login page is slow").await?)?;

        say(
            "\n3. She gives an agent a token for one job. Its issue in Security is held, and an operator approves it.",
        )?;
        let job = [
            ("actor", "filer"),
            ("objective", "Report the leaked staging key"),
            ("tools", "tracker__create_issue"),
            ("max_calls", "1"),
        ];
        let agent = Client::new(self.url, Some(&alice.delegate(&job).await?))?;
        let held = file(&agent, "Security", TITLE).await?;
        say(format_args!("   {}: {}", refusal(&held, "code"), refusal(&held, "url")))?;
        self.approve(refusal(&held, "approval")).await?;

        say("\n4. Six attempts that must fail. The tracker runs none of them.")?;
        self.denials(&alice, &agent).await?;

        say(
            "\n5. The agent sends the very call that was approved. It runs, and that was the job's one call.",
        )?;
        let answer = file(&agent, "Security", TITLE).await?;
        let key = filed(&answer)?;
        let again = file(&agent, "Website", TITLE).await?;
        say(format_args!("   Another call: {}", refusal(&again, "code")))?;
        ensure!(refusal(&again, "code") == "budget_exhausted", "the budget did not hold");

        say(format_args!(
            "\n6. Who caused {key}? `perpro evidence list --effect {key}` finds the call, and `show` tells its story.\n"
        ))?;
        let (archive, mut call) =
            (Archive::new(&self.outline.state_dir, &self.outline.open_store().await?), None);
        evidence::each(&archive, &Filter::default().and(Facet::Effect, key), |line| {
            call = Summary::of(line, true).call;
            Ok(())
        })?;
        evidence::show(&archive, &call.context("the effect is not recorded")?, false)?;

        say("\n7. The refusals are recorded too, with their true causes.\n")?;
        let mut rows = Vec::new();
        evidence::each(&archive, &Filter::default().and(Facet::Kind, "refusal"), |line| {
            let Summary { who, about, result, .. } = Summary::of(line, true);
            rows.push([format!("   {who}"), about, result]);
            Ok(())
        })?;
        Ok(output::table(["   SUBJECT", "ABOUT", "RESULT"], rows)?)
    }

    async fn approve(&self, id: &str) -> anyhow::Result<()> {
        let approval = self
            .outline
            .open_store()
            .await?
            .approval(id)
            .await?
            .context("the call was not held")?;
        let operator = Operator::open(self.outline, runtime::account()).await?;
        let decided = operator.decide(self.outline, &approval, &Decision::Approve).await;
        operator.close().await;
        decided?.context("it was not pending")?;
        Ok(say(format_args!("   perpro approval approve {id}"))?)
    }

    async fn denials(&self, alice: &Client, agent: &Client) -> anyhow::Result<()> {
        let brief = Client::new(
            self.url,
            Some(&alice.delegate(&[("tools", "tracker__*"), ("expires_in", "1")]).await?),
        )?;
        let elsewhere = Client::new(
            self.url,
            Some(&self.provider.token("Alice", "eng", "https://wiki.example.com")?),
        )?;
        let direct =
            Client::new(self.tracker_url, Some(&self.provider.token("Alice", "eng", self.url)?))?;
        let carol = self.person("Carol", "eng")?;
        tokio::time::sleep(Duration::from_millis(1100)).await;
        let attempts = [
            (
                "Carol has no tracker account, and Alice's token is cached",
                &carol,
                "Website",
                TITLE,
                "credential_unavailable",
            ),
            ("Alice names a project that a rule forbids", alice, "Payroll", TITLE, "denied"),
            ("Her token for another service", &elsewhere, "Website", TITLE, "HTTP 401"),
            ("A job whose mandate has expired", &brief, "Website", TITLE, "HTTP 401"),
            (
                "The agent changes the title after the approval",
                agent,
                "Security",
                "Publish the staging key",
                "approval_required",
            ),
            ("Her own token, straight to the tracker", &direct, "Website", TITLE, "HTTP 401"),
        ];
        let before = self.tracker.calls();
        for (what, client, project, title, expected) in attempts {
            let got = match file(client, project, title).await {
                Ok(answer) => refusal(&answer, "code").to_owned(),
                Err(error) => format!("HTTP {}", super::client::status(error)?.as_u16()),
            };
            say(format_args!("   {what:60}{got}"))?;
            ensure!(
                got == expected && self.tracker.calls() == before,
                "that should have been refused"
            );
        }
        Ok(())
    }
}
