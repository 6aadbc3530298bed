use std::io::{self, BufWriter, IsTerminal, Write};
use std::ops::ControlFlow;

use std::process::ExitCode;

use anyhow::bail;
use clap::{Args, Subcommand};
use jiff::Timestamp;
use perpro_core::{LOCAL, Printable};
use perpro_evidence::{
    Archive, Day, Digests, Facet, Filter, Order, Report, Summary, moment, verify,
};
use perpro_gateway::config::Outline;
use perpro_store::Store;

use crate::{Common, output, verdict};

const HEADINGS: [&str; 6] = ["TIME", "CALL", "KIND", "SUBJECT", "ABOUT", "RESULT"];
/// Fixed, so that a log of any length is printed as it is read.
const WIDTHS: [usize; 6] = [20, 36, 10, 24, 28, 0];

#[derive(Subcommand)]
pub(crate) enum Evidence {
    /// List records, oldest first
    List(Box<List>),
    /// Tell one call's story: who asked, who approved, and what came of it
    Show {
        /// The call's id, from a refusal or from `perpro evidence list`
        call: String,
    },
    /// Count calls and refusals by day
    Overview {
        #[arg(long, default_value_t = 14, value_parser = clap::value_parser!(u16).range(1..))]
        days: u16,
        #[arg(long)]
        workspace: Option<String>,
        #[arg(long)]
        subject: Option<String>,
    },
    /// Check that no record was edited, removed or reordered
    Verify,
}

