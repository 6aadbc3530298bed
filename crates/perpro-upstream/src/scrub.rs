//! Takes a server's secrets out of what it says. Servers quote keys in errors, and some have a
//! tool that prints their environment.

use std::borrow::Cow;

use bytes::Bytes;
use memchr::memmem;
use perpro_core::{Secret, clip};
use regex::bytes::Regex;

/// Anything shorter turns up in ordinary text.
const SHORTEST: usize = 8;

const SHORT_ESCAPES: [(char, char); 8] = [
    ('"', '"'),
    ('\\', '\\'),
    ('/', '/'),
    ('\n', 'n'),
    ('\r', 'r'),
    ('\t', 't'),
    ('\x08', 'b'),
    ('\x0c', 'f'),
];

pub(crate) fn scrub<'a>(mut text: Bytes, secrets: impl IntoIterator<Item = &'a Secret>) -> Bytes {
    // `Bearer abc…` is also secret without its first word.
    let forms = |whole: &'a str| [whole, whole.split_once(' ').map_or("", |(_, rest)| rest)];
    for secret in secrets.into_iter().map(Secret::expose).flat_map(forms) {
        if !(SHORTEST..=text.len()).contains(&secret.len()) || !may_hold(&text, secret) {
            continue;
        }
        // As JSON inside a JSON string, as a JSON string, and as it is.
        let pattern = [2, 1, 0].map(|depth| spellings(secret, depth)).join("|");
        // What cannot be searched is not passed on.
        let Ok(pattern) = Regex::new(&pattern) else { return Bytes::new() };
        if let Cow::Owned(clean) = pattern.replace_all(&text, b"[secret]") {
            text = clean.into();
        }
    }
    text
}

/// No JSON writer escapes these.
fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.')
}

/// Looks for a piece that every spelling has. It is from the end, since JWTs all start alike.
fn may_hold(text: &[u8], secret: &str) -> bool {
    let end = secret.get(secret.floor_char_boundary(secret.len().saturating_sub(64))..);
    let piece = end.unwrap_or_default().split(|c| !is_plain(c)).max_by_key(|piece| piece.len());
    memmem::find(text, clip(piece.unwrap_or_default(), 24).as_bytes()).is_some()
}

/// A pattern for `text` after it has been put in a JSON string `depth` times, by any writers.
fn spellings(text: &str, depth: u32) -> String {
    let spell = |c: char| {
        let Some(outer) = depth.checked_sub(1).filter(|_| !is_plain(c)) else {
            return regex::escape(&c.to_string());
        };
        let backslash = spellings("\\", outer);
        let numbered = |unit: &mut u16| format!("{backslash}u(?i-u:{unit:04x})");
        let mut ways = vec![c.encode_utf16(&mut [0; 2]).iter_mut().map(numbered).collect()];
        let short = SHORT_ESCAPES.iter().find(|(escaped, _)| *escaped == c);
        ways.extend(short.map(|(_, letter)| spellings(&format!("\\{letter}"), outer)));
        ways.extend((c >= ' ' && c != '"' && c != '\\').then(|| spellings(&c.to_string(), outer)));
        format!("(?:{})", ways.join("|"))
    };
    text.chars().map(spell).collect()
}
