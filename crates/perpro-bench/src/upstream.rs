//! A stateless MCP server that costs as little as it can, since it shares a core with wrk.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, Mutex, PoisonError};

use anyhow::Result;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue, TRANSFER_ENCODING};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use perpro_core::Limits;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::caller::OLD_VERSION;
use crate::catalog::{self, FLOOD_TOOL, READ_TOOL, WRITE_TOOL};
use crate::{provider, tls};

pub(crate) const VERSION: &str = "2026-07-28";
pub(crate) const SMALL_PATH: &str = "/small";
pub(crate) const LARGE_PATH: &str = "/large";
pub(crate) const READY_PATH: &str = "/ready";
pub(crate) const TOKEN_PATH: &str = "/token";
pub(crate) const INTROSPECTION_PATH: &str = "/introspect";
/// The small catalog, from a server of the older era that has sessions.
pub(crate) const OLD_PATH: &str = "/old";
/// The small catalog, with each answer as an event stream.
pub(crate) const SSE_PATH: &str = "/sse";
const SIZED_PATH: &str = "/tools/";

static SMALL_LIST: LazyLock<String> = LazyLock::new(|| list(&catalog::small()));
static LARGE_LIST: LazyLock<String> = LazyLock::new(|| list(&catalog::large()));
static SESSIONS: AtomicU64 = AtomicU64::new(0);
static FLOOD: LazyLock<Bytes> = LazyLock::new(|| {
    let open = r#"{"jsonrpc":"2.0","id":0,"result":{"content":[{"type":"text","text":""#;
    [open, &"x".repeat(Limits::CEILING.result_bytes), r#""}]}}"#].concat().into()
});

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

/// Where a catalog of this many tools is served.
pub(crate) fn sized_path(tools: usize) -> String {
    format!("{SIZED_PATH}{tools}")
}

/// Keys and certificates are read from the working directory.
pub(crate) async fn serve(address: SocketAddr, protocol: Option<&str>) -> Result<()> {
    let acceptor = protocol.map(|protocol| tls::acceptor(Path::new("."), protocol)).transpose()?;
    let http2 = protocol == Some(tls::protocol(true));
    let listener = TcpListener::bind(address).await?;
    loop {
        let ((stream, _), acceptor) = (listener.accept().await?, acceptor.clone());
        stream.set_nodelay(true)?;
        tokio::spawn(async move {
            let (http, service) =
                (http1::Builder::new(), service_fn(|request| route(address, request)));
            match acceptor {
                None => http.serve_connection(TokioIo::new(stream), service).await?,
                Some(tls) if http2 => {
                    let stream = TokioIo::new(tls.accept(stream).await?);
                    http2::Builder::new(TokioExecutor::new())
                        .serve_connection(stream, service)
                        .await?
                }
                Some(tls) => {
                    http.serve_connection(TokioIo::new(tls.accept(stream).await?), service).await?
                }
            }
            anyhow::Ok(())
        });
    }
}

pub(crate) async fn serve_stdio() -> Result<()> {
    for line in io::stdin().lines() {
        let body = answer(line?.as_bytes(), &SMALL_LIST, false).collect().await?.to_bytes();
        if !body.is_empty() {
            println!("{}", str::from_utf8(&body)?);
        }
    }
    Ok(())
}

async fn route(address: SocketAddr, request: Request<Incoming>) -> Result<Answer> {
    let (head, body) = request.into_parts();
    let (path, body) = (head.uri.path(), body.collect().await?.to_bytes());
    let tools = match path {
        SMALL_PATH | OLD_PATH | SSE_PATH => SMALL_LIST.as_str(),
        LARGE_PATH => &LARGE_LIST,
        READY_PATH => return Ok(empty(StatusCode::OK)),
        _ => match path.strip_prefix(SIZED_PATH) {
            Some(count) => sized_list(count.parse()?),
            None => {
                let found = provider::answer(address, path, &body);
                return Ok(found.map_or(empty(StatusCode::NOT_FOUND), |json| {
                    json_answer(StatusCode::OK, json)
                }));
            }
        },
    };
    if head.method != Method::POST {
        return Ok(empty(StatusCode::METHOD_NOT_ALLOWED));
    }
    let answer = answer(&body, tools, path == OLD_PATH);
    if path != SSE_PATH || answer.status() != StatusCode::OK {
        return Ok(answer);
    }
    let event = [b"event: message\ndata: ", &*answer.collect().await?.to_bytes(), b"\n\n"].concat();
    Ok(chunked("text/event-stream", event.into()))
}

fn answer(body: &[u8], tools: &str, old: bool) -> Answer {
    let Ok(Message { id, method, params }) = serde_json::from_slice(body) else {
        return error(StatusCode::BAD_REQUEST, "null", -32600, "Invalid request");
    };
    let Some(id) = id.map(RawValue::get) else {
        return empty(StatusCode::ACCEPTED);
    };
    match (method, params.name, params.arguments) {
        ("tools/call", Some(FLOOD_TOOL), _) => chunked("application/json", FLOOD.clone()),
        ("tools/call", Some(name), Some(Arguments { text }))
            if matches!(name, READ_TOOL | WRITE_TOOL) || name.starts_with("search_") =>
        {
            let open = if old {
                r#"{"content":[{"type":"text","text":"#
            } else {
                r#"{"resultType":"complete","content":[{"type":"text","text":"#
            };
            result(id, [open, text.get(), "}]}"])
        }
        ("tools/call", ..) => error(StatusCode::OK, id, -32602, "Unknown tool, or no arguments"),
        ("tools/list", ..) => result(id, [tools, "", ""]),
        ("server/discover", ..) if old => error(StatusCode::BAD_REQUEST, id, -32000, "No session"),
        ("server/discover", ..) => result(id, [&discovery(), "", ""]),
        ("initialize", ..) if old => {
            let hello = json!({
                "protocolVersion": OLD_VERSION,
                "capabilities": { "tools": {} },
                "serverInfo": { "name": "bench", "version": "1" },
            });
            let mut answer = result(id, [&hello.to_string(), "", ""]);
            answer
                .headers_mut()
                .insert("mcp-session-id", SESSIONS.fetch_add(1, Ordering::Relaxed).into());
            answer
        }
        _ => error(StatusCode::NOT_FOUND, id, -32601, "Method not found"),
    }
}

fn sized_list(count: usize) -> &'static str {
    static LISTS: LazyLock<Mutex<HashMap<usize, &str>>> = LazyLock::new(Mutex::default);
    let mut lists = LISTS.lock().unwrap_or_else(PoisonError::into_inner);
    lists.entry(count).or_insert_with(|| list(&catalog::sized(count)).leak())
}

fn chunked(content_type: &'static str, body: Bytes) -> Answer {
    let mut answer = Response::new(Full::new(body));
    answer.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    answer.headers_mut().insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    answer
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
