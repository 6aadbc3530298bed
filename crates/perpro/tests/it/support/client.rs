//! An MCP client that hides nothing of the wire.

use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use http::{HeaderMap, HeaderName, Method, Request};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use sse_stream::SseByteStream;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{PATIENCE, Value, column, json};

pub(crate) const NEW: &str = "2026-07-28";
pub(crate) const OLD: &str = "2025-11-25";
pub(crate) const EXCHANGE: &str = "urn:ietf:params:oauth:grant-type:token-exchange";

#[derive(Clone)]
pub(crate) struct Client {
    http: perpro_http::Client,
    url: String,
    version: &'static str,
    capabilities: Value,
    headers: HeaderMap,
}

/// The first text of a tool's result.
#[track_caller]
pub(crate) fn said(answer: &Value) -> &str {
    answer["result"]["content"][0]["text"].as_str().unwrap_or_else(|| panic!("no text in {answer}"))
}

#[track_caller]
pub(crate) fn refusal(answer: &Value) -> &str {
    assert_eq!(answer["result"]["isError"], true, "not a refusal: {answer}");
    answer["result"]["_meta"]["perpro/refusal"]["code"]
        .as_str()
        .unwrap_or_else(|| panic!("{answer}"))
}

/// Sends exactly this, and returns every byte of the response. `head` ends in a line break.
pub(crate) async fn raw(origin: &str, head: &str, body: &str) -> String {
    let mut stream = TcpStream::connect(origin.strip_prefix("http://").unwrap()).await.unwrap();
    let request =
        format!("{head}Connection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut response = String::new();
    timeout(PATIENCE, stream.read_to_string(&mut response)).await.unwrap().unwrap();
    response
}

impl Client {
    pub(crate) fn new(url: String, token: &str) -> Self {
        let (http, headers) = Default::default();
        Self { http, url, version: NEW, capabilities: json!({}), headers }
            .with("accept", "application/json, text/event-stream")
            .with("content-type", "application/json")
            .with_token(token)
    }

    pub(crate) fn with(&self, name: &'static str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.insert(name, value.parse().unwrap());
        client
    }

    pub(crate) fn without(&self, name: &str) -> Self {
        let mut client = self.clone();
        client.headers.remove(name);
        client
    }

    pub(crate) fn with_token(&self, token: &str) -> Self {
        self.with("authorization", &format!("Bearer {token}"))
    }

    /// At the same URL with this added.
    pub(crate) fn below(&self, path: &str) -> Self {
        Self { url: format!("{}{path}", self.url), ..self.clone() }
    }

    pub(crate) fn at(&self, url: String) -> Self {
        Self { url, ..self.clone() }
    }

    pub(crate) fn able(&self, capabilities: Value) -> Self {
        Self { capabilities, ..self.clone() }
    }

    /// Opens a session if this revision has them.
    pub(crate) async fn speaking(&self, version: &'static str) -> Self {
        let client = Self { version, ..self.clone() };
        if version == NEW {
            return client;
        }
        let info = json!({ "name": "tests", "version": "1" });
        let params = json!({ "protocolVersion": version, "capabilities": self.capabilities, "clientInfo": info });
        let reply = client.open("initialize", params).await;
        let client = client.with("mcp-session-id", reply.header("mcp-session-id").unwrap());
        assert_eq!(reply.last().await["result"]["protocolVersion"], version);
        let client = client.with("mcp-protocol-version", version);
        client.tell(json!({ "method": "notifications/initialized" })).await;
        client
    }

    pub(crate) async fn send(&self, verb: Method, body: String) -> Reply {
        let mut request = Request::builder().method(verb).uri(&self.url).body(body.into()).unwrap();
        *request.headers_mut() = self.headers.clone();
        let response = timeout(PATIENCE, self.http.send(request)).await.unwrap().unwrap();
        let (head, body) = response.into_parts();
        Reply {
            status: head.status.as_u16(),
            texts: texts(&head.headers, body),
            headers: head.headers,
        }
    }

    /// Posts a notification, or an answer to a request of the server's.
    pub(crate) async fn tell(&self, mut message: Value) {
        message["jsonrpc"] = json!("2.0");
        assert_eq!(self.send(Method::POST, message.to_string()).await.status, 202);
    }

    pub(crate) fn message(&self, method: &str, mut params: Value) -> Value {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        if self.version == NEW {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = json!(NEW);
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] =
                self.capabilities.clone();
        }
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params })
    }

    /// Posts `text` under the headers that `message` calls for, unless they are set already.
    pub(crate) async fn post_as(&self, message: &Value, text: String) -> Reply {
        let mut client = self.clone();
        let name = ["name", "uri", "taskId"].iter().find_map(|key| message["params"][key].as_str());
        let mirrored = [
            ("mcp-protocol-version", Some(NEW)),
            ("mcp-method", message["method"].as_str()),
            ("mcp-name", name),
        ];
        for (header, value) in mirrored {
            if let Some(value) = value.filter(|_| self.version == NEW) {
                client
                    .headers
                    .entry(HeaderName::from_static(header))
                    .or_insert(perpro_wire::mirror::encode(value));
            }
        }
        client.send(Method::POST, text).await
    }

    pub(crate) async fn post(&self, message: &Value) -> Reply {
        self.post_as(message, message.to_string()).await
    }

    pub(crate) async fn open(&self, method: &str, params: Value) -> Reply {
        self.post(&self.message(method, params)).await
    }

    pub(crate) async fn request(&self, method: &str, params: Value) -> Value {
        self.open(method, params).await.last().await
    }

    pub(crate) async fn call(&self, name: &str, arguments: Value) -> Value {
        self.request("tools/call", json!({ "name": name, "arguments": arguments })).await
    }

    /// Calls with arguments whose text goes out as it is.
    pub(crate) async fn call_verbatim(&self, name: &str, arguments: &str) -> Reply {
        let message = self.message("tools/call", json!({ "name": name, "arguments": "@" }));
        self.post_as(&message, message.to_string().replace("\"@\"", arguments)).await
    }

    pub(crate) async fn tools(&self) -> Vec<String> {
        column(&self.request("tools/list", json!({})).await["result"]["tools"], "name")
    }

    /// The HTTP status of a request for the tools.
    pub(crate) async fn status(&self) -> u16 {
        self.open("tools/list", json!({})).await.status
    }

    /// Listens for changes of the tools and of these resources, in this client's era's way.
    pub(crate) async fn listen(&self, uris: &[&str]) -> Reply {
        if self.version == NEW {
            let filter = json!({ "toolsListChanged": true, "resourceSubscriptions": uris });
            let mut stream =
                self.open("subscriptions/listen", json!({ "notifications": filter })).await;
            let acknowledgement = stream.next().await.unwrap();
            assert_eq!(acknowledgement["params"]["notifications"], filter, "{acknowledgement}");
            return stream;
        }
        for uri in uris {
            assert_eq!(
                self.request("resources/subscribe", json!({ "uri": uri })).await["result"],
                json!({})
            );
        }
        self.send(Method::GET, String::new()).await
    }
}

