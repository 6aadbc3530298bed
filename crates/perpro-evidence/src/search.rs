//! Reads all streams as one, in order of time.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use perpro_core::SEPARATOR;
use serde::Deserialize;

use crate::Keyed;
use crate::files::{self, Lines};

/// Every field that is set must match.
#[derive(Debug, Default)]
pub struct Filter {
    pub call: Option<String>,
    pub kind: Option<String>,
    pub subject: Option<String>,
    pub actor: Option<String>,
    pub workspace: Option<String>,
    pub context: Option<String>,
    pub mandate: Option<String>,
    pub upstream: Option<String>,
    /// With or without `upstream__`.
    pub tool: Option<String>,
    pub verdict: Option<String>,
    pub cause: Option<String>,
    /// A record that could not hold all of its values matches any.
    pub value: Option<Keyed>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Fields<'a> {
    time: Timestamp,
    call: Option<Text<'a>>,
    kind: Option<Text<'a>>,
    subject: Option<Text<'a>>,
    actors: Vec<Text<'a>>,
    workspace: Option<Text<'a>>,
    context: Option<Text<'a>>,
    mandate: Option<Text<'a>>,
    upstream: Option<Text<'a>>,
    tool: Option<Text<'a>>,
    verdict: Option<Text<'a>>,
    cause: Option<Text<'a>>,
    values: Vec<Text<'a>>,
    more_values: bool,
}

impl Filter {
    fn admits(&self, record: &Fields<'_>) -> bool {
        let exact = [
            (&self.call, &record.call),
            (&self.kind, &record.kind),
            (&self.subject, &record.subject),
            (&self.workspace, &record.workspace),
            (&self.context, &record.context),
            (&self.mandate, &record.mandate),
            (&self.upstream, &record.upstream),
            (&self.verdict, &record.verdict),
            (&self.cause, &record.cause),
        ];
        let among = |wanted: &str, found: &[Text<'_>]| found.iter().any(|text| text.0 == wanted);
        let is_tool = |wanted: &String| {
            let bare =
                |full: &'_ str| full.split_once(SEPARATOR).is_some_and(|(_, bare)| bare == wanted);
            record.tool.as_ref().is_some_and(|tool| tool.0 == *wanted || bare(&tool.0))
        };
        exact.iter().all(|(wanted, found)| {
            wanted.as_ref().is_none_or(|wanted| among(wanted, found.as_slice()))
        }) && self.tool.as_ref().is_none_or(is_tool)
            && self.actor.as_ref().is_none_or(|actor| among(actor, &record.actors))
            && self.value.is_none_or(|value| {
                record.more_values || among(value.hex().as_str(), &record.values)
            })
            && self.since.is_none_or(|since| record.time >= since)
            && self.until.is_none_or(|until| record.time <= until)
    }
}

/// Moves to the next whole record that passes, and gives its time. Damage is `verify`'s to report.
fn next(lines: &mut Lines, filter: &Filter) -> io::Result<Option<Timestamp>> {
    while lines.advance()? {
        let record = serde_json::from_slice::<Fields<'_>>(&lines.text).ok();
        if let Some(record) =
            record.filter(|record| lines.text.ends_with(b"\n") && filter.admits(record))
        {
            return Ok(Some(record.time));
        }
    }
    Ok(None)
}

/// Each command that changes something has a stream, so they are opened only as their turn comes.
enum Cursor {
    Unopened(Vec<PathBuf>),
    Open(Box<Lines>),
}

/// Calls `found` with each matching line, line feed included, oldest first.
pub fn search(
    state_dir: &Path,
    filter: &Filter,
    mut found: impl FnMut(&[u8]) -> ControlFlow<()>,
) -> io::Result<()> {
    let mut queue = BTreeMap::new();
    for (place, dir) in files::streams(&files::root(state_dir))?.iter().enumerate() {
        let segments = files::segments(dir)?;
        if let Some(start) = next(&mut Lines::new(segments.clone()), &Filter::default())? {
            queue.insert((start, place), Cursor::Unopened(segments));
        }
    }
    while let Some(((_, place), cursor)) = queue.pop_first() {
        let mut lines = match cursor {
            Cursor::Unopened(segments) => Box::new(Lines::new(segments)),
            Cursor::Open(lines) if found(&lines.text).is_break() => break,
            Cursor::Open(lines) => lines,
        };
        if let Some(time) = next(&mut lines, filter)? {
            queue.insert((time, place), Cursor::Open(lines));
        }
    }
    Ok(())
}
