use std::collections::VecDeque;
use std::io::{self, BufWriter, Write};
use std::ops::ControlFlow;
use std::path::Path;
use std::process::ExitCode;

use anyhow::bail;
use clap::{Args, Subcommand};
use jiff::Timestamp;
use perpro_core::{LOCAL, Printable};
use perpro_evidence::{Digests, Filter, Report, search, verify};
use perpro_gateway::config::Outline;
use perpro_store::Store;
use perpro_wire::Object;

use crate::{Common, output, verdict};

const HEADINGS: [&str; 6] = ["TIME", "CALL", "KIND", "SUBJECT", "ABOUT", "RESULT"];
/// Fixed, so that a log of any length is printed as it is read.
const WIDTHS: [usize; 6] = [20, 36, 10, 16, 28, 0];

#[derive(Subcommand)]
pub(crate) enum Evidence {
    /// List records, oldest first
    List(Box<List>),
    /// Show every record of one call in full
    Show {
        /// The call's id, from a refusal or from `perpro evidence list`
        call: String,
    },
    /// Check that no record was edited, removed or reordered
    Verify,
}

#[derive(Args)]
pub(crate) struct List {
    /// Like corp:alice
    #[arg(long)]
    subject: Option<String>,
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
    #[arg(long, value_parser = ["decision", "outcome", "refusal", "catalog", "definition", "token", "account", "start", "recovery"])]
    kind: Option<String>,
    #[arg(long, value_parser = ["allow", "deny"])]
    verdict: Option<String>,
    /// Like expired or denied_by_rule
    #[arg(long)]
    cause: Option<String>,
    /// Writes that had this exact value among their arguments, or too many values to tell
    #[arg(long, allow_hyphen_values = true)]
    value: Option<String>,
    /// A time like 2027-01-31T09:00:00Z, a date (UTC), or an age like 2h
    #[arg(long, value_parser = moment)]
    since: Option<Timestamp>,
    #[arg(long, value_parser = moment)]
    until: Option<Timestamp>,
    /// Only the newest N
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let ago = || Timestamp::now().checked_sub(humantime::parse_duration(text).ok()?).ok();
    let exact = text.parse().or_else(|_| format!("{text}T00:00:00Z").parse());
    exact
        .ok()
        .or_else(ago)
        .ok_or("write a time like 2027-01-31T09:00:00Z, a date, or an age like 2h")
}

/// Reading makes no state: a wrong folder must not look like an empty history.
pub(crate) async fn open_store(outline: &Outline) -> anyhow::Result<Store> {
    if !Store::exists(&outline.state_dir) {
        bail!(
            "{} holds no database of perpro's\n  help: give the --config that the gateway runs with",
            Printable(outline.state_dir.display())
        );
    }
    Ok(Store::open(&outline.state_dir).await?)
}

impl Evidence {
    pub(crate) async fn run(self, common: &Common) -> anyhow::Result<ExitCode> {
        let outline = common.outline()?;
        let (store, state_dir) = (open_store(&outline).await?, &outline.state_dir);
        match self {
            Self::List(list) => list.run(state_dir, &store, common.json).await?,
            Self::Show { call } => show(state_dir, call, common.json)?,
            Self::Verify => {
                return Ok(verdict(report(&verify(state_dir, &store).await?, common.json)?));
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Calls `print` for each record, until one call fails.
pub(crate) fn each(
    state_dir: &Path,
    filter: &Filter,
    mut print: impl FnMut(&str) -> io::Result<()>,
) -> io::Result<()> {
    let mut printed = Ok(());
    search(state_dir, filter, |line| {
        printed = print(String::from_utf8_lossy(line).trim_end());
        if printed.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    printed
}

impl List {
    async fn run(self, state_dir: &Path, store: &Store, json: bool) -> anyhow::Result<()> {
        let Self {
            subject,
            actor,
            workspace,
            context,
            mandate,
            upstream,
            tool,
            kind,
            verdict,
            cause,
            value,
            since,
            until,
            limit,
        } = self;
        let qualify =
            |name: String| if name.contains(':') { name } else { format!("{LOCAL}:{name}") };
        let (subject, actor, digests) =
            (subject.map(qualify), actor.map(qualify), Digests::load(store).await?);
        let value = value.map(|value| digests.value(value.as_bytes()));
        let filter = Filter {
            call: None,
            kind,
            subject,
            actor,
            workspace,
            context,
            mandate,
            upstream,
            tool,
            verdict,
            cause,
            value,
            since,
            until,
        };

        let mut out = BufWriter::new(io::stdout().lock());
        if !json {
            writeln!(out, "{}", output::columns(&HEADINGS.map(String::from), &WIDTHS))?;
        }
        let mut print = |line: &str| {
            writeln!(
                out,
                "{}",
                if json {
                    output::visible_json(line)
                } else {
                    output::columns(&summary(line), &WIDTHS)
                }
            )
        };
        let mut newest = VecDeque::new();
        each(state_dir, &filter, |line| {
            let Some(limit) = limit else { return print(line) };
            newest.push_back(line.to_owned());
            newest.drain(..newest.len().saturating_sub(limit));
            Ok(())
        })?;
        newest.iter().try_for_each(|line| print(line))?;
        Ok(out.flush()?)
    }
}

fn record(line: &str) -> Object {
    Object::parse(&line.to_owned().into()).unwrap_or_default()
}

/// A record's cells under [`HEADINGS`].
pub(crate) fn summary(line: &str) -> [String; 6] {
    let record = record(line);
    let first = |keys: &[&str]| {
        keys.iter().find_map(|key| record.text(key)).map_or("-".into(), String::from)
    };
    let time =
        first(&["time"]).parse::<Timestamp>().map(|time| format!("{time:.0}")).unwrap_or_default();
    let rule = record.text("rule").map(|rule| format!("rule {rule}").into());
    let count = record.number::<u64>("count").map(|count| format!("{count} times").into());
    let more = record.is_true("more_values").then(|| "too many values to record".into());
    let result =
        [record.text("verdict"), record.text("outcome"), record.text("cause"), rule, count, more];
    let result = result.into_iter().flatten().collect::<Vec<_>>().join(", ");
    let cells = [
        time,
        first(&["call"]),
        first(&["kind"]),
        first(&["subject"]),
        first(&["tool", "prompt", "resource", "upstream", "method"]),
        result,
    ];
    cells.map(|cell| Printable(cell).to_string())
}

fn show(state_dir: &Path, call: String, json: bool) -> anyhow::Result<()> {
    let mut found = false;
    each(state_dir, &Filter { call: Some(call), ..Filter::default() }, |line| {
        found = true;
        if json {
            return output::say(output::visible_json(line));
        }
        for (key, raw) in record(line) {
            let (key, value) = (
                String::from_utf8_lossy(&key),
                perpro_wire::text(&raw).unwrap_or_else(|| String::from_utf8_lossy(&raw)),
            );
            output::say(output::columns(
                &[Printable(key).to_string(), Printable(value).to_string()],
                &[10, 0],
            ))?;
        }
        output::say("")
    })?;
    if !found {
        bail!("the evidence has no such call\n  help: see `perpro evidence list`");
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
