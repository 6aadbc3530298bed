//! A stateless MCP server that costs as little as it can, since it shares a core with wrk.

use std::net::SocketAddr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::catalog::{self, READ_TOOL, WRITE_TOOL};

pub(crate) const VERSION: &str = "2026-07-28";
pub(crate) const SMALL_PATH: &str = "/small";
pub(crate) const LARGE_PATH: &str = "/large";
pub(crate) const READY_PATH: &str = "/ready";
pub(crate) const TOKEN_PATH: &str = "/token";

static SMALL_LIST: LazyLock<String> = LazyLock::new(|| list(&catalog::small()));
static LARGE_LIST: LazyLock<String> = LazyLock::new(|| list(&catalog::large()));

#[derive(Deserialize)]
struct Message<'a> {
    id: Option<&'a RawValue>,
    method: &'a str,
    #[serde(borrow, default)]
    params: Params<'a>,
}

#[derive(Default, Deserialize)]
struct Params<'a> {
    name: Option<&'a str>,
    #[serde(borrow)]
    arguments: Option<Arguments<'a>>,
}

#[derive(Deserialize)]
struct Arguments<'a> {
    #[serde(borrow)]
    text: &'a RawValue,
}

type Answer = Response<Full<Bytes>>;

pub(crate) async fn serve(address: SocketAddr) -> Result<()> {
    let listener = TcpListener::bind(address).await?;
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        tokio::spawn(
            http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(route)),
        );
    }
}

async fn route(request: Request<Incoming>) -> hyper::Result<Answer> {
    let tools = match request.uri().path() {
        SMALL_PATH => &SMALL_LIST,
        LARGE_PATH => &LARGE_LIST,
        READY_PATH => return Ok(empty(StatusCode::OK)),
        TOKEN_PATH => return request.collect().await.map(|_| token()),
        _ => return Ok(empty(StatusCode::NOT_FOUND)),
    };
    if request.method() != Method::POST {
        return Ok(empty(StatusCode::METHOD_NOT_ALLOWED));
    }
    Ok(answer(&request.collect().await?.to_bytes(), tools))
}

fn answer(body: &[u8], tools: &str) -> Answer {
    let Ok(Message { id, method, params }) = serde_json::from_slice(body) else {
        return error(StatusCode::BAD_REQUEST, "null", -32600, "Invalid request");
    };
    let Some(id) = id.map(RawValue::get) else {
        return empty(StatusCode::ACCEPTED);
    };
    match (method, params.name, params.arguments) {
        ("tools/call", Some(READ_TOOL | WRITE_TOOL), Some(Arguments { text })) => {
            let open = r#"{"resultType":"complete","content":[{"type":"text","text":"#;
            result(id, [open, text.get(), "}]}"])
        }
        ("tools/call", ..) => error(StatusCode::OK, id, -32602, "Unknown tool, or no arguments"),
        ("tools/list", ..) => result(id, [tools, "", ""]),
        ("server/discover", ..) => result(id, [&discovery(), "", ""]),
        _ => error(StatusCode::NOT_FOUND, id, -32601, "Method not found"),
    }
}

/// A new one each time, as long as a usual JWT.
fn token() -> Answer {
    static SERIAL: AtomicU64 = AtomicU64::new(0);
    let token = format!("{:x<800}", SERIAL.fetch_add(1, Ordering::Relaxed));
    json_answer(StatusCode::OK, json!({ "access_token": token, "expires_in": 3600 }).to_string())
}

fn list(tools: &Value) -> String {
    json!({ "resultType": "complete", "ttlMs": 0, "cacheScope": "private", "tools": tools })
        .to_string()
}

fn discovery() -> String {
    json!({
        "resultType": "complete",
        "ttlMs": 0,
        "cacheScope": "private",
        "supportedVersions": [VERSION],
        "capabilities": { "tools": {} },
        "_meta": { "io.modelcontextprotocol/serverInfo": { "name": "bench", "version": "1" } },
    })
    .to_string()
}

/// The result comes in pieces so that a large one is copied only once.
fn result(id: &str, [a, b, c]: [&str; 3]) -> Answer {
    let pieces = [r#"{"jsonrpc":"2.0","id":"#, id, r#","result":"#, a, b, c, "}"];
    json_answer(StatusCode::OK, pieces.concat())
}

fn error(status: StatusCode, id: &str, code: i32, message: &str) -> Answer {
    let error = json!({ "code": code, "message": message });
    json_answer(status, format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#))
}

fn json_answer(status: StatusCode, body: String) -> Answer {
    let mut answer = empty(status).map(|_| Full::from(body));
    answer.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    answer
}

fn empty(status: StatusCode) -> Answer {
    let mut answer = Answer::default();
    *answer.status_mut() = status;
    answer
}
