//! JSON for a person who must see all of it.

use std::fmt::Write;

use crate::{Kind, Node};

/// Letters and symbols that draw nothing, which `escape_debug` lets stand.
const BLANK: [char; 6] = ['\u{115f}', '\u{1160}', '\u{2800}', '\u{3164}', '\u{ffa0}', '\u{1d159}'];
/// Deeper values are indented no further, so that the text grows with the input alone.
const DEEPEST_INDENT: usize = 8;

/// The same value, indented. Numbers keep their digits. In a string, each character that is
/// invisible or changes direction is an escape, and the line is also broken after each `\n`.
pub fn legible(node: Node<'_>) -> String {
    let mut out = String::new();
    write(&mut out, node, 0);
    out
}

fn write(out: &mut String, node: Node<'_>, depth: usize) {
    let line = |out: &mut String, depth: usize| {
        out.push('\n');
        out.push_str(&"  ".repeat(depth.min(DEEPEST_INDENT)));
    };
    let (open, close) = match node.kind() {
        Kind::Object => ('{', '}'),
        Kind::Array => ('[', ']'),
        Kind::String => return string(out, &node.as_str().unwrap_or_default()),
        _ => return out.push_str(&String::from_utf8_lossy(node.raw())),
    };
    let children = node
        .members()
        .map(|(key, value)| (Some(key), value))
        .chain(node.elements().map(|value| (None, value)));
    out.push(open);
    let mut empty = true;
    for (key, value) in children {
        out.extend((!std::mem::take(&mut empty)).then_some(','));
        line(out, depth + 1);
        if let Some(key) = key {
            write(out, key, depth);
            out.push_str(": ");
        }
        write(out, value, depth + 1);
    }
    if !empty {
        line(out, depth);
    }
    out.push(close);
}

fn string(out: &mut String, text: &str) {
    out.push('"');
    for c in text.chars() {
        match c {
            '"' | '\\' | '\t' | '\r' => out.extend(c.escape_default()),
            '\n' => out.push_str("\\n\n"),
            _ if c == '\'' || (c.escape_debug().len() == 1 && !BLANK.contains(&c)) => out.push(c),
            _ => {
                c.encode_utf16(&mut [0; 2]).iter().for_each(|unit| _ = write!(out, "\\u{unit:04x}"))
            }
        }
    }
    out.push('"');
}
