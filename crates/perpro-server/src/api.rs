//! What the JSON endpoints have in common.

use std::time::Duration;

use crate::body::Incoming;
use bytes::Bytes;
use http::header::CACHE_CONTROL;
use http::{HeaderValue, StatusCode};
use perpro_core::clip;
use perpro_evidence::Asker;
use perpro_gateway::Engine;
use perpro_gateway::tokens::TokenError;
use perpro_identity::{Caller, Cause, Rejection};
use serde_json::{Value, json};

use crate::body::{self, Response, empty, with};

const LARGEST_REQUEST: usize = 64 << 10;

pub(crate) fn answer(status: StatusCode, value: &Value) -> Response {
    with(
        body::json(status, vec![value.to_string().into()]),
        CACHE_CONTROL,
        HeaderValue::from_static("no-store"),
    )
}

pub(crate) fn error(status: StatusCode, code: &str, description: &str) -> Response {
    answer(status, &json!({ "error": code, "error_description": description }))
}

/// The site makes every 401 the same.
pub(crate) fn unauthenticated(rejection: &Rejection) -> Response {
    match rejection.cause {
        Cause::Unverifiable => with(
            empty(StatusCode::SERVICE_UNAVAILABLE),
            http::header::RETRY_AFTER,
            HeaderValue::from_static("5"),
        ),
        _ => empty(StatusCode::UNAUTHORIZED),
    }
}

pub(crate) async fn small_body(body: Incoming) -> Result<Bytes, TokenError> {
    body::read(body, LARGEST_REQUEST).await.map_err(|error| TokenError::Invalid(error.to_string()))
}

/// Seconds, or a number and a unit.
pub(crate) fn lifetime(text: &str) -> Result<Duration, TokenError> {
    let lifetime =
        text.parse().map(Duration::from_secs).ok().or_else(|| humantime::parse_duration(text).ok());
    let invalid = || TokenError::Invalid("expires_in: give seconds, or a time like 30m".into());
    lifetime.filter(|lifetime| !lifetime.is_zero()).ok_or_else(invalid)
}

/// Records why a caller got no token or revoked none. `forbidden` is this endpoint's way to say no.
pub(crate) async fn refuse(
    gateway: &Engine,
    caller: &Caller,
    source: &str,
    why: TokenError,
    forbidden: (StatusCode, &str),
) -> Response {
    let (text, asker) = (why.to_string(), Asker::new(caller.identity(), caller.credential()));
    let (cause, response) = match &why {
        TokenError::Invalid(_) => {
            ("invalid_request", error(StatusCode::BAD_REQUEST, "invalid_request", &text))
        }
        TokenError::Forbidden(_) => ("token_refused", error(forbidden.0, forbidden.1, &text)),
        TokenError::Busy => {
            ("caller_busy", error(StatusCode::TOO_MANY_REQUESTS, "temporarily_unavailable", &text))
        }
        TokenError::Lapsed(rejection) => (rejection.cause.as_str(), unauthenticated(rejection)),
        _ => {
            tracing::error!("a request about tokens failed: {text}");
            (
                "store_failed",
                error(
                    StatusCode::SERVICE_UNAVAILABLE,
                    "temporarily_unavailable",
                    "The gateway cannot store or record this now",
                ),
            )
        }
    };
    gateway.turn_away(asker, source, cause, Some(clip(&text, 512))).await;
    response
}
