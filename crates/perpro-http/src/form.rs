//! Requests as OAuth endpoints take them.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, Method, Request};
use perpro_core::Secret;

use crate::Payload;

pub fn post(kind: &'static str, body: String) -> Request<Payload> {
    let mut request = Request::new(body.into());
    *request.method_mut() = Method::POST;
    request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    request
}

/// Pairs without a value are left out.
pub fn form(pairs: &[(&str, Option<&str>)]) -> Request<Payload> {
    let given = pairs.iter().filter_map(|(key, value)| Some((key, (*value)?)));
    let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
    post("application/x-www-form-urlencoded", body)
}

/// `credentials` that cannot stand in a header are left out, and the server will refuse.
pub fn authorize<B>(request: &mut Request<B>, scheme: &str, credentials: &str) {
    if let Ok(mut value) = HeaderValue::try_from([scheme, " ", credentials].concat()) {
        value.set_sensitive(true);
        request.headers_mut().insert(AUTHORIZATION, value);
    }
}

/// RFC 6749 has both parts form-encoded first.
pub fn authorize_client<B>(request: &mut Request<B>, id: &str, secret: &Secret) {
    let escape = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
    authorize(
        request,
        "Basic",
        &BASE64_STANDARD.encode([id, secret.expose()].map(escape).join(":")),
    );
}
