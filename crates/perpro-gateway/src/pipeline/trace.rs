//! What lets an upstream's log be joined to the evidence: the call's id and W3C trace context.

use bytes::Bytes;
use http::{HeaderName, HeaderValue};
use perpro_core::Id;
use perpro_upstream::Outgoing;
use perpro_wire::{meta, quote};

use crate::asked::Asked;

const PARENT: HeaderName = HeaderName::from_static(meta::TRACE_PARENT);
const STATE: HeaderName = HeaderName::from_static(meta::TRACE_STATE);

pub(super) struct Trace {
    call: Id,
    /// The client's own `traceparent`.
    parent: Option<String>,
}

/// The trace's id, if this is a `traceparent` of version 00.
fn trace_id(parent: &str) -> Option<&str> {
    let [version, trace, span, flags] =
        parent.splitn(5, '-').collect::<Vec<_>>().try_into().ok()?;
    let hex = |text: &str, length| {
        text.len() == length && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    };
    let id = |text: &str, length| hex(text, length) && text.bytes().any(|byte| byte != b'0');
    (version == "00" && id(trace, 32) && id(span, 16) && hex(flags, 2)).then_some(trace)
}

impl Asked {
    pub(crate) fn trace_parent(&self) -> Option<String> {
        let header = || Some(self.visit.headers()?.get(PARENT)?.to_str().ok()?.into());
        self.meta
            .text(meta::TRACE_PARENT)
            .or_else(header)
            .filter(|parent| trace_id(parent).is_some())
            .map(String::from)
    }
}

impl Trace {
    pub(super) fn of(asked: &Asked, call: Id) -> Self {
        asked.traced(|timeline| timeline.call = Some(call));
        Self { call, parent: asked.trace_parent() }
    }

    /// The id of the client's trace.
    pub(super) fn joined(&self) -> Option<&str> {
        trace_id(self.parent.as_deref()?)
    }

    /// Without a trace of the client's, the call starts one under its own id.
    pub(super) fn mark(&self, asked: &Asked, outgoing: &mut Outgoing) {
        let (mut text, (own, span)) = (Vec::with_capacity(96), crate::spans::ids(self.call));
        text.push(b'"');
        self.call.write(&mut text);
        text.push(b'"');
        let middle = text.len();
        text.push(b'"');
        match &self.parent {
            Some(parent) if asked.tracing.is_none() => text.extend_from_slice(parent.as_bytes()),
            _ => {
                let (mut digits, span) =
                    ([0; 32], const_hex::const_encode::<8, false>(&span.to_be_bytes()));
                let trace = self.joined().unwrap_or_else(|| own.encode_lower(&mut digits));
                ["00-", trace, "-", span.as_str(), "-01"]
                    .iter()
                    .for_each(|part| text.extend_from_slice(part.as_bytes()));
            }
        }
        text.push(b'"');
        let mut id = Bytes::from(text);
        let parent = id.split_off(middle);
        outgoing.trace = HeaderValue::from_maybe_shared(parent.slice(1..parent.len() - 1)).ok();
        outgoing.meta.set(meta::CALL, id);
        outgoing.meta.set(meta::TRACE_PARENT, parent);
        if self.parent.is_none() {
            outgoing.meta.remove(meta::TRACE_STATE);
        } else if asked.meta.get(meta::TRACE_PARENT).is_none()
            && let Some(state) =
                asked.visit.headers().and_then(|headers| headers.get(STATE)?.to_str().ok())
        {
            outgoing.meta.set(meta::TRACE_STATE, quote(state));
        }
    }
}
