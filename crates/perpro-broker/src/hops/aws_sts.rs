//! AWS's `AssumeRoleWithWebIdentity`, which S3-compatible stores have too.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::header::ACCEPT;
use http::{HeaderValue, Response};
use perpro_core::{AwsKeys, Digest, Identity, Material, Secret, clip};
use perpro_http::{Address, form};
use perpro_settings::Field;

use super::address;
use crate::chain::time_left;
use crate::hop::{Account, Exchange, Hop, Input, Issued, SessionPolicy};
use crate::{Cause, Failure, Form};

/// AWS takes no less.
const SHORTEST: Duration = Duration::from_secs(900);
const LONGEST_NAME: usize = 64;

struct AwsSts {
    url: Address,
    origin: String,
    role: Option<String>,
    region: String,
    service: String,
    duration: Duration,
    policy: Option<String>,
    confinement: Option<SessionPolicy>,
}

pub(super) fn read(field: &Field<'_>) -> Option<Box<dyn Hop>> {
    let region = field.optional("region").unwrap_or("us-east-1".into());
    if !region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
        return field.get("region")?.reject("it is not a region", r#"write it like "eu-west-1""#);
    }
    if field.get("token_url").is_none() {
        field.need("role_arn", "name the role that callers assume");
    }
    let keys = ["role_arn", "region", "service", "duration", "policy"];
    let url = address(field, &keys, Some(format!("https://sts.{region}.amazonaws.com/")))?;
    Some(Box::new(AwsSts {
        role: field.optional("role_arn"),
        service: field.optional("service").unwrap_or("execute-api".into()),
        duration: field.duration("duration", SHORTEST).unwrap_or(Duration::from_secs(3600)),
        policy: field.optional("policy"),
        confinement: None,
        origin: url.origin(),
        url,
        region,
    }))
}

/// CloudTrail shows it, so no two subjects get the same. `corp:alice` is `corp=alice`.
fn session_name(caller: Option<&Identity>) -> String {
    let Some(subject) = caller.map(|caller| caller.principal.name()) else {
        return "perpro".into();
    };
    let exact = subject.replacen(':', "=", 1);
    let name = exact.replace(|c: char| !c.is_ascii_alphanumeric() && !"_+=.@-".contains(c), "-");
    if name == exact && name.len() <= LONGEST_NAME {
        return name;
    }
    format!("{},{}", clip(&name, LONGEST_NAME - 17), Digest::of(subject.as_bytes()).short(16))
}

impl AwsSts {
    fn keys(&self, response: &Response<Bytes>) -> Result<Issued, Failure> {
        let xml = str::from_utf8(response.body())
            .ok()
            .and_then(|text| roxmltree::Document::parse(text).ok());
        let text = |parent: &str, name: &str| {
            let parent = xml.as_ref()?.descendants().find(|node| node.has_tag_name(parent))?;
            let text = parent.children().find(|node| node.has_tag_name(name))?.text()?.trim();
            Some(text)
                .filter(|text| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic()))
        };
        if !response.status().is_success() {
            let code = text("Error", "Code");
            return Err(Failure::answered(
                response,
                code,
                matches!(code, Some("IDPCommunicationError" | "Throttling")),
            ));
        }
        let read = || {
            let secret = |name| text("Credentials", name).map(Secret::new);
            let keys = AwsKeys {
                id: secret("AccessKeyId")?,
                key: secret("SecretAccessKey")?,
                session: secret("SessionToken")?,
                region: self.region.clone(),
                service: self.service.clone(),
            };
            let expires = text("Credentials", "Expiration")?.parse().ok()?;
            Some(Issued {
                material: Material::Aws(Arc::new(keys)),
                expires: Some(expires),
                scope: None,
            })
        };
        read().ok_or_else(|| Cause::Nonsense.because("its answer has no usable keys"))
    }
}

impl Hop for AwsSts {
    fn yields(&self) -> Form {
        Form::AwsKeys
    }

    fn audience(&self) -> &str {
        self.role.as_ref().unwrap_or(&self.origin)
    }

    fn confine(&mut self, policy: SessionPolicy) -> bool {
        self.confinement = Some(policy);
        self.policy.is_none()
    }

    fn account(&self, caller: Option<&Identity>) -> Result<Account, Failure> {
        match (&self.confinement, caller) {
            (Some(_), None) => {
                Err(Cause::NoCredential.because("its keys are for one caller's workspace"))
            }
            _ => Ok(Account::Unchanged),
        }
    }

    fn exchange<'a>(&'a self, input: Input<'a>) -> Exchange<'a> {
        let confined = self
            .confinement
            .as_ref()
            .zip(input.caller)
            .map(|(policy, caller)| policy(&caller.workspace));
        // The keys would otherwise outlive the token that they were had for.
        let duration = time_left(input.needed_until).min(self.duration).max(SHORTEST);
        let mut request = form(&[
            ("Action", Some("AssumeRoleWithWebIdentity")),
            ("Version", Some("2011-06-15")),
            ("RoleArn", self.role.as_deref()),
            ("RoleSessionName", Some(&session_name(input.caller))),
            ("WebIdentityToken", input.token),
            ("DurationSeconds", Some(&duration.as_secs().to_string())),
            ("Policy", confined.as_deref().or(self.policy.as_deref())),
        ]);
        // AWS answers in JSON if it is asked to, and others never do.
        request.headers_mut().insert(ACCEPT, HeaderValue::from_static("text/xml"));
        async move { self.keys(&input.http.exchange(&self.url, request).await?) }.boxed()
    }
}
