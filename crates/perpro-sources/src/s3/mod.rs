//! One bucket of an S3 store, on temporary keys of the caller's own.

mod objects;
mod prefix;
mod request;

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use perpro_core::Credential;
use perpro_http::{Address, Client};
use perpro_identity::Caller;
use perpro_settings::Field;
use perpro_upstream::{Builtin, Call, Fault};
use perpro_wire::Object;
use serde_json::json;

use crate::tool::{Failure, answer, arguments, cancelled, define};
use crate::{Bounds, Needs, Source};
use objects::Objects;
use prefix::Prefix;

const LARGEST: usize = 8 << 20;

struct Bucket {
    name: String,
    /// Absent for AWS.
    url: Option<Address>,
    prefix: Prefix,
    http: Client,
}

pub(crate) fn read(field: &Field<'_>, bounds: &Bounds<'_>) -> Option<Source> {
    let name = field
        .only(&["bucket", "url", "prefix", "insecure_http"])
        .required("bucket", "name the bucket")?;
    if !name.starts_with(|c: char| c.is_ascii_alphanumeric())
        || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
    {
        return field
            .get("bucket")?
            .reject("it is not a bucket's name", "give a folder in `prefix`");
    }
    let url = match field.get("url") {
        Some(url) => Some(url.address(url.text()?, field.flag("insecure_http"))?),
        None => None,
    };
    let prefix = match field.get("prefix") {
        Some(prefix) => Prefix::read(&prefix, bounds.workspaces)?,
        None => Prefix::default(),
    };
    let policy = prefix.policy(&name, url.is_none());
    Some(Source {
        builtin: Arc::new(Bucket { name, url, prefix, http: bounds.http.clone() }),
        needs: Needs::AwsKeys(policy),
    })
}

impl Bucket {
    async fn run(&self, call: &Call) -> Result<Object, Failure> {
        let (objects, stop) =
            (Objects::new(self, &call.caller, call.credential.as_ref())?, &call.cancelled);
        match &*call.tool {
            "list_objects" => stop
                .run_until_cancelled(objects.list(arguments(call)?))
                .await
                .ok_or_else(cancelled)?,
            "get_object" => stop
                .run_until_cancelled(objects.get(arguments(call)?))
                .await
                .ok_or_else(cancelled)?,
            // A write that has begun is seen through, since only the answer says whether it committed.
            _ if stop.is_cancelled() => Err(cancelled()),
            "put_object" => objects.put(arguments(call)?).await,
            _ => objects.delete(arguments(call)?).await,
        }
    }
}

impl Builtin for Bucket {
    fn tools(&self) -> Bytes {
        let text = |description: &str| json!({ "type": "string", "description": description });
        let key = text("The object's key, like reports/2027.csv");
        let list = json!({
            "prefix": text("Only keys that start with this"),
            "after": text("The `next` of the page before"),
            "limit": { "type": "integer", "minimum": 1, "maximum": 1000, "default": 100 },
        });
        let get = json!({
            "key": key,
            "offset": { "type": "integer", "minimum": 0, "description": "The first byte" },
            "length": { "type": "integer", "minimum": 1, "maximum": LARGEST, "description": "How many bytes" },
        });
        let put = json!({ "key": key, "text": text("The content, if it is text"), "base64": text("The content, if it is not"), "content_type": text("Its media type") });
        let tools = json!([
            define(
                "list_objects",
                "Lists one page of objects, in the order of their keys. If `next` is not null, there are more.",
                list,
                &[]
            ),
            define(
                "get_object",
                "Reads an object, or a range of it, of up to 8 MiB.",
                get,
                &["key"]
            ),
            define(
                "put_object",
                "Writes an object of up to 8 MiB, in place of any that has the key.",
                put,
                &["key"]
            ),
            define("delete_object", "Deletes an object.", json!({ "key": key }), &["key"]),
        ]);
        tools.to_string().into()
    }

    fn call(&self, call: Call) -> BoxFuture<'_, Result<Object, Fault>> {
        async move { answer(self.run(&call).await) }.boxed()
    }

    fn is_atomic(&self) -> bool {
        true
    }

    fn server(&self) -> String {
        self.url.as_ref().map_or("s3".into(), Address::origin)
    }

    /// A denial still shows that the store takes the keys.
    fn probe<'a>(
        &'a self,
        caller: &'a Caller,
        credential: &'a Credential,
    ) -> BoxFuture<'a, Result<(), Fault>> {
        async move {
            answer(Objects::new(self, caller, Some(credential))?.list(Default::default()).await)
                .map(drop)
        }
        .boxed()
    }
}
