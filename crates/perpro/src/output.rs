//! Printing. Whatever callers and upstreams wrote stays text on the operator's terminal.

use std::fmt::Display;
use std::io::{self, Write};

use indicatif::{ProgressBar, ProgressStyle};
use perpro_core::Printable;
use serde::Serialize;

pub(crate) fn say(line: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{line}")
}

/// For what is not the command's data.
pub(crate) fn remark(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

pub(crate) fn json(value: &impl Serialize) -> io::Result<()> {
    say(visible_json(&serde_json::to_string(value)?))
}

/// The same JSON, with escapes for the invisible characters that JSON lets stand.
pub(crate) fn visible_json(json: &str) -> String {
    let mut visible = String::with_capacity(json.len());
    for c in json.chars() {
        if c < '\x7f' || c.escape_debug().len() == 1 {
            visible.push(c);
        } else {
            visible.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        }
    }
    visible
}

pub(crate) fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows = rows.into_iter().map(|row| row.map(|cell| Printable(cell).to_string()));
    let rows: Vec<_> = [headings.map(String::from)].into_iter().chain(rows).collect();
    let mut widths = [0; N];
    for (width, cell) in rows.iter().flat_map(|row| row.iter().enumerate()) {
        widths
            .get_mut(width)
            .into_iter()
            .for_each(|width| *width = cell.chars().count().max(*width));
    }
    rows.iter().try_for_each(|row| say(columns(row, &widths)))
}

pub(crate) fn columns(cells: &[String], widths: &[usize]) -> String {
    // The formatter cannot pad further, and no terminal is as wide.
    let padded =
        cells.iter().zip(widths).map(|(cell, width)| format!("{cell:0$}  ", (*width).min(200)));
    padded.collect::<String>().trim_end().to_owned()
}

/// What to paste into a client.
pub(crate) fn connection(name: &str, url: &str, token: &str) -> io::Result<()> {
    let server = serde_json::json!({ "type": "http", "url": url, "headers": { "Authorization": format!("Bearer {token}") } });
    say(format_args!("  URL    {url}\n  Token  {token}\n"))?;
    say(format_args!(
        "For Claude Code:\n\n  claude mcp add --transport http {name} {url} --header \"Authorization: Bearer {token}\"\n"
    ))?;
    say(format_args!(
        "For a client's mcp.json:\n\n  {}\n",
        serde_json::json!({ "mcpServers": { name: server } })
    ))
}

pub(crate) fn warn(warnings: &[impl Display]) {
    warnings.iter().for_each(|warning| remark(format_args!("warning: {warning}")));
}

/// Draws a bar if standard error is a terminal, until this is dropped.
pub(crate) fn progress(work: &'static str) -> impl Fn(u64, u64) + Sync {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent:>3}%, {eta} left");
    let bar = ProgressBar::no_length()
        .with_message(work)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    move |done, total| {
        bar.set_length(total);
        bar.set_position(done);
    }
}