#[derive(Args)]
pub(crate) struct List {
    /// Like corp:alice
    #[arg(long)]
    subject: Option<String>,
    /// Words of the subject's name, in any case
    #[arg(long)]
    name: Option<String>,
    /// Anywhere among those who acted for the subject
    #[arg(long)]
    actor: Option<String>,
    #[arg(long)]
    workspace: Option<String>,
    #[arg(long)]
    context: Option<String>,
    /// The id of the token that carries it
    #[arg(long)]
    mandate: Option<String>,
    #[arg(long)]
    upstream: Option<String>,
    /// With or without upstream__
    #[arg(long)]
    tool: Option<String>,
    #[arg(long, value_parser = ["decision", "outcome", "refusal", "catalog", "definition", "token", "account", "approval", "start", "reload", "recovery", "retention", "key"])]
    kind: Option<String>,
    #[arg(long, value_parser = ["allow", "deny", "approve"])]
    verdict: Option<String>,
    /// Like expired or denied_by_rule
    #[arg(long)]
    cause: Option<String>,
    /// Writes that had this exact value among their arguments, or too many values to tell
    #[arg(long, allow_hyphen_values = true)]
    value: Option<String>,
    /// Writes that had this exact value among the recorded fields of their result
    #[arg(long, allow_hyphen_values = true, conflicts_with_all = ["value", "trace"])]
    effect: Option<String>,
    /// The id of a W3C trace that a client sent
    #[arg(long)]
    trace: Option<String>,
    /// A time like 2027-01-31T09:00:00Z, a date (UTC), or an age like 2h
    #[arg(long, value_parser = moment)]
    since: Option<(Timestamp, Timestamp)>,
    /// The same; a date counts to its end
    #[arg(long, value_parser = moment)]
    until: Option<(Timestamp, Timestamp)>,
    /// Only the newest N
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

fn qualify(name: String) -> String {
    if name.contains(':') { name } else { format!("{LOCAL}:{name}") }
}

/// Reading makes no state: a wrong folder must not look like an empty history.
pub(crate) async fn open_store(outline: &Outline) -> anyhow::Result<Store> {
    if !outline.has_store() {
        bail!(
            "{} holds no database of perpro's\n  help: give the --config that the gateway runs with",
            Printable(outline.state_dir.display())
        );
    }
    Ok(outline.open_store().await?)
}

impl Evidence {
    pub(crate) async fn run(self, common: &Common) -> anyhow::Result<ExitCode> {
        let outline = common.outline()?;
        let (store, state_dir) = (open_store(&outline).await?, &outline.state_dir);
        let archive = Archive::new(state_dir, &store);
        if !matches!(self, Self::Verify) {
            archive.fetch().await?;
            if io::stderr().is_terminal() {
                archive.index(&output::progress("Indexing"))?;
            }
        }
        match self {
            Self::List(list) => list.run(&archive, &store, common.json).await?,
            Self::Show { call } => show(&archive, &call, common.json)?,
            Self::Overview { days, workspace, subject } => {
                let days = archive.days(
                    days.into(),
                    workspace.as_deref(),
                    subject.map(qualify).as_deref(),
                )?;
                let row = |day: &Day| {
                    [day.day.to_string(), day.calls.to_string(), day.refusals.to_string()]
                };
                match common.json {
                    true => days.iter().try_for_each(output::json)?,
                    false => output::table(["DAY", "CALLS", "REFUSALS"], days.iter().map(row))?,
                }
            }
            Self::Verify => {
                let reports = verify(state_dir, &store, &output::progress("Verifying")).await?;
                return Ok(verdict(report(&reports, common.json)?));
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Calls `print` for each record, oldest first, until one call fails.
pub(crate) fn each(
    archive: &Archive,
    filter: &Filter,
    mut print: impl FnMut(&str) -> io::Result<()>,
) -> io::Result<()> {
    let mut printed = Ok(());
    archive.search(filter, Order::OldestFirst, |line| {
        printed = print(line);
        if printed.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    printed
}

impl List {
    fn filter(self, digests: &Digests) -> Filter {
        let facets = [
            (Facet::Subject, self.subject.map(qualify)),
            (Facet::Name, self.name),
            (Facet::Actor, self.actor.map(qualify)),
            (Facet::Workspace, self.workspace),
            (Facet::Context, self.context),
            (Facet::Mandate, self.mandate),
            (Facet::Upstream, self.upstream),
            (Facet::Tool, self.tool),
            (Facet::Kind, self.kind),
            (Facet::Verdict, self.verdict),
            (Facet::Cause, self.cause),
            (Facet::Trace, self.trace),
        ];
        let given = facets.iter().filter_map(|(facet, text)| Some((*facet, text.as_ref()?)));
        let filter = given.fold(Filter::default(), |filter, (facet, text)| filter.and(facet, text));
        let filter = self.effect.iter().fold(filter, |filter, effect| filter.and_effect(effect));
        let mut filter =
            self.value.iter().fold(filter, |filter, value| filter.and_value(digests, value));
        (filter.since, filter.until) =
            (self.since.map(|span| span.0), self.until.map(|span| span.1));
        filter
    }

    async fn run(self, archive: &Archive, store: &Store, json: bool) -> anyhow::Result<()> {
        let (limit, filter) = (self.limit, self.filter(&Digests::load(store).await?));
        let mut out = BufWriter::new(io::stdout().lock());
        if !json {
            writeln!(out, "{}", output::columns(&HEADINGS.map(String::from), &WIDTHS))?;
        }
        let mut print = |line: &str| {
            if json {
                return writeln!(out, "{}", output::visible_json(line));
            }
            let Summary { time, call, kind, who, about, result } = Summary::of(line, true);
            let cells =
                [format!("{time:.0}"), call.unwrap_or("-".into()), kind, who, about, result];
            writeln!(out, "{}", output::columns(&cells, &WIDTHS))
        };
        match limit {
            None => each(archive, &filter, print)?,
            Some(limit) => {
                let mut newest = Vec::new();
                archive.search(&filter, Order::NewestFirst, |line| {
                    newest.push(line.to_owned());
                    if newest.len() < limit {
                        ControlFlow::Continue(())
                    } else {
                        ControlFlow::Break(())
                    }
                })?;
                newest.iter().take(limit).rev().try_for_each(|line| print(line))?;
            }
        }
        Ok(out.flush()?)
    }
}

pub(crate) fn show(archive: &Archive, call: &str, json: bool) -> anyhow::Result<()> {
    let Some(story) = archive.story(&Filter::default().and(Facet::Call, call))? else {
        bail!("the evidence has no such call\n  help: see `perpro evidence list`");
    };
    match json {
        true => story
            .own
            .iter()
            .chain(&story.related)
            .try_for_each(|line| output::say(output::visible_json(line)))?,
        false => story
            .told(true)
            .iter()
            .try_for_each(|(label, text)| output::say(format_args!("{label:14}{text}")))?,
    }
    Ok(())
}

/// Says whether all is intact.
pub(crate) fn report(reports: &[Report], json: bool) -> io::Result<bool> {
    let damaged = reports.iter().filter(|report| report.finding.is_some()).count();
    for report in reports {
        if json {
            output::json(report)?;
            continue;
        }
        report.finding.iter().try_for_each(output::say)?;
        report.notes.iter().try_for_each(|note| {
            output::say(format_args!("note: stream {}: {note}", Printable(&report.stream)))
        })?;
    }
    let (streams, records) =
        (reports.len(), reports.iter().map(|report| report.records).sum::<u64>());
    match (json, damaged) {
        (true, _) => {}
        (_, 0) => output::say(format_args!(
            "The evidence is intact: {records} records in {streams} streams."
        ))?,
        _ => {
            output::say(format_args!("FAILED: {damaged} of {streams} streams cannot be trusted."))?
        }
    }
    Ok(damaged == 0)
}
