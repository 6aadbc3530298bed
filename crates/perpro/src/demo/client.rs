//! As much of an MCP client as the demo needs.

use anyhow::Context;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Request, StatusCode};
use perpro_core::Secret;
use perpro_http::{Address, FetchError};
use perpro_wire::{Version, meta, mirror};
use serde_json::{Value, json};

pub(super) struct Client {
    http: perpro_http::Client,
    address: Address,
    token: Option<Secret>,
}

impl Client {
    pub(super) fn new(url: &str, token: Option<&Secret>) -> anyhow::Result<Self> {
        Ok(Self {
            http: Default::default(),
            address: Address::parse(url, false)?,
            token: token.cloned(),
        })
    }

    pub(super) async fn tools(&self) -> anyhow::Result<Vec<String>> {
        let answer = self.send("tools/list", None, json!({})).await?;
        let tools = answer
            .pointer("/result/tools")
            .and_then(Value::as_array)
            .context("the answer lists no tools")?;
        Ok(tools.iter().filter_map(|tool| Some(tool.get("name")?.as_str()?.to_owned())).collect())
    }

    pub(super) async fn call(&self, tool: &str, arguments: Value) -> anyhow::Result<Value> {
        self.send("tools/call", Some(tool), arguments).await
    }

    /// Trades its token for a narrower one.
    pub(super) async fn delegate(&self, terms: &[(&str, &str)]) -> anyhow::Result<Secret> {
        let own = [
            ("grant_type", Some("urn:ietf:params:oauth:grant-type:token-exchange")),
            ("subject_token", self.token.as_ref().map(Secret::expose)),
        ];
        let form: Vec<_> =
            terms.iter().map(|(key, value)| (*key, Some(*value))).chain(own).collect();
        let answer: Value =
            self.http.fetch(&self.address.join("/oauth/token")?, perpro_http::form(&form)).await?;
        answer
            .get("access_token")
            .and_then(Value::as_str)
            .map(Secret::new)
            .context("the answer has no token")
    }

    async fn send(
        &self,
        method: &str,
        name: Option<&str>,
        arguments: Value,
    ) -> anyhow::Result<Value> {
        let version = Version::NEW.as_str();
        let params = json!({ "name": name, "arguments": arguments, "_meta": { meta::VERSION: version, meta::CAPABILITIES: {} } });
        let body = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        let mut request = Request::post("/")
            .header(CONTENT_TYPE, "application/json")
            .header(mirror::VERSION, version)
            .header(mirror::METHOD, method);
        if let Some(name) = name {
            request = request.header(mirror::NAME, name);
        }
        if let Some(token) = &self.token {
            request = request.header(AUTHORIZATION, format!("Bearer {}", token.expose()));
        }
        Ok(self.http.fetch(&self.address, request.body(body.to_string().into())?).await?)
    }
}

/// The HTTP status with which a request was turned away.
pub(super) fn status(error: anyhow::Error) -> anyhow::Result<StatusCode> {
    match error.downcast()? {
        FetchError::Status(status) => Ok(status),
        other => Err(other.into()),
    }
}