fn texts(headers: &HeaderMap, body: Incoming) -> BoxStream<'static, String> {
    if headers.get("content-type").is_some_and(|kind| kind == "text/event-stream") {
        return SseByteStream::new(body.into_data_stream())
            .filter_map(async |event| event.ok()?.data)
            .boxed();
    }
    let whole =
        async { String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap() };
    futures_util::stream::once(whole).boxed()
}

pub(crate) struct Reply {
    pub(crate) status: u16,
    headers: HeaderMap,
    texts: BoxStream<'static, String>,
}

impl Reply {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    /// The body, or its next event.
    pub(crate) async fn text(&mut self) -> Option<String> {
        timeout(PATIENCE, self.texts.next()).await.expect("the stream is silent")
    }

    pub(crate) async fn next(&mut self) -> Option<Value> {
        let text = self.text().await?;
        Some(
            serde_json::from_str(&text)
                .unwrap_or_else(|_| panic!("HTTP {}: {text:?}", self.status)),
        )
    }

    /// Skips to the next message with this method.
    pub(crate) async fn next_of(&mut self, method: &str) -> Value {
        loop {
            let message =
                self.next().await.unwrap_or_else(|| panic!("the stream ended before {method}"));
            if message["method"] == method {
                return message;
            }
        }
    }

    pub(crate) async fn all(mut self) -> Vec<Value> {
        let mut messages = Vec::new();
        while let Some(message) = self.next().await {
            messages.push(message);
        }
        messages
    }

    pub(crate) async fn last(self) -> Value {
        self.all().await.pop().expect("there is no answer")
    }
}
