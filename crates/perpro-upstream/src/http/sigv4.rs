//! AWS Signature Version 4.

use std::collections::BTreeMap;

use aws_lc_rs::hmac;
use http::header::{AUTHORIZATION, HOST};
use http::{HeaderValue, Request};
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use perpro_core::{AwsKeys, Digest};
use perpro_http::Payload;

use super::secret_header;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

fn mac(key: &[u8], text: &str) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text.as_bytes()).as_ref().to_vec()
}

fn canonical_query(query: &str) -> String {
    let encode =
        |text| percent_encode(&percent_decode_str(text).collect::<Vec<_>>(), RESERVED).to_string();
    let pairs = query
        .split('&')
        .filter(|pair| !pair.is_empty())
        .map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    let mut pairs: Vec<_> = pairs.map(|(name, value)| [encode(name), encode(value)]).collect();
    pairs.sort();
    pairs.iter().map(|pair| pair.join("=")).collect::<Vec<_>>().join("&")
}

/// `None` if the keys cannot stand in a header.
pub fn sign_for_s3(keys: &AwsKeys, request: &mut Request<Payload>) -> Option<()> {
    sign(keys, "s3", request)
}

pub(super) fn sign(keys: &AwsKeys, service: &str, request: &mut Request<Payload>) -> Option<()> {
    let payload =
        Digest::of_stream(|feed| request.body().parts().iter().for_each(|part| feed(part)));
    let (now, payload, uri) = (Timestamp::now(), payload.to_string(), request.uri().clone());
    let (day, time) =
        (now.strftime("%Y%m%d").to_string(), now.strftime("%Y%m%dT%H%M%SZ").to_string());
    let headers = request.headers_mut();
    headers.insert("x-amz-date", HeaderValue::try_from(&time).ok()?);
    headers.insert("x-amz-content-sha256", HeaderValue::try_from(&payload).ok()?);
    headers.insert("x-amz-security-token", secret_header(keys.session.expose().to_owned())?);

    // `Host` is added as the request goes out, and proxies change the headers that are left out.
    let mut signed = BTreeMap::from([(HOST.as_str(), vec![uri.authority()?.to_string()])]);
    for (name, value) in headers.iter().map(|(name, value)| (name.as_str(), value)) {
        if name.starts_with("x-amz-") || name.starts_with("mcp-") || name == "content-type" {
            let words: Vec<_> = str::from_utf8(value.as_bytes()).ok()?.split_whitespace().collect();
            signed.entry(name).or_default().push(words.join(" "));
        }
    }
    let names = signed.keys().copied().collect::<Vec<_>>().join(";");
    let lines: String =
        signed.iter().map(|(name, values)| format!("{name}:{}\n", values.join(","))).collect();
    let segments = uri
        .path()
        .split('/')
        // Every service but S3 has the path encoded a second time.
        .map(|segment| {
            if service == "s3" {
                segment.to_owned()
            } else {
                percent_encode(segment.as_bytes(), RESERVED).to_string()
            }
        });
    let (path, query) =
        (segments.collect::<Vec<_>>().join("/"), canonical_query(uri.query().unwrap_or_default()));
    let canonical = [request.method().as_str(), &path, &query, &lines, &names, &payload].join("\n");

    let scope = [day.as_str(), &keys.region, service, "aws4_request"];
    let key = scope
        .iter()
        .fold(["AWS4", keys.key.expose()].concat().into_bytes(), |key, part| mac(&key, part));
    let scope = scope.join("/");
    let signature = mac(
        &key,
        &format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", Digest::of(canonical.as_bytes())),
    );
    let (id, signature) = (keys.id.expose(), const_hex::encode(signature));
    let value = format!(
        "AWS4-HMAC-SHA256 Credential={id}/{scope}, SignedHeaders={names}, Signature={signature}"
    );
    request.headers_mut().insert(AUTHORIZATION, secret_header(value)?);
    Some(())
}
