//! The messages in an HTTP response, whether it is one JSON body or an event stream.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use perpro_core::{Credential, Material};
use perpro_http::{BodyError, Payload, read_body};
use perpro_wire::{Message, RpcError, mirror};
use sse_stream::{Sse, SseByteStream};

use super::Connection;
use crate::scrub::scrub;
use crate::{Fault, Reach};

/// An error page is read only to see whether it is JSON-RPC.
const LARGEST_ERROR: usize = 1 << 20;
const RESUME_AFTER: Duration = Duration::from_millis(250);
/// How long a stream may take to end after its response, for its connection to be used again.
const LINGER: Duration = Duration::from_secs(1);

pub(crate) type Answers = BoxStream<'static, Result<(Message, StatusCode), Fault>>;

enum State {
    Unsent { headers: HeaderMap, body: Payload, opens: bool },
    Streaming(Box<Events>),
    Ended,
}

pub(super) fn of(
    connection: Arc<Connection>,
    headers: HeaderMap,
    body: Payload,
    credential: Option<Credential>,
    opens: bool,
) -> Answers {
    let start = (State::Unsent { headers, body, opens }, connection, credential);
    let answers = stream::try_unfold(start, |(state, connection, credential)| async move {
        let mut events = match state {
            State::Ended => return Ok(None),
            State::Streaming(events) => events,
            State::Unsent { headers, body, opens } => {
                let response =
                    connection.send(Method::POST, headers, body, credential.as_ref()).await?;
                if let Some(session) = response.headers().get(mirror::SESSION).filter(|_| opens) {
                    let mut session = session.clone();
                    session.set_sensitive(true);
                    let _ = connection.session.set(session);
                }
                if !is_stream(&response) {
                    let whole = connection.whole(response, credential.as_ref()).await?;
                    return Ok(Some((whole, (State::Ended, connection, credential))));
                }
                Box::new(Events::new(response, connection.clone(), credential.clone()))
            }
        };
        let Some(message) = Box::pin(events.next_or_resume()).await? else { return Ok(None) };
        events.answered = matches!(message, Message::Response { .. });
        Ok(Some(((message, StatusCode::OK), (State::Streaming(events), connection, credential))))
    });
    answers.boxed()
}

pub(super) fn is_stream(response: &Response<Incoming>) -> bool {
    let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.as_bytes().get(..17));
    response.status().is_success()
        && kind.is_some_and(|kind| kind.eq_ignore_ascii_case(b"text/event-stream"))
}

impl Connection {
    fn parse(&self, text: Bytes, credential: Option<&Credential>) -> Option<Message> {
        Message::parse(&scrub(text, self.settings.secrets_with(credential)))
    }

    async fn whole(
        &self,
        response: Response<Incoming>,
        credential: Option<&Credential>,
    ) -> Result<(Message, StatusCode), Fault> {
        let status = response.status();
        let fault =
            |reach, cause| Err(Fault::new(reach, cause, format_args!("it answered HTTP {status}")));
        // AWS says 403 of keys that have expired.
        let signed =
            || credential.is_some_and(|credential| matches!(credential.material, Material::Aws(_)));
        match status {
            StatusCode::FORBIDDEN if !signed() => return fault(Reach::Unauthorized, "forbidden"),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                return fault(Reach::Unauthorized, Fault::REJECTED);
            }
            _ => {}
        }
        let limit = if status.is_success() { self.settings.result_bytes } else { LARGEST_ERROR };
        let body = read_body(response.into_body(), limit).await.map_err(|error| match error {
            BodyError::TooLarge(limit) => Fault::too_large(limit),
            BodyError::Broken | BodyError::NoRoom => Fault::unknown("connection_lost", error),
        })?;
        let message = self.parse(body, credential);
        if !status.is_success()
            && self.session.get().is_some()
            && forgot_session(status, message.as_ref())
        {
            return fault(Reach::SessionLost, "session_lost");
        }
        match message {
            Some(message @ Message::Response { reply: Err(_), .. }) => Ok((message, status)),
            Some(message) if status.is_success() => Ok((message, status)),
            _ if status.is_success() => {
                Err(Fault::unknown("not_mcp", "its answer is not a JSON-RPC message"))
            }
            // These can follow a request that was carried out.
            _ if matches!(status.as_u16(), 302 | 303 | 408 | 499) => {
                fault(Reach::Unknown, "server_error")
            }
            _ if status.is_client_error() || status.is_redirection() => {
                fault(Reach::NotRun, "rejected")
            }
            _ => fault(Reach::Unknown, "server_error"),
        }
    }

    pub(super) async fn get(&self, last_event: Option<&str>) -> Result<Response<Incoming>, Fault> {
        let mut headers = self.headers(HeaderMap::new());
        headers.remove(CONTENT_TYPE);
        headers.insert(ACCEPT, HeaderValue::from_static("text/event-stream"));
        if let Some(id) = last_event.and_then(|id| HeaderValue::from_str(id).ok()) {
            headers.insert("last-event-id", id);
        }
        self.send(Method::GET, headers, Payload::default(), self.credential().as_ref()).await
    }
}

