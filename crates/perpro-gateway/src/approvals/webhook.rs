//! Tells approvers that a call waits. The message holds a link, and no argument.

use std::time::Duration;

use aws_lc_rs::hmac;
use http::HeaderValue;
use jiff::Timestamp;
use perpro_core::{Printable, Secret};
use perpro_http::{Address, Client};
use perpro_store::Approval;
use serde_json::json;

const TIMEOUT: Duration = Duration::from_secs(10);
/// Before each try, in seconds.
const PAUSES: [u64; 4] = [0, 1, 10, 60];

#[derive(Clone)]
pub struct Webhook {
    pub address: Address,
    pub secret: Option<Secret>,
    pub slack: bool,
}

impl Webhook {
    /// `about` names the tool, or no more than the upstream.
    pub(crate) fn send(&self, http: &Client, approval: &Approval, about: &str, url: &str) {
        let (asker, id) = (&approval.request.identity, approval.id.clone());
        let body = if self.slack {
            let text = format!(
                "{} asks for approval of {}.",
                Printable(asker.principal.name()),
                Printable(about)
            );
            let text = text
                .replace('&', "&amp;")
                .replace('<', "&lt;")
                .replace('>', "&gt;")
                .replace('`', "'");
            // As code, so that no name in it becomes a link or a mention.
            json!({ "text": format!("`{text}` <{url}|Review it>"), "unfurl_links": false })
        } else {
            json!({
                "type": "approval.requested", "approval": id, "url": url, "about": about,
                "subject": asker.subject(), "name": asker.name, "actors": asker.actors, "workspace": asker.workspace,
                "requirements": approval.request.requirements, "expires": approval.expires,
            })
        };
        let (webhook, http, body) = (self.clone(), http.clone(), body.to_string());
        tokio::spawn(async move {
            for pause in PAUSES {
                tokio::time::sleep(Duration::from_secs(pause)).await;
                let Err(why) = webhook.post(&http, &body).await else { return };
                tracing::warn!(approval = id, "the webhook failed: {}", Printable(why));
            }
        });
    }

    async fn post(&self, http: &Client, body: &str) -> Result<(), String> {
        let mut request = perpro_http::post("application/json", body.to_owned());
        if let Some(secret) = &self.secret {
            let (key, time) = (
                hmac::Key::new(hmac::HMAC_SHA256, secret.expose().as_bytes()),
                Timestamp::now().as_second(),
            );
            let signature =
                const_hex::encode(hmac::sign(&key, format!("{time}.{body}").as_bytes()));
            let value = HeaderValue::try_from(format!("t={time},v1={signature}"))
                .map_err(|error| error.to_string())?;
            request.headers_mut().insert("perpro-signature", value);
        }
        let answer = tokio::time::timeout(TIMEOUT, http.exchange(&self.address, request)).await;
        let status =
            answer.map_err(|_| "no answer in time")?.map_err(|error| error.to_string())?.status();
        status.is_success().then_some(()).ok_or_else(|| format!("it answered {status}"))
    }
}
