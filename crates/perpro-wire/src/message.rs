//! JSON-RPC messages as upstreams send them, and as the gateway writes them to either side.

use std::borrow::Cow;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::Object;
use crate::object::{Borrowed, utf8, write_string};

/// Below this size, copying a value costs less than sending it apart.
const SHARED_FROM: usize = 16 << 10;

/// A response's `result`, or its `error`.
pub type Reply = Result<Object, Object>;

#[derive(Clone, Debug)]
pub struct Notification {
    pub method: Cow<'static, str>,
    pub params: Object,
}

impl Notification {
    pub fn new(method: &'static str, params: Object) -> Self {
        Self { method: method.into(), params }
    }
}

#[derive(Debug)]
pub enum Message {
    Request {
        id: Bytes,
        method: Cow<'static, str>,
        params: Object,
    },
    Notification(Notification),
    /// An error has no `id` when its request could not be read.
    Response {
        id: Option<Bytes>,
        reply: Reply,
    },
}

#[derive(Deserialize)]
struct Envelope<'a> {
    jsonrpc: Option<serde::de::IgnoredAny>,
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: Option<String>,
    #[serde(borrow)]
    params: Option<Borrowed<'a>>,
    #[serde(borrow)]
    result: Option<Borrowed<'a>>,
    #[serde(borrow)]
    error: Option<Borrowed<'a>>,
}

impl Message {
    /// `None` for anything that is not a JSON-RPC message.
    pub fn parse(raw: &Bytes) -> Option<Self> {
        // serde would also fill the envelope from an array.
        let text = utf8(raw).filter(|text| text.trim_ascii_start().starts_with('{'))?;
        let envelope: Envelope<'_> = serde_json::from_str(text).ok()?;
        // A child's structured log line may well have an `id` and a `result`.
        envelope.jsonrpc?;
        let id = envelope.id.map(|id| raw.slice_ref(id.get().as_bytes()));
        let Some(method) = envelope.method else {
            let error = envelope.error.map(|error| Err(error.share(raw)));
            let reply = error.or_else(|| envelope.result.map(|result| Ok(result.share(raw))))?;
            return Some(Self::Response { id, reply });
        };
        let (method, params) = (method.into(), envelope.params.unwrap_or_default().share(raw));
        Some(match id {
            Some(id) => Self::Request { id, method, params },
            None => Self::Notification(Notification { method, params }),
        })
    }

    pub fn encode(&self) -> Vec<u8> {
        self.write(usize::MAX, |out, value| out.extend_from_slice(value))
    }

    /// The same text in parts, of which the large ones are not copied.
    pub fn parts(&self) -> Vec<Bytes> {
        let mut parts = Vec::with_capacity(1);
        let rest = self.write(SHARED_FROM, |out, value| match value.len() {
            ..SHARED_FROM => out.extend_from_slice(value),
            _ => parts.extend([std::mem::take(out).into(), value.clone()]),
        });
        parts.push(rest.into());
        parts
    }

    fn write(&self, most_reserved: usize, put: impl FnMut(&mut Vec<u8>, &Bytes)) -> Vec<u8> {
        let (id, method, field, body) = match self {
            Self::Request { id, method, params } => {
                (Some(&**id), Some(method), r#","params":"#, params)
            }
            Self::Notification(notice) => {
                (None, Some(&notice.method), r#","params":"#, &notice.params)
            }
            Self::Response { id, reply } => {
                let id = Some(id.as_deref().unwrap_or(b"null"));
                match reply {
                    Ok(result) => (id, None, r#","result":"#, result),
                    Err(error) => (id, None, r#","error":"#, error),
                }
            }
        };
        let mut out = Vec::with_capacity(body.size().min(most_reserved) + 128);
        out.extend_from_slice(br#"{"jsonrpc":"2.0""#);
        if let Some(id) = id {
            out.extend_from_slice(br#","id":"#);
            out.extend_from_slice(id);
        }
        if let Some(method) = method {
            out.extend_from_slice(br#","method":"#);
            write_string(&mut out, method);
        }
        out.extend_from_slice(field.as_bytes());
        body.write_with(&mut out, put);
        out.push(b'}');
        out
    }

    /// The message and a line feed, as stdio carries it.
    pub fn encode_line(&self) -> Vec<u8> {
        let mut line = self.encode();
        crate::sse::unfold(&mut line);
        line.push(b'\n');
        line
    }
}
