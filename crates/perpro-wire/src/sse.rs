//! Writing server-sent events.

use bytes::Bytes;

pub const KEEP_ALIVE: Bytes = Bytes::from_static(b":\n\n");

/// One event that carries the JSON text made of `parts`.
pub fn event(parts: &[Bytes]) -> Bytes {
    const HEAD: &[u8] = b"event: message\ndata: ";
    let size: usize = parts.iter().map(Bytes::len).sum();
    let mut out = Vec::with_capacity(HEAD.len() + size + 2);
    out.extend_from_slice(HEAD);
    parts.iter().for_each(|part| out.extend_from_slice(part));
    unfold(out.get_mut(HEAD.len()..).unwrap_or_default());
    out.extend_from_slice(b"\n\n");
    out.into()
}

/// Puts JSON on one line. A raw line break can only be spacing: strings must escape theirs.
pub fn unfold(json: &mut [u8]) {
    if memchr::memchr2(b'\n', b'\r', json).is_some() {
        json.iter_mut().filter(|byte| matches!(byte, b'\n' | b'\r')).for_each(|byte| *byte = b' ');
    }
}
