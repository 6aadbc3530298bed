//! Streamable HTTP, for a caller who has been verified.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use http::header::ACCEPT;
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use hyper::body::Incoming as Body;
use perpro_gateway::{Endpoint, Final, Gateway, Step, Steps, Visit};
use perpro_http::BodyError;
use perpro_identity::Caller;
use perpro_wire::{Incoming, Malformed, Post, RpcError, Version, mirror, sse};

use crate::body::{Response, empty, events, json, not_allowed, read, with};

#[derive(Clone, Copy, PartialEq)]
enum Takes {
    Json,
    Events,
    Both,
}

/// A client that does not name event streams may not read them, so `*/*` gets JSON.
fn takes(headers: &HeaderMap) -> Takes {
    let ranges = || {
        headers
            .get_all(ACCEPT)
            .iter()
            .flat_map(|value| value.as_bytes().split(|byte| *byte == b','))
    };
    let named = |name: &[u8]| {
        ranges().any(|range| {
            range
                .trim_ascii()
                .get(..name.len())
                .is_some_and(|start| start.eq_ignore_ascii_case(name))
        })
    };
    match (named(b"text/event-stream"), named(b"application/") || named(b"*/*")) {
        (true, true) => Takes::Both,
        (true, false) => Takes::Events,
        (false, _) => Takes::Json,
    }
}

pub(crate) async fn serve(
    gateway: &Arc<Gateway>,
    caller: Caller,
    endpoint: Endpoint,
    source: Arc<str>,
    head: Parts,
    body: Body,
) -> Response {
    let takes = takes(&head.headers);
    let mut visit = Visit {
        caller,
        endpoint,
        source,
        session: None,
        streams: takes != Takes::Json,
        headers: head.headers,
    };
    // The new era has no sessions, and is told to ignore the header.
    if let Some(id) = visit
        .headers
        .get(mirror::SESSION)
        .filter(|_| visit.version_header() != Some(Version::NEW.as_str()))
    {
        visit.session = id.to_str().ok().and_then(|id| gateway.session(&visit.caller, id));
        if visit.session.is_none() {
            let error = RpcError::new(RpcError::INVALID_REQUEST, "Session not found");
            return whole(
                Box::pin(reject(
                    gateway,
                    &visit,
                    StatusCode::NOT_FOUND,
                    "unknown_session",
                    None,
                    error,
                ))
                .await,
            );
        }
    }
    let visit = Arc::new(visit);
    match (head.method, &visit.session) {
        (Method::POST, _) => post(gateway, visit, takes, body).await,
        (Method::GET, Some(_)) => events(gateway.standing_stream(visit).map(event).boxed()),
        (Method::DELETE, Some(session)) => {
            session.end();
            empty(StatusCode::NO_CONTENT)
        }
        _ => not_allowed("POST"),
    }
}

async fn reject(
    gateway: &Gateway,
    visit: &Visit,
    status: StatusCode,
    cause: &str,
    id: Option<Bytes>,
    error: RpcError,
) -> Final {
    gateway.turn_away(visit.asker(), &visit.source, cause, Some(&error.message)).await;
    Final::new(status, id, Err(error.into()))
}

async fn malformed(
    gateway: &Gateway,
    visit: &Visit,
    Malformed { id, error, ambiguous }: Malformed,
) -> Final {
    let cause = if ambiguous { "ambiguous_input" } else { "invalid_request" };
    reject(gateway, visit, StatusCode::BAD_REQUEST, cause, id, error).await
}

async fn post(gateway: &Arc<Gateway>, visit: Arc<Visit>, takes: Takes, body: Body) -> Response {
    let limits = gateway.limits();
    let body = match read(body, limits.request_bytes).await {
        Ok(body) => body,
        Err(error) => {
            let (status, cause) = match error {
                BodyError::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "request_too_large"),
                BodyError::Broken => (StatusCode::BAD_REQUEST, "invalid_request"),
            };
            let error = RpcError::new(
                RpcError::INVALID_REQUEST,
                format!("The request cannot be read: {error}"),
            );
            return whole(Box::pin(reject(gateway, &visit, status, cause, None, error)).await);
        }
    };
    let mut steps = match Post::parse(&body, limits.json_depth) {
        Ok(Post::Single(message)) => match take(gateway, &visit, message) {
            Some(steps) => steps.in_parts(),
            None => return empty(StatusCode::ACCEPTED),
        },
        Ok(Post::Batch(messages)) => return Box::pin(batch(gateway, visit, takes, messages)).await,
        Err(bad) => return whole(Box::pin(malformed(gateway, &visit, bad)).await),
    };
    // No header goes out before the first step, which may be an error with a status of its own.
    match steps.next().await {
        Some(Step::Final(last)) if takes != Takes::Events || last.status != StatusCode::OK => {
            whole(last)
        }
        Some(Step::Final(last)) => {
            let (session, event) = (last.session.clone(), event(Step::Final(last)));
            with_session(events(stream::iter([event]).boxed()), session)
        }
        Some(first @ Step::Part(_)) => {
            in_parts(stream::iter([first]).chain(steps), takes == Takes::Events)
        }
        Some(first) => streamed(vec![first], steps),
        None if visit.streams => events(stream::empty().boxed()),
        None => empty(StatusCode::ACCEPTED),
    }
}

