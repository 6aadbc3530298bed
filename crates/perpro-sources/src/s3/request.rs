//! One signed request to the store. None is sent twice.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method, Request, Response, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use perpro_core::AwsKeys;
use perpro_http::{BodyError, read_body};
use perpro_upstream::{Fault, Reach, sign_for_s3};

use super::{Bucket, LARGEST};
use crate::tool::{Failure, told};

const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const IN_PATH: &AsciiSet = &IN_QUERY.remove(b'/');
/// A write is waited for after its caller has left, but not for ever.
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Ask<'a> {
    pub(super) method: Method,
    pub(super) key: &'a str,
    pub(super) query: &'a [(&'a str, &'a str)],
    pub(super) headers: HeaderMap,
    pub(super) body: Bytes,
}

pub(super) fn encode_key(key: &str) -> String {
    utf8_percent_encode(key, IN_PATH).to_string()
}

pub(super) fn child<'a>(node: roxmltree::Node<'a, '_>, name: &str) -> Option<&'a str> {
    node.children().find(|child| child.has_tag_name(name))?.text()
}

impl Bucket {
    fn base(&self, region: &str) -> String {
        match &self.url {
            Some(url) => {
                format!("{}{}/{}", url.origin(), url.path().trim_end_matches('/'), self.name)
            }
            // AWS's certificate does not cover a name with dots.
            None if self.name.contains('.') => {
                format!("https://s3.{region}.amazonaws.com/{}", self.name)
            }
            None => format!("https://{}.s3.{region}.amazonaws.com", self.name),
        }
    }

    pub(super) async fn ask(
        &self,
        keys: &AwsKeys,
        ask: Ask<'_>,
    ) -> Result<Response<Bytes>, Failure> {
        let Ask { method, key, query, headers, body } = ask;
        // Not through a URL parser, which would tidy the key into another.
        let mut uri = format!("{}/{}", self.base(&keys.region), encode_key(key));
        for (mark, (name, value)) in ['?'].into_iter().chain(std::iter::repeat('&')).zip(query) {
            uri += &format!("{mark}{name}={}", utf8_percent_encode(value, IN_QUERY));
        }
        let (mut request, reach) = (
            Request::new(body.into()),
            if method == Method::GET { Reach::NotRun } else { Reach::Unknown },
        );
        (*request.method_mut(), *request.headers_mut()) = (method, headers);
        *request.uri_mut() = uri.parse().or_else(|_| told("The key or the prefix is too long."))?;
        sign_for_s3(keys, &mut request)
            .ok_or_else(|| Fault::not_run("bad_credential", "the keys cannot stand in a header"))?;
        let exchange = async {
            let (head, body) = self
                .http
                .send(request)
                .await
                .map_err(|error| Fault::of_sending(error, reach))?
                .into_parts();
            match read_body(body, LARGEST).await {
                Ok(body) => Ok(Response::from_parts(head, body)),
                Err(BodyError::TooLarge(_)) if reach == Reach::NotRun => told(
                    "The object is larger than 8 MiB. Read it in parts, with offset and length.",
                ),
                Err(error) => Err(Fault::new(reach, "connection_lost", error).into()),
            }
        };
        let response = tokio::time::timeout(PATIENCE, exchange)
            .await
            .map_err(|late| Fault::new(reach, "timeout", late))??;
        if response.status().is_success() { Ok(response) } else { Err(refusal(&response, reach)) }
    }
}

/// Only the code is passed on, since the rest can quote the keys.
fn refusal(response: &Response<Bytes>, reach: Reach) -> Failure {
    let (status, text) = (response.status(), String::from_utf8_lossy(response.body()));
    let document = roxmltree::Document::parse(&text).ok();
    let code = document.as_ref().and_then(|document| child(document.root_element(), "Code"));
    let code = code
        .filter(|code| code.len() <= 64 && code.bytes().all(|byte| byte.is_ascii_alphanumeric()))
        .unwrap_or("no code");
    let detail = format!("HTTP {} ({code})", status.as_u16());
    match code {
        "ExpiredToken" | "InvalidToken" | "InvalidTokenId" | "InvalidAccessKeyId" => {
            Fault::new(Reach::Unauthorized, Fault::REJECTED, detail).into()
        }
        "SignatureDoesNotMatch"
        | "NoSuchBucket"
        | "RequestTimeTooSkewed"
        | "AuthorizationHeaderMalformed"
        | "SlowDown" => Fault::not_run("rejected", detail).into(),
        _ if status.is_redirection() => Fault::not_run("rejected", detail).into(),
        _ if status.is_client_error() && status != StatusCode::REQUEST_TIMEOUT => {
            Failure::Told(format!("The store refused this: {detail}."))
        }
        _ => Fault::new(reach, "server_error", detail).into(),
    }
}
