//! Writing server-sent events.

use bytes::Bytes;

pub const KEEP_ALIVE: Bytes = Bytes::from_static(b":\n\n");

pub const START: Bytes = Bytes::from_static(b"event: message\ndata: ");
pub const END: Bytes = Bytes::from_static(b"\n\n");

/// One event that carries the JSON text made of `parts`.
pub fn event(parts: &[Bytes]) -> Bytes {
    let size: usize = parts.iter().map(Bytes::len).sum();
    let mut out = Vec::with_capacity(START.len() + size + 2);
    out.extend_from_slice(&START);
    parts.iter().for_each(|part| out.extend_from_slice(part));
    unfold(out.get_mut(START.len()..).unwrap_or_default());
    out.extend_from_slice(&END);
    out.into()
}

/// Puts JSON on one line. A raw line break can only be spacing: strings must escape theirs.
pub fn unfold(json: &mut [u8]) {
    if memchr::memchr2(b'\n', b'\r', json).is_some() {
        json.iter_mut().filter(|byte| matches!(byte, b'\n' | b'\r')).for_each(|byte| *byte = b' ');
    }
}
