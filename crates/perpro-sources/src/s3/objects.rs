//! The four tools. Keys are taken and shown without the workspace's prefix.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, ETAG, RANGE};
use http::{HeaderMap, HeaderName, Method, Response};
use perpro_core::{AwsKeys, Credential, Material};
use perpro_identity::Caller;
use perpro_upstream::{Fault, Reach, text_block, text_result};
use perpro_wire::{Object, array};
use serde::Deserialize;
use serde_json::json;

use super::prefix::is_plain;
use super::request::{Ask, child, encode_key};
use super::{Bucket, LARGEST};
use crate::tool::{Failure, told};

/// A bucket as one caller may use it.
pub(super) struct Objects<'a> {
    bucket: &'a Bucket,
    keys: &'a AwsKeys,
    prefix: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Arguments {
    key: String,
    prefix: String,
    after: String,
    limit: Option<u16>,
    offset: Option<u64>,
    length: Option<u64>,
    text: Option<String>,
    base64: Option<String>,
    content_type: Option<String>,
}

fn header(response: &Response<Bytes>, name: HeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

fn headers<const N: usize>(pairs: [(HeaderName, Option<String>); N]) -> Result<HeaderMap, Failure> {
    let given = pairs
        .into_iter()
        .filter_map(|(name, value)| Some(value?.try_into().map(|value| (name, value))));
    given.collect::<Result<_, _>>().or_else(|_| told("The content type cannot stand in a header."))
}

impl<'a> Objects<'a> {
    pub(super) fn new(
        bucket: &'a Bucket,
        caller: &Caller,
        credential: Option<&'a Credential>,
    ) -> Result<Self, Fault> {
        match credential.map(|credential| &credential.material) {
            _ if caller.identity().principal.name().contains(['*', '?']) => Err(Fault::new(
                Reach::Unauthorized,
                "forbidden",
                "a policy could read the subject as a wildcard",
            )),
            Some(Material::Aws(keys)) => {
                Ok(Self { bucket, keys, prefix: bucket.prefix.of(&caller.identity().workspace) })
            }
            _ => Err(Fault::new(Reach::Unauthorized, "no_credential", "there are no AWS keys")),
        }
    }

    fn whole(&self, key: &str) -> Result<String, Failure> {
        match is_plain(key) {
            true => Ok([&self.prefix, key].concat()),
            false => told(
                "A key cannot start with /, or hold //, a segment . or .., a backslash or a control character.",
            ),
        }
    }

    /// An empty key would address the bucket itself.
    fn object(&self, key: &str) -> Result<String, Failure> {
        if key.is_empty() { told("The key is empty.") } else { self.whole(key) }
    }

    pub(super) async fn list(
        &self,
        Arguments { prefix, after, limit, .. }: Arguments,
    ) -> Result<Object, Failure> {
        // A key that these tools refuse can still be where a page ends, and only says where to go on.
        // The last segment of a prefix is unfinished: `.` begins `.profile`.
        self.whole(&format!("{prefix}x"))?;
        let (prefix, start, limit) = (
            [&*self.prefix, &prefix].concat(),
            [&*self.prefix, &after].concat(),
            limit.unwrap_or(100).to_string(),
        );
        let mut query = vec![
            ("list-type", "2"),
            ("encoding-type", "url"),
            ("max-keys", &*limit),
            ("prefix", &*prefix),
        ];
        query.extend((!after.is_empty()).then_some(("start-after", &*start)));
        let response = self.bucket.ask(self.keys, Ask { query: &query, ..Ask::default() }).await?;
        let text = String::from_utf8_lossy(response.body());
        let document = roxmltree::Document::parse(&text)
            .ok()
            .filter(|document| document.root_element().has_tag_name("ListBucketResult"));
        let document = document
            .ok_or_else(|| Fault::not_run("server_error", "its answer is not a list of objects"))?;
        let describe = |entry| {
            let key = form_urlencoded::parse(
                format!("={}", child(entry, "Key")?.replace('&', "%26")).as_bytes(),
            )
            .next()?
            .1
            .into_owned();
            let size: u64 = child(entry, "Size")?.parse().ok()?;
            Some(
                json!({ "key": key.strip_prefix(&self.prefix)?, "size": size, "modified": child(entry, "LastModified") }),
            )
        };
        let root = document.root_element();
        let objects: Vec<_> = root
            .children()
            .filter(|node| node.has_tag_name("Contents"))
            .filter_map(describe)
            .collect();
        let next = (child(root, "IsTruncated") == Some("true")).then(|| {
            objects.last().and_then(|last| last.get("key").cloned()).unwrap_or(after.into())
        });
        Ok(text_result(&json!({ "objects": objects, "next": next }).to_string()))
    }

    pub(super) async fn get(
        &self,
        Arguments { key, offset, length, .. }: Arguments,
    ) -> Result<Object, Failure> {
        let first = offset.unwrap_or(0);
        let range = offset.or(length).map(|_| {
            format!(
                "bytes={first}-{}",
                first.saturating_add(length.unwrap_or(LARGEST as u64).saturating_sub(1))
            )
        });
        let read = async |range| {
            self.bucket
                .ask(
                    self.keys,
                    Ask {
                        key: &self.object(&key)?,
                        headers: headers([(RANGE, range)])?,
                        ..Ask::default()
                    },
                )
                .await
        };
        let response = match read(range).await {
            // No range lies inside an empty object.
            Err(Failure::Told(text)) if first == 0 && text.contains("InvalidRange") => {
                read(None).await?
            }
            response => response?,
        };
        let (bytes, kind) = (
            response.body(),
            header(&response, CONTENT_TYPE).unwrap_or("application/octet-stream"),
        );
        let whole = header(&response, CONTENT_RANGE)
            .and_then(|range| range.rsplit('/').next()?.parse().ok());
        // A store that ignores the range sends the object from its start.
        let (first, size) = whole.map_or((0, bytes.len() as u64), |size: u64| (first, size));
        let goes_on = first.saturating_add(bytes.len() as u64) < size;
        let text = match str::from_utf8(bytes) {
            Ok(text) => Some(text),
            // A range that ends inside a character ends before it.
            Err(error) if goes_on && error.error_len().is_none() => bytes
                .utf8_chunks()
                .next()
                .map(|chunk| chunk.valid())
                .filter(|text| !text.is_empty()),
            Err(_) => None,
        };
        let (block, length) = match text.filter(|text| !text.contains('\0')) {
            Some(text) => (text_block(text), text.len()),
            None => {
                let uri = format!("s3://{}/{}", self.bucket.name, encode_key(&self.object(&key)?));
                let resource =
                    json!({ "uri": uri, "mimeType": kind, "blob": BASE64_STANDARD.encode(bytes) });
                (
                    json!({ "type": "resource", "resource": resource }).to_string().into(),
                    bytes.len(),
                )
            }
        };
        let facts = json!({ "key": key, "size": size, "offset": first, "length": length, "content_type": kind, "etag": header(&response, ETAG) });
        Ok(Object::new().with("content", array([block, text_block(&facts.to_string())])))
    }

    pub(super) async fn put(
        &self,
        Arguments { key, text, base64, content_type, .. }: Arguments,
    ) -> Result<Object, Failure> {
        let (body, usual): (Bytes, _) = match (text, base64) {
            (Some(text), None) => (text.into(), "text/plain; charset=utf-8"),
            (None, Some(encoded)) => (
                BASE64_STANDARD
                    .decode(encoded)
                    .or_else(|_| told("`base64` is not Base64."))?
                    .into(),
                "application/octet-stream",
            ),
            _ => return told("Give exactly one of `text` and `base64`."),
        };
        let size = body.len();
        if size > LARGEST {
            return told("The content is larger than 8 MiB.");
        }
        let headers = headers([
            (CONTENT_TYPE, content_type.or(Some(usual.into()))),
            (CONTENT_LENGTH, Some(size.to_string())),
        ])?;
        let ask =
            Ask { method: Method::PUT, key: &self.object(&key)?, headers, body, ..Ask::default() };
        let response = self.bucket.ask(self.keys, ask).await?;
        Ok(text_result(
            &json!({ "key": key, "size": size, "etag": header(&response, ETAG) }).to_string(),
        ))
    }

    pub(super) async fn delete(&self, Arguments { key, .. }: Arguments) -> Result<Object, Failure> {
        self.bucket
            .ask(
                self.keys,
                Ask { method: Method::DELETE, key: &self.object(&key)?, ..Ask::default() },
            )
            .await?;
        Ok(text_result(&json!({ "key": key, "deleted": true }).to_string()))
    }
}