/// Only a request has an answer.
fn take(gateway: &Arc<Gateway>, visit: &Arc<Visit>, message: Incoming) -> Option<Steps> {
    match message {
        Incoming::Request(request) => return Some(gateway.request(visit.clone(), request)),
        Incoming::Notification(notification) => gateway.notify(visit, notification),
        Incoming::Response { id, reply } => visit.session.as_ref()?.answer(&id, reply),
    }
    None
}

/// Each item goes through the whole pipeline, as if it had come alone.
async fn batch(
    gateway: &Arc<Gateway>,
    visit: Arc<Visit>,
    takes: Takes,
    messages: Vec<Result<Incoming, Malformed>>,
) -> Response {
    let opens = |message: &Result<Incoming, _>| matches!(message, Ok(Incoming::Request(request)) if request.method == "initialize");
    if visit.old_version() != Version::V20250326 || messages.iter().any(opens) {
        let error = RpcError::new(
            RpcError::INVALID_REQUEST,
            "Only revision 2025-03-26 has batches, and none holds initialize",
        );
        return whole(
            reject(gateway, &visit, StatusCode::BAD_REQUEST, "invalid_request", None, error).await,
        );
    }
    let mut items: Vec<BoxStream<'static, Step>> = Vec::new();
    for message in messages {
        match message {
            Ok(message) => items.extend(take(gateway, &visit, message).map(StreamExt::boxed)),
            Err(bad) => items
                .push(stream::iter([Step::Final(malformed(gateway, &visit, bad).await)]).boxed()),
        }
    }
    let (mut steps, mut finals) = (stream::select_all(items), Vec::new());
    while let Some(step) = steps.next().await {
        match step {
            Step::Final(last) if takes != Takes::Events => finals.push(last),
            step => {
                return streamed(
                    finals.into_iter().map(Step::Final).chain([step]).collect(),
                    steps,
                );
            }
        }
    }
    if finals.is_empty() {
        return empty(StatusCode::ACCEPTED);
    }
    let unrecorded = finals.iter().all(|last| last.status == StatusCode::SERVICE_UNAVAILABLE);
    let marks = std::iter::once("[").chain(std::iter::repeat(","));
    let parts =
        marks.zip(finals).flat_map(|(mark, last)| [mark.into()].into_iter().chain(last.parts));
    json(
        if unrecorded { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK },
        parts.chain(["]".into()]).collect(),
    )
}

fn whole(Final { status, parts, session }: Final) -> Response {
    with_session(json(status, parts), session)
}

fn with_session(response: Response, session: Option<String>) -> Response {
    match session.and_then(|id| HeaderValue::try_from(id).ok()) {
        Some(id) => with(response, mirror::SESSION, id),
        None => response,
    }
}

fn streamed(first: Vec<Step>, rest: impl Stream<Item = Step> + Send + 'static) -> Response {
    events(stream::iter(first).chain(rest).map(event).boxed())
}

/// One message, sent as it is made.
fn in_parts(steps: impl Stream<Item = Step> + Send + 'static, as_event: bool) -> Response {
    let parts = steps.map(|step| match step {
        Step::Part(part) => part,
        Step::Final(last) => last.parts.concat().into(),
        _ => Bytes::new(),
    });
    match as_event {
        true => {
            events(stream::iter([sse::START]).chain(parts).chain(stream::iter([sse::END])).boxed())
        }
        false => json(StatusCode::OK, Vec::new()).map(|_| crate::body::Body::Stream(parts.boxed())),
    }
}

fn event(step: Step) -> Bytes {
    match step {
        Step::Interim(message) => sse::event(&[message]),
        Step::KeepAlive | Step::Part(_) => sse::KEEP_ALIVE,
        Step::Final(last) => sse::event(&last.parts),
    }
}
