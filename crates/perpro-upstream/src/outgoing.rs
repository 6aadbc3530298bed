use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use perpro_wire::{Capabilities, Era, Level, Message, Method, Object, Version, meta, mirror};

/// A request for an upstream, before it is put in the form of that upstream's era.
#[derive(Clone)]
pub struct Outgoing {
    pub method: Method,
    pub params: Object,
    /// Without the keys that differ by era, and without a progress token.
    pub meta: Object,
    pub capabilities: Capabilities,
    pub level: Option<Level>,
    pub progress: bool,
    /// Whether an old server is to run it as a task, whose result is then waited for.
    pub as_task: bool,
    pub param_headers: Vec<(HeaderName, HeaderValue)>,
    /// The `traceparent` header.
    pub trace: Option<HeaderValue>,
    /// For a built-in upstream.
    pub caller: Option<perpro_identity::Caller>,
    /// Whether the client can take [`Event::Part`](crate::Event::Part).
    pub in_parts: bool,
}

impl Outgoing {
    pub fn new(method: Method, params: Object) -> Self {
        Self {
            method,
            params,
            meta: Object::new(),
            capabilities: Capabilities::NONE,
            level: None,
            progress: false,
            as_task: false,
            param_headers: Vec::new(),
            trace: None,
            caller: None,
            in_parts: false,
        }
    }

    /// The request's id is also its progress token, so neither is ever a client's own.
    pub(crate) fn message(&self, id: u64, era: Era) -> Message {
        let id = Bytes::copy_from_slice(itoa::Buffer::new().format(id).as_bytes());
        let (mut params, mut meta) = (self.params.with_room(1), self.meta.with_room(4));
        if self.progress {
            meta.set(meta::PROGRESS_TOKEN, id.clone());
        }
        if era == Era::New {
            meta.set(meta::VERSION, Version::NEW_AS_JSON);
            meta.set(meta::CLIENT_INFO, meta::IMPLEMENTATION);
            meta.set(meta::CAPABILITIES, self.capabilities.raw().clone());
            if let Some(level) = self.level {
                meta.set(meta::LOG_LEVEL, level.encode());
            }
        } else {
            params.retain(|key| !matches!(key, b"inputResponses" | b"requestState"));
            if self.as_task {
                params.set("task", "{}");
            }
        }
        if !meta.is_empty() {
            params.set("_meta", meta);
        }
        Message::Request { id, method: self.method.as_str().into(), params }
    }

    pub(crate) fn headers(&self, mirrored: bool) -> HeaderMap {
        let mut headers = HeaderMap::with_capacity(12);
        if let Some(trace) = &self.trace {
            headers.insert(const { HeaderName::from_static(meta::TRACE_PARENT) }, trace.clone());
        }
        if mirrored {
            self.mirror(&mut headers);
        }
        headers
    }

    fn mirror(&self, headers: &mut HeaderMap) {
        headers.insert(mirror::VERSION, HeaderValue::from_static(Version::NEW.as_str()));
        headers.insert(mirror::METHOD, HeaderValue::from_static(self.method.as_str()));
        if let Some(name) = self.method.named_by().and_then(|key| self.params.text(key)) {
            headers.insert(mirror::NAME, mirror::encode(&name));
        }
        headers.extend(self.param_headers.iter().cloned());
    }
}