/// The specification says 404. Servers built from the TypeScript SDK's example say 400.
/// An error with the request's own id is an answer to it, unless it says just this.
fn forgot_session(status: StatusCode, message: Option<&Message>) -> bool {
    const FORGOTTEN: [&str; 4] =
        ["session not found", "session expired", "invalid session", "unknown session"];
    let (answers, text) = match message {
        Some(Message::Response { id, reply: Err(error) }) => {
            let ours = id.as_deref().and_then(crate::router::our_number).is_some();
            let unknown_method = error.number("code") == Some(RpcError::METHOD_NOT_FOUND);
            (ours || unknown_method, error.text("message").unwrap_or_default().to_lowercase())
        }
        _ => (false, String::new()),
    };
    match status {
        StatusCode::NOT_FOUND => !answers || FORGOTTEN.iter().any(|start| text.starts_with(start)),
        StatusCode::BAD_REQUEST => !answers && text.contains("session"),
        _ => false,
    }
}

type RawEvents = BoxStream<'static, Result<Sse, sse_stream::Error>>;

/// The messages of an event stream.
pub(super) struct Events {
    raw: RawEvents,
    /// Bytes since the last event.
    pending: Arc<AtomicUsize>,
    connection: Arc<Connection>,
    credential: Option<Credential>,
    pub(super) last_id: Option<String>,
    retry: Duration,
    answered: bool,
}

impl Events {
    pub(super) fn new(
        response: Response<Incoming>,
        connection: Arc<Connection>,
        credential: Option<Credential>,
    ) -> Self {
        let pending = Arc::default();
        let raw = bounded(response, &pending, connection.settings.result_bytes);
        Self {
            raw,
            pending,
            connection,
            credential,
            last_id: None,
            retry: RESUME_AFTER,
            answered: false,
        }
    }

    /// Skips events that are not messages, such as the empty one that opens a resumable stream.
    pub(super) async fn next(&mut self) -> Result<Option<Message>, Fault> {
        loop {
            let event = self.raw.try_next().await.map_err(|error| match error {
                sse_stream::Error::Body(cause) => match cause.downcast() {
                    Ok(fault) => *fault,
                    Err(cause) => Fault::unknown("connection_lost", cause),
                },
                _ => Fault::unknown("not_mcp", "its event stream is not UTF-8"),
            });
            let Some(Sse { event, data, id, retry }) = event? else { return Ok(None) };
            self.pending.store(0, Ordering::Relaxed);
            self.last_id = id.or(self.last_id.take());
            self.retry =
                retry.map_or(self.retry, |millis| Duration::from_millis(millis).max(RESUME_AFTER));
            let data = data.filter(|_| event.is_none_or(|kind| kind == "message"));
            if let Some(message) =
                data.and_then(|data| self.connection.parse(data.into(), self.credential.as_ref()))
            {
                return Ok(Some(message));
            }
        }
    }

    /// An old server may close a stream and have the client fetch the rest. That repeats no call.
    async fn next_or_resume(&mut self) -> Result<Option<Message>, Fault> {
        loop {
            let next = self.next().await;
            let broken = next
                .as_ref()
                .map_or_else(|fault| fault.cause == "connection_lost", Option::is_none);
            if !broken || self.last_id.is_none() || self.connection.session.get().is_none() {
                return next;
            }
            tokio::time::sleep(self.retry).await;
            match self.connection.get(self.last_id.as_deref()).await {
                Ok(rest) if is_stream(&rest) => {
                    self.raw = bounded(rest, &self.pending, self.connection.settings.result_bytes)
                }
                _ => return next,
            }
        }
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        if self.answered {
            let rest = std::mem::replace(&mut self.raw, stream::empty().boxed());
            crate::wire::detach(async { drop(tokio::time::timeout(LINGER, rest.count()).await) });
        }
    }
}

fn bounded(response: Response<Incoming>, pending: &Arc<AtomicUsize>, limit: usize) -> RawEvents {
    let pending = pending.clone();
    let chunks = response.into_body().into_data_stream().map(move |chunk| {
        let chunk = chunk.map_err(|error| Fault::unknown("connection_lost", error))?;
        match pending.fetch_add(chunk.len(), Ordering::Relaxed) + chunk.len() > limit {
            true => Err(Fault::too_large(limit)),
            false => Ok(chunk),
        }
    });
    SseByteStream::new(chunks).boxed()
}
