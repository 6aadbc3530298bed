//! Who sends the requests.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use hyper::{HeaderMap, Request};
use serde_json::{Value, json};

use crate::{gateway, http};

pub(crate) const OLD_VERSION: &str = "2025-11-25";

pub(crate) struct Caller {
    token: String,
    session: Option<String>,
}

impl Caller {
    pub(crate) fn new(token: String) -> Self {
        Self { token, session: None }
    }

    /// The token comes last, where the wrk script looks for its signature.
    pub(crate) fn headers(&self) -> impl Iterator<Item = (&'static str, String)> {
        let session = self.session.clone().map(|id| ("Mcp-Session-Id", id));
        session.into_iter().chain([("Authorization", format!("Bearer {}", self.token))])
    }

    /// The handshake of an older client.
    pub(crate) async fn open_session(&mut self, gateway: SocketAddr) -> Result<()> {
        let params = json!({
            "protocolVersion": OLD_VERSION,
            "capabilities": {},
            "clientInfo": { "name": "perpro-bench", "version": env!("CARGO_PKG_VERSION") },
        });
        let hello = json!({ "jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params });
        let headers = self.post(gateway, &hello).await?;
        let session = headers.get("mcp-session-id").context("initialize gave no session id")?;
        self.session = Some(session.to_str()?.to_owned());
        let done = json!({ "jsonrpc": "2.0", "method": "notifications/initialized" });
        self.post(gateway, &done).await.map(drop)
    }

    async fn post(&self, address: SocketAddr, message: &Value) -> Result<HeaderMap> {
        let mut request = Request::post(gateway::PATH);
        let version = self.session.as_ref().map(|_| ("MCP-Protocol-Version", OLD_VERSION));
        for (name, value) in http::POST_HEADERS.into_iter().chain(version) {
            request = request.header(name, value);
        }
        for (name, value) in self.headers() {
            request = request.header(name, value);
        }
        let (head, body) = http::send(address, request, message.to_string()).await?.into_parts();
        let said = String::from_utf8_lossy(&body);
        ensure!(head.status.is_success(), "{message} got {}: {said}", head.status);
        Ok(head.headers)
    }
}
