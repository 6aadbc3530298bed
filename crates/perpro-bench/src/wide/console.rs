//! What a person does in the console: look at pages, and approve calls.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use hyper::header::{CONTENT_TYPE, COOKIE, SET_COOKIE};
use hyper::{Request, Response};

use super::one_at_a_time;
use crate::calls::{Calls, member, named};
use crate::catalog::WRITE_TOOL;
use crate::client::Connection;
use crate::drive::{Driver, Until};
use crate::lab::{Lab, Setup};
use crate::report::Row;
use crate::rig::Bench;

/// The issuer's first caller.
pub(super) const PERSON: &str = "corp:user0000";

/// A gateway that holds every write, and has evidence of some reads.
pub(super) struct Office {
    pub(super) lab: Lab,
    /// The id of one of the person's calls.
    pub(super) call: String,
    writes: Calls,
}

impl Office {
    pub(super) async fn open(bench: &Bench, dir: &Path) -> Result<Self> {
        let rule = "[[rules]]\nname = 'look'\neffect = 'approve'\ntools = ['bench__store']\n";
        let lab = Lab::start(bench, dir, Setup::usual().and(rule)).await?;
        let reads = Calls::small(bench.callers());
        let history = Until::Calls(bench.size(20_000));
        lab.warm(reads).await?.sample(&lab.usage, history).await?;
        let listed = lab
            .site
            .run(&["evidence", "list", "--subject", PERSON, "--limit", "1", "--json"])
            .await?;
        let call = member(&listed, "/call")?;
        let writes =
            Calls { tools: vec![named(WRITE_TOOL)], ..Calls::small(bench.issuer.first(1)) };
        Ok(Self { lab, call, writes })
    }

    /// Returns the approval's id.
    pub(super) async fn hold(&self, lane: &mut Connection, n: usize) -> Result<String> {
        let answer = lane.send(self.writes.request(n)?).await?;
        member(answer.body(), "/result/_meta/perpro~1refusal/approval")
    }

    /// Returns the session's cookie.
    async fn sign_in(&self, lane: &mut Connection) -> Result<String> {
        let link = self.lab.site.run(&["console-link", "--subject", PERSON]).await?;
        let (_, path) = link.trim().split_once("/console").context("no link was printed")?;
        let answer = submit(lane, "", &format!("/console{path}"), String::new()).await?;
        let cookie = answer.headers().get(SET_COOKIE).context("no session")?.to_str()?;
        Ok(cookie.split(';').next().unwrap_or_default().to_owned())
    }
}

async fn submit(
    lane: &mut Connection,
    cookie: &str,
    path: &str,
    form: String,
) -> Result<Response<String>> {
    let request = Request::post(path).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
    let answer = lane.send(request.header(COOKIE, cookie).body(form)?).await?;
    ensure!(answer.status().is_redirection(), "POST {path} gave {}", answer.status());
    Ok(answer)
}

async fn page(lane: &mut Connection, cookie: &str, path: &str, shows: &str) -> Result<String> {
    let answer = lane.send(Request::get(path).header(COOKIE, cookie).body(String::new())?).await?;
    let status = answer.status();
    ensure!(status == 200 && answer.body().contains(shows), "{path} gave {status} without {shows}");
    Ok(answer.into_body())
}

pub(super) async fn pages(bench: &Bench, dir: &Path) -> Result<Vec<Row>> {
    let office = Office::open(bench, dir).await?;
    let mut lane = office.lab.site.target.connect().await?;
    let (cookie, held) = (office.sign_in(&mut lane).await?, office.hold(&mut lane, 0).await?);
    let (mut driver, mut rows) = (Driver::new(vec![lane]), Vec::new());
    for (title, path, shows) in [
        ("home", "/console".to_owned(), "What acts in your name"),
        ("a person's calls, among 21,000", "/console/evidence".to_owned(), "/console/evidence/"),
        ("one call", format!("/console/evidence/{}", office.call), "Who caused this?"),
        ("an approval", format!("/console/approvals/{held}"), "quick brown fox"),
    ] {
        let step =
            async |lane: &mut Connection, _| page(lane, &cookie, &path, shows).await.map(drop);
        driver.sample(&office.lab.usage, Until::Calls(1), &step).await?;
        let sample = driver.sample(&office.lab.usage, bench.one_run(), &step).await?;
        rows.push(one_at_a_time(&format!("Console: {title}"), &sample));
    }
    Ok(rows)
}

pub(super) async fn approval(bench: &Bench, dir: &Path) -> Result<Vec<Row>> {
    let office = Office::open(bench, dir).await?;
    let mut lane = office.lab.site.target.connect().await?;
    let cookie = office.sign_in(&mut lane).await?;
    let home = page(&mut lane, &cookie, "/console", "form_key").await?;
    let key =
        home.split_once(r#"name="form_key" value=""#).and_then(|(_, rest)| rest.split('"').next());
    let form = format!("decision=approve&form_key={}", key.context("the page has no form key")?);
    let step = async |lane: &mut Connection, n| {
        let path = format!("/console/approvals/{}", office.hold(lane, n).await?);
        submit(lane, &cookie, &path, form.clone()).await?;
        office.writes.send(lane, n).await
    };
    let sample = Driver::new(vec![lane]).measure(bench, &office.lab.usage, 1, &step).await?;
    Ok(vec![one_at_a_time("An approval: hold, approve in the console, run", &sample)])
}
