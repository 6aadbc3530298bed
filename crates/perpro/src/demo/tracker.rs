//! The demo's upstream: an issue tracker that takes only its own tokens, and trades them for the
//! gateway's assertions.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use perpro_core::{Digest, Limits, Name};
use perpro_http::{Address, read_body};
use perpro_identity::{IssuerSettings, KeySource, Profile, Trust, Verifier, Workspace};
use perpro_wire::{RpcError, Version};
use serde_json::{Value, json};
use tokio::net::TcpListener;

const ACCOUNTS: [&str; 2] = ["corp:alice", "corp:bob"];

/// Trusts assertions that the gateway signed for this tracker.
fn verifier(gateway: &str, audience: &str) -> anyhow::Result<Verifier> {
    let (address, workspace) = (Address::parse(gateway, false)?, Name::default_workspace());
    let issuer = IssuerSettings {
        profile: Profile {
            name: "gateway".into(),
            fingerprint: Digest::default(),
            claims: Default::default(),
            workspace: Workspace::Fixed(workspace),
            require: Vec::new(),
        },
        url: gateway.into(),
        keys: KeySource::Url(address.join("/.well-known/jwks.json")?),
        address,
        keys_refresh: Duration::from_secs(300),
        keys_max_age: Duration::from_secs(3600),
        audiences: vec![audience.into()],

        introspection: None,
    };
    Ok(Verifier::start(
        Trust { issuers: vec![issuer], ..Trust::default() },
        Limits::CEILING,
        &Default::default(),
        None,
    ))
}

pub(super) struct Tracker {
    verifier: Verifier,
    /// Each account, by its token.
    tokens: HashMap<String, &'static str>,
    issues: Mutex<Vec<String>>,
    calls: AtomicUsize,
}

fn answer(status: StatusCode, body: Value) -> anyhow::Result<Response<Full<Bytes>>> {
    Ok(Response::builder()
        .status(status)
        .header(CONTENT_TYPE, "application/json")
        .body(body.to_string().into())?)
}

impl Tracker {
    pub(super) fn start(
        socket: TcpListener,
        gateway: &str,
        audience: &str,
    ) -> anyhow::Result<Arc<Self>> {
        let account = |name| Some((Digest::of(&perpro_core::random::<32>()?).to_string(), name));
        let tracker = Arc::new(Self {
            verifier: verifier(gateway, audience)?,
            tokens: ACCOUNTS.into_iter().filter_map(account).collect(),
            issues: Mutex::default(),
            calls: AtomicUsize::new(0),
        });
        let served = tracker.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = socket.accept().await {
                let tracker = served.clone();
                let service = service_fn(move |request| tracker.clone().answer(request));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        });
        Ok(tracker)
    }

    /// How many times a tool has run.
    pub(super) fn calls(&self) -> usize {
        self.calls.load(Ordering::SeqCst)
    }

    async fn exchange(&self, form: &[u8]) -> Option<Value> {
        let (_, assertion) =
            form_urlencoded::parse(form).find(|(key, _)| key == "subject_token")?;
        let caller = self.verifier.verify(&assertion).await.ok()?;
        let person = caller.identity().principal.name().trim_start_matches("gateway:");
        let (token, _) = self.tokens.iter().find(|(_, account)| **account == person)?;
        let kind = "urn:ietf:params:oauth:token-type:access_token";
        Some(
            json!({ "access_token": token, "token_type": "Bearer", "issued_token_type": kind, "expires_in": 3600 }),
        )
    }

    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> anyhow::Result<Response<Full<Bytes>>> {
        let (head, body) = request.into_parts();
        let body = read_body(body, 1 << 20).await?;
        if head.uri.path() == "/token" {
            return match self.exchange(&body).await {
                Some(issued) => answer(StatusCode::OK, issued),
                None => answer(StatusCode::BAD_REQUEST, json!({ "error": "invalid_grant" })),
            };
        }
        let token = head
            .headers
            .get(AUTHORIZATION)
            .and_then(|header| header.to_str().ok()?.strip_prefix("Bearer "));
        let Some(person) = token.and_then(|token| self.tokens.get(token)) else {
            return answer(StatusCode::UNAUTHORIZED, json!({}));
        };
        let message: Value = serde_json::from_slice(&body)?;
        let id = message.get("id");
        let reply = match self.result(&message, person) {
            Some(result) => json!({ "jsonrpc": "2.0", "id": id, "result": result }),
            None => {
                json!({ "jsonrpc": "2.0", "id": id, "error": { "code": RpcError::METHOD_NOT_FOUND, "message": "Not found" } })
            }
        };
        answer(StatusCode::OK, reply)
    }

    fn result(&self, message: &Value, person: &str) -> Option<Value> {
        let text = |place| message.pointer(place).and_then(Value::as_str).unwrap_or_default();
        let said = |text: String| json!({ "resultType": "complete", "content": [{ "type": "text", "text": text }] });
        let tool = |name, description, properties: &[&str]| {
            let strings: Value =
                properties.iter().map(|name| (*name, json!({ "type": "string" }))).collect();
            json!({ "name": name, "description": description, "inputSchema": { "type": "object", "properties": strings, "required": properties } })
        };
        let mut issues = self.issues.lock().unwrap_or_else(PoisonError::into_inner);
        self.calls.fetch_add(usize::from(text("/method") == "tools/call"), Ordering::SeqCst);
        Some(match (text("/method"), text("/params/name")) {
            ("server/discover", _) => json!({
                "resultType": "complete", "ttlMs": 0, "cacheScope": "public",
                "supportedVersions": [Version::NEW.as_str()], "capabilities": { "tools": {} },
            }),
            ("tools/list", _) => json!({
                "resultType": "complete", "ttlMs": 0, "cacheScope": "public",
                "tools": [
                    tool("search_issues", "Find the issues that contain some text.", &["text"]),
                    tool("create_issue", "File an issue in a project.", &["project", "title"]),
                ],
            }),
            ("tools/call", "search_issues") => {
                let wanted = text("/params/arguments/text").to_lowercase();
                let found: Vec<_> = issues
                    .iter()
                    .filter(|issue| issue.to_lowercase().contains(&wanted))
                    .cloned()
                    .collect();
                said(format!("{} found.\n{}", found.len(), found.join("\n")))
            }
            ("tools/call", "create_issue") => {
                let (project, title) =
                    (text("/params/arguments/project"), text("/params/arguments/title"));
                let key = format!(
                    "{}-{}",
                    perpro_core::clip(project, 3).to_uppercase(),
                    issues.len() + 1
                );
                let issue = format!("{key}, \"{title}\", filed by {person}.");
                issues.push(issue.clone());
                let mut result = said(issue);
                result.as_object_mut()?.insert("structuredContent".into(), json!({ "key": key }));
                result
            }
            _ => return None,
        })
    }
}
