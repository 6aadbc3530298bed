use std::convert::Infallible;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use http::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderName, HeaderValue, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::{Frame, SizeHint};
use perpro_http::{BodyError, Payload, read_body_while};

pub(crate) type Response = http::Response<Body>;

/// From the gateway's own listener, or from an embedder's router.
pub(crate) enum Incoming {
    Own(hyper::body::Incoming),
    Mounted(UnsyncBoxBody<Bytes, io::Error>),
}

impl hyper::body::Body for Incoming {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        match self.get_mut() {
            Self::Own(body) => Pin::new(body).poll_frame(context).map_err(io::Error::other),
            Self::Mounted(body) => Pin::new(body).poll_frame(context),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Own(body) => body.size_hint(),
            Self::Mounted(body) => body.size_hint(),
        }
    }
}

pub enum Body {
    Whole(Payload),
    Stream(BoxStream<'static, Bytes>),
}

pub(crate) fn empty(status: StatusCode) -> Response {
    let mut response = Response::new(Body::Whole(Payload::default()));
    *response.status_mut() = status;
    response
}

pub(crate) fn with(mut response: Response, name: HeaderName, value: HeaderValue) -> Response {
    response.headers_mut().insert(name, value);
    response
}

pub(crate) fn not_allowed(methods: &'static str) -> Response {
    with(empty(StatusCode::METHOD_NOT_ALLOWED), ALLOW, HeaderValue::from_static(methods))
}

/// A request's body, within a bounded time.
pub(crate) async fn read(body: Incoming, limit: usize) -> Result<Bytes, BodyError> {
    read_while(body, limit, |_| true).await
}

pub(crate) async fn read_while(
    body: Incoming,
    limit: usize,
    has_room: impl FnMut(usize) -> bool,
) -> Result<Bytes, BodyError> {
    let late = async { tokio::time::sleep(Duration::from_secs(60)).await };
    // Most bodies are there already, and start no timer.
    tokio::select! {
        biased;
        body = read_body_while(body, limit, has_room) => body,
        () = late => Err(BodyError::Broken),
    }
}

pub(crate) fn json(status: StatusCode, parts: Vec<Bytes>) -> Response {
    typed(status, "application/json", parts)
}

pub(crate) fn typed(status: StatusCode, kind: &'static str, parts: Vec<Bytes>) -> Response {
    with(
        empty(status).map(|_| Body::Whole(parts.into())),
        CONTENT_TYPE,
        HeaderValue::from_static(kind),
    )
}

pub(crate) fn events(events: BoxStream<'static, Bytes>) -> Response {
    let headers = [
        (CONTENT_TYPE, "text/event-stream"),
        (CACHE_CONTROL, "no-store"),
        // Tells nginx not to gather the events.
        (HeaderName::from_static("x-accel-buffering"), "no"),
    ];
    let response = Response::new(Body::Stream(events));
    headers.into_iter().fold(response, |response, (name, value)| {
        with(response, name, HeaderValue::from_static(value))
    })
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        match self.get_mut() {
            Self::Whole(payload) => Pin::new(payload).poll_frame(context),
            Self::Stream(stream) => {
                stream.poll_next_unpin(context).map(|part| part.map(|part| Ok(Frame::data(part))))
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Whole(payload) if payload.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(payload) => payload.size_hint(),
            Self::Stream(_) => SizeHint::default(),
        }
    }
}
