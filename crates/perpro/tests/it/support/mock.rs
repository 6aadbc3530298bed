//! An upstream that shows exactly what reached it, and misbehaves on request.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;

use super::{Answer, NEW, OLD, Seen, Server, Value, json};

pub(crate) struct Mock {
    server: Server,
    tools: Arc<Mutex<Vec<Value>>>,
}

/// A tool that takes any arguments.
pub(crate) fn tool(name: &str) -> Value {
    json!({ "name": name, "description": "A tool.", "inputSchema": { "type": "object" } })
}

impl Mock {
    /// Has the tools `read` and `write`, which answer "done".
    pub(crate) async fn start() -> Self {
        Self::scripted(NEW, |_| None).await
    }

    /// `script` sees each request first.
    pub(crate) async fn scripted(
        version: &'static str,
        script: impl Fn(&Seen) -> Option<Answer> + Send + Sync + 'static,
    ) -> Self {
        let tools = Arc::new(Mutex::new(vec![tool("read"), tool("write")]));
        let (listed, sessions) = (tools.clone(), AtomicU32::new(1));
        let capabilities =
            json!({ "tools": {}, "prompts": {}, "resources": {}, "completions": {} });
        let answer = move |seen: &Seen| {
            match seen.json["method"].as_str().unwrap_or_default() {
            _ if seen.verb != "POST" => Answer::status(405),
            _ if seen.json["id"].is_null() => Answer::status(202),
            "server/discover" if version == NEW => {
                seen.result(json!({ "supportedVersions": [NEW], "capabilities": capabilities }))
            }
            "initialize" if version == OLD => seen
                .result(json!({ "protocolVersion": OLD, "capabilities": capabilities }))
                .with("mcp-session-id", &sessions.fetch_add(1, Ordering::Relaxed).to_string()),
            "tools/list" => seen.result(json!({ "tools": *listed.lock() })),
            "tools/call" => seen.result(json!({ "content": [{ "type": "text", "text": "done" }] })),
            "prompts/list" => seen.result(json!({ "prompts": [{ "name": "open" }, { "name": "closed" }] })),
            "prompts/get" => seen.result(json!({ "messages": [] })),
            "resources/list" => seen.result(json!({ "resources": [
                { "name": "a", "uri": "file:///open/a" }, { "name": "b", "uri": "file:///closed/b" },
            ] })),
            "resources/read" => {
                seen.result(json!({ "contents": [{ "uri": seen.json["params"]["uri"], "text": "read" }] }))
            }
            "completion/complete" => seen.result(json!({ "completion": { "values": ["x"] } })),
            _ => seen.error(200, -32601, "Method not found"),
        }
        };
        Self {
            server: Server::start(move |seen| script(seen).unwrap_or_else(|| answer(seen))).await,
            tools,
        }
    }

    pub(crate) fn offer(&self, tools: impl IntoIterator<Item = Value>) {
        *self.tools.lock() = tools.into_iter().collect();
    }

    pub(crate) fn calls(&self) -> Vec<Seen> {
        self.matching(|seen| seen.is("tools/call"))
    }

    /// Its entry in a configuration, up to the credential.
    pub(crate) fn entry(&self, name: &str) -> String {
        format!("[upstreams.{name}]\nurl = \"{}/mcp\"\nread_only = [\"read\"]\n", self.origin)
    }

    /// Its entry with no credential.
    pub(crate) fn toml(&self, name: &str) -> String {
        self.entry(name) + "credential.from = \"none\"\n"
    }
}

impl Deref for Mock {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}
