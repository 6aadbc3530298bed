use http::header::AUTHORIZATION;
use http::request::Parts;

use crate::{Cause, Rejection};

/// The request's one bearer token. With two, different readers could pick different callers.
pub fn bearer_token(request: &Parts) -> Result<&str, Rejection> {
    let query = request.uri.query().unwrap_or_default();
    let in_url = form_urlencoded::parse(query.as_bytes()).any(|(key, _)| key == "access_token");
    let mut headers = request.headers.get_all(AUTHORIZATION).iter();
    let header = match (headers.next(), headers.next(), in_url) {
        (None, _, false) => return Err(Cause::Missing.into()),
        (None, _, true) => return Err(Cause::Missing.because("a token in the URL is not accepted")),
        (Some(header), None, false) => header.to_str().map_err(|_| Cause::Malformed)?,
        _ => return Err(Cause::Doubled.into()),
    };
    let (scheme, token) = header.split_once(' ').ok_or(Cause::Malformed)?;
    let token = token.trim_matches(' ');
    match memchr::memchr3(b',', b' ', b'\t', token.as_bytes()) {
        _ if scheme.eq_ignore_ascii_case("dpop") => Err(Cause::SenderConstrained.into()),
        _ if !scheme.eq_ignore_ascii_case("bearer") => {
            Err(Cause::Malformed.because("the scheme is not Bearer"))
        }
        None if !token.is_empty() => Ok(token),
        // A proxy joins repeated headers with a comma.
        _ if token.contains(',') => Err(Cause::Doubled.into()),
        _ => Err(Cause::Malformed.into()),
    }
}
