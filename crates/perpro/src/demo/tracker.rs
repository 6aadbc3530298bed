//! The demo's upstream: an issue tracker that believes nothing but the gateway's assertion.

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
use perpro_core::{Limits, Name};
use perpro_http::{Address, read_body};
use perpro_identity::{IssuerSettings, KeySource, Verifier, Workspace};
use perpro_wire::{RpcError, Version};
use serde_json::{Value, json};
use tokio::net::TcpListener;

/// Trusts assertions that the gateway signed for this tracker.
pub(super) fn verifier(gateway: &str, audience: &str) -> anyhow::Result<Verifier> {
    let (address, workspace) = (Address::parse(gateway, false)?, Name::default_workspace());
    let issuer = IssuerSettings {
        name: "gateway".into(),
        url: gateway.into(),
        keys: KeySource::Url(address.join("/.well-known/jwks.json")?),
        address,
        keys_refresh: Duration::from_secs(300),
        keys_max_age: Duration::from_secs(3600),
        audiences: vec![audience.into()],
        claims: Default::default(),
        workspace: Workspace::Fixed(workspace.clone()),
        require: Vec::new(),
        introspection: None,
    };
    Ok(Verifier::start(vec![issuer], None, vec![workspace], Limits::CEILING, &Default::default()))
}

struct Tracker {
    verifier: Verifier,
    issues: Mutex<Vec<String>>,
}

pub(super) async fn serve(socket: TcpListener, verifier: Verifier) {
    let tracker = Arc::new(Tracker { verifier, issues: Mutex::default() });
    while let Ok((stream, _)) = socket.accept().await {
        let tracker = tracker.clone();
        let service = service_fn(move |request| tracker.clone().answer(request));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

impl Tracker {
    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> anyhow::Result<Response<Full<Bytes>>> {
        let token = request
            .headers()
            .get(AUTHORIZATION)
            .and_then(|header| header.to_str().ok()?.strip_prefix("Bearer "));
        let Ok(caller) = self.verifier.verify(token.unwrap_or_default()).await else {
            return Ok(Response::builder()
                .status(StatusCode::UNAUTHORIZED)
                .body(Full::default())?);
        };
        let person = caller.identity().principal.name().trim_start_matches("gateway:");
        let message: Value =
            serde_json::from_slice(&read_body(request.into_body(), 1 << 20).await?)?;
        let id = message.get("id");
        let reply = match self.result(&message, person) {
            Some(result) => json!({ "jsonrpc": "2.0", "id": id, "result": result }),
            None => {
                json!({ "jsonrpc": "2.0", "id": id, "error": { "code": RpcError::METHOD_NOT_FOUND, "message": "Not found" } })
            }
        };
        Ok(Response::builder()
            .header(CONTENT_TYPE, "application/json")
            .body(reply.to_string().into())?)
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
                let issue =
                    format!("{project} #{}, \"{title}\", filed by {person}.", issues.len() + 1);
                issues.push(issue.clone());
                said(issue)
            }
            _ => return None,
        })
    }
}
