//! Takes a server's secrets out of what it says. Servers quote keys in errors, and some have a
//! tool that prints their environment.

use bytes::Bytes;
use memchr::memmem;
use perpro_core::Secret;

/// Anything shorter turns up in ordinary text.
const SHORTEST: usize = 8;

pub(crate) fn scrub<'a>(mut text: Bytes, secrets: impl IntoIterator<Item = &'a Secret>) -> Bytes {
    // `Bearer abc…` is also secret without its first word.
    let forms = |whole: &'a str| [whole, whole.split_once(' ').map_or("", |(_, rest)| rest)];
    for secret in secrets.into_iter().map(Secret::expose).flat_map(forms) {
        if secret.len() < SHORTEST || secret.len() > text.len() {
            continue;
        }
        if memchr::memchr3(b'"', b'\\', b'\n', secret.as_bytes()).is_some() {
            // As a JSON string, and as JSON inside one.
            let once = inner(&perpro_wire::quote(secret));
            let twice = inner(&perpro_wire::quote(&String::from_utf8_lossy(&once)));
            text = replace(replace(text, &twice), &once);
        }
        text = replace(text, secret.as_bytes());
    }
    text
}

fn inner(literal: &Bytes) -> Bytes {
    literal.slice(1..literal.len() - 1)
}

fn replace(text: Bytes, secret: &[u8]) -> Bytes {
    // Preparing to search for a whole token costs more than the search.
    if memmem::find(&text, secret.get(..16).unwrap_or(secret)).is_none() {
        return text;
    }
    let (mut clean, mut from) = (Vec::new(), 0);
    for at in memmem::find_iter(&text, secret) {
        clean.extend_from_slice(text.get(from..at).unwrap_or_default());
        clean.extend_from_slice(b"[secret]");
        from = at + secret.len();
    }
    if from == 0 {
        return text;
    }
    clean.extend_from_slice(text.get(from..).unwrap_or_default());
    clean.into()
}
