//! Streamable HTTP, for a caller who has been verified.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream;
use futures_util::{Stream, StreamExt};
use http::header::{ACCEPT, AUTHORIZATION};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use perpro_gateway::{Endpoint, Engine, Final, Step, Steps, Via, Visit};
use perpro_identity::Caller;
use perpro_wire::{RpcError, Version, mirror, sse};
use tokio::time::Instant;

use crate::body::{Response, empty, events, json, not_allowed, read_while, with};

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

fn stays_open(head: &Parts) -> bool {
    let listens = |method: &HeaderValue| method == perpro_wire::Method::Listen.as_str();
    head.method == Method::GET || head.headers.get(mirror::METHOD).is_some_and(listens)
}

/// The token has done its work by now, and is left out.
fn copied((name, value): (&HeaderName, &HeaderValue)) -> Option<(HeaderName, HeaderValue)> {
    let value = HeaderValue::from_bytes(value.as_bytes()).ok();
    Some((name.clone(), value.filter(|_| name != AUTHORIZATION)?))
}

pub(crate) async fn serve(
    gateway: &Arc<Engine>,
    caller: Caller,
    endpoint: Endpoint,
    source: Arc<str>,
    arrived: Instant,
    head: Parts,
    body: crate::body::Incoming,
) -> Response {
    let (takes, stays) = (takes(&head.headers), stays_open(&head));
    // Such a request must not keep the whole buffer that it was read into.
    let headers =
        if stays { head.headers.iter().filter_map(copied).collect() } else { head.headers };
    let mut visit = Visit {
        caller,
        endpoint,
        source,
        session: None,
        streams: takes != Takes::Json,
        via: Via::Http(headers),
        times: [arrived, Instant::now()],
    };
    // The new era has no sessions, and is told to ignore the header.
    if let Some(id) = visit
        .headers()
        .and_then(|headers| headers.get(mirror::SESSION))
        .filter(|_| visit.version_header() != Some(Version::NEW.as_str()))
    {
        visit.session = id.to_str().ok().and_then(|id| gateway.session(&visit.caller, id));
        if visit.session.is_none() {
            let error = RpcError::new(RpcError::INVALID_REQUEST, "Session not found");
            return respond(
                gateway.reject(
                    Arc::new(visit),
                    StatusCode::NOT_FOUND,
                    "unknown_session",
                    None,
                    error,
                ),
                takes,
            )
            .await;
        }
    }
    let visit = Arc::new(visit);
    match (head.method, &visit.session) {
        (Method::POST, _) => {
            let mut held = None;
            let has_room = |size| gateway.has_room(&visit.caller, &mut held, size);
            let body = read_while(body, gateway.limits().request_bytes, has_room).await;
            let body = body.map(|body| if stays { Bytes::copy_from_slice(&body) } else { body });
            match gateway.receive(visit, body) {
                Some(steps) => respond(steps.in_parts(), takes).await,
                None => empty(StatusCode::ACCEPTED),
            }
        }
        (Method::GET, Some(_)) => events(gateway.standing_stream(visit).map(event).boxed()),
        (Method::DELETE, Some(session)) => {
            session.end();
            empty(StatusCode::NO_CONTENT)
        }
        _ => not_allowed("POST"),
    }
}

async fn respond(mut steps: Steps, takes: Takes) -> Response {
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
        Some(first) => events(stream::iter([first]).chain(steps).map(event).boxed()),
        None if takes != Takes::Json => events(stream::empty().boxed()),
        None => empty(StatusCode::ACCEPTED),
    }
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
