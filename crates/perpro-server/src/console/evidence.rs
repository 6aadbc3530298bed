//! Searching the evidence, and the story of one call.

use askama::Template;
use perpro_core::Printable;
use perpro_evidence::{Day, Facet, Filter, moment};
use perpro_gateway::people::{History, MOST_RESULTS, Trouble, Visitor};

use super::browser::{Browser, Served, page};

/// Each with its label.
const FACETS: [(&str, &str, Facet); 5] = [
    ("subject", "Subject", Facet::Subject),
    ("name", "Name", Facet::Name),
    ("tool", "Tool", Facet::Tool),
    ("context", "Context", Facet::Context),
    ("mandate", "Mandate", Facet::Mandate),
];
const CHART_HEIGHT: u64 = 100;

#[derive(Template)]
#[template(path = "evidence.html")]
struct Search<'a> {
    visitor: &'a Visitor,
    auditor: bool,
    history: History,
    /// The name, the label and what was typed.
    facets: Vec<(&'static str, &'static str, String)>,
    key: String,
    verdict: String,
    since: String,
    until: String,
}

#[derive(Template)]
#[template(path = "call.html")]
struct Call<'a> {
    visitor: &'a Visitor,
    lines: Vec<(&'static str, String)>,
    approval: Option<String>,
}

impl Search<'_> {
    /// The heights of a day's calls and of its refusals.
    fn bars(&self, day: &Day) -> (u64, u64) {
        let most = self
            .history
            .days
            .iter()
            .map(|day| day.calls.max(day.refusals))
            .max()
            .unwrap_or(0)
            .max(1);
        let height = |count: u64| count.saturating_mul(CHART_HEIGHT).div_ceil(most);
        (height(day.calls), height(day.refusals))
    }

    fn totals(&self) -> (u64, u64) {
        let days = || self.history.days.iter();
        (days().map(|day| day.calls).sum(), days().map(|day| day.refusals).sum())
    }

    fn is_cut(&self) -> bool {
        self.history.found.len() == MOST_RESULTS
    }
}

fn given(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

pub(super) async fn search(browser: &Browser<'_>, visitor: &Visitor) -> Served {
    let (gateway, mut query) = (browser.gateway, browser.query());
    let mut typed = |name| Ok::<_, Trouble>(query.one(name)?.unwrap_or_default().trim().to_owned());
    let (key, verdict, since, until) =
        (typed("key")?, typed("verdict")?, typed("since")?, typed("until")?);
    let (mut filter, mut facets) = (Filter::default(), Vec::new());
    for (name, label, facet) in FACETS {
        let text = typed(name)?;
        filter = given(&text).into_iter().fold(filter, |filter, text| filter.and(facet, text));
        facets.push((name, label, text));
    }
    filter = given(&verdict)
        .into_iter()
        .fold(filter, |filter, verdict| filter.and(Facet::Verdict, verdict));
    let span = |text| {
        given(text).map(moment).transpose().map_err(|remedy| {
            Trouble::invalid("invalid_request", format_args!("That is no time: {remedy}."))
        })
    };
    (filter.since, filter.until) =
        (span(&since)?.map(|span| span.0), span(&until)?.map(|span| span.1));
    let history = gateway.history(visitor, filter, given(&key)).await?;
    Ok(page(&Search {
        visitor,
        auditor: gateway.is_auditor(visitor),
        history,
        facets,
        key,
        verdict,
        since,
        until,
    }))
}

pub(super) async fn call(browser: &Browser<'_>, visitor: &Visitor, id: &str) -> Served {
    let story = browser.gateway.story(visitor, id).await?;
    Ok(page(&Call {
        visitor,
        lines: story.told(browser.gateway.is_auditor(visitor)),
        approval: story.approval(),
    }))
}
