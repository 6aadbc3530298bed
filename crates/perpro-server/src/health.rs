//! What the admin listener answers. It asks for no credential, and names no person.

use http::StatusCode;
use perpro_gateway::Engine;

use crate::body::{Response, empty, typed};

pub(crate) fn answer(gateway: &Engine, path: &str) -> Response {
    let text = |status, line: &str| typed(status, "text/plain", vec![format!("{line}\n").into()]);
    match (path, gateway.unready()) {
        ("/healthz", _) | ("/readyz", None) => text(StatusCode::OK, "ok"),
        ("/readyz", Some(why)) => text(StatusCode::SERVICE_UNAVAILABLE, why),
        ("/metrics", _) => typed(
            StatusCode::OK,
            "application/openmetrics-text; version=1.0.0; charset=utf-8",
            vec![gateway.metrics().into()],
        ),
        _ => empty(StatusCode::NOT_FOUND),
    }
}
