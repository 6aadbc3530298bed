//! A loopback HTTP server that remembers every request.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, JoinSet};

#[derive(Clone, Debug)]
pub(crate) struct Seen {
    pub(crate) verb: http::Method,
    pub(crate) version: http::Version,
    /// Tells one connection from another.
    pub(crate) port: u16,
    /// With the query.
    pub(crate) path: String,
    pub(crate) headers: HeaderMap,
    pub(crate) body: String,
    /// `null` unless the body is JSON.
    pub(crate) json: Value,
}

impl Seen {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub(crate) fn bearer(&self) -> &str {
        self.header("authorization").unwrap().strip_prefix("Bearer ").unwrap()
    }

    pub(crate) fn form(&self, key: &str) -> Option<String> {
        form_urlencoded::parse(self.body.as_bytes())
            .find(|pair| pair.0 == key)
            .map(|pair| pair.1.into())
    }

    pub(crate) fn is(&self, method: &str) -> bool {
        self.json["method"] == method
    }

    /// The name of the tool that it calls.
    pub(crate) fn calls(&self, tool: &str) -> bool {
        self.is("tools/call") && self.json["params"]["name"] == tool
    }

    /// Answers with a JSON-RPC result, whose text goes out as it is.
    pub(crate) fn result(&self, result: impl std::fmt::Display) -> Answer {
        Answer::json(
            200,
            format!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, self.json["id"]),
        )
    }

    pub(crate) fn error(&self, status: u16, code: i64, message: &str) -> Answer {
        let error = serde_json::json!({ "code": code, "message": message });
        Answer::json(
            status,
            format!(r#"{{"jsonrpc":"2.0","id":{},"error":{error}}}"#, self.json["id"]),
        )
    }
}

pub(crate) enum Answer {
    Response(Response<BoxStream<'static, Bytes>>),
    /// Closes the connection without a word.
    HangUp,
    Never,
}

impl Answer {
    pub(crate) fn new(status: u16, kind: &str, body: BoxStream<'static, Bytes>) -> Self {
        Self::Response(
            Response::builder().status(status).header("content-type", kind).body(body).unwrap(),
        )
    }

    pub(crate) fn text(status: u16, kind: &str, body: impl ToString) -> Self {
        Self::new(status, kind, stream::iter([body.to_string().into()]).boxed())
    }

    pub(crate) fn json(status: u16, body: impl ToString) -> Self {
        Self::text(status, "application/json", body)
    }

    /// An event stream that stays open. `guard` is dropped when its reader leaves.
    pub(crate) fn events(messages: Vec<Value>, guard: impl Send + 'static) -> Self {
        let events = messages.into_iter().map(|mut message| {
            message["jsonrpc"] = "2.0".into();
            format!("data: {message}\n\n").into()
        });
        let open = stream::once(async {
            let _guard = guard;
            std::future::pending().await
        });
        Self::new(200, "text/event-stream", stream::iter(events).chain(open).boxed())
    }

    pub(crate) fn status(status: u16) -> Self {
        Self::text(status, "text/plain", "")
    }

    pub(crate) fn with(mut self, name: &'static str, value: &str) -> Self {
        if let Self::Response(response) = &mut self {
            response.headers_mut().insert(name, value.parse().unwrap());
        }
        self
    }
}

/// Dropping it closes its port and its connections.
pub(crate) struct Server {
    pub(crate) origin: String,
    seen: Arc<Mutex<Vec<Seen>>>,
    task: JoinHandle<()>,
}

impl Server {
    pub(crate) async fn start(answer: impl Fn(&Seen) -> Answer + Send + Sync + 'static) -> Self {
        Self::start_with(None, answer).await
    }

    pub(crate) async fn start_tls(
        identity: &rcgen::CertifiedKey<rcgen::KeyPair>,
        protocol: &str,
        answer: impl Fn(&Seen) -> Answer + Send + Sync + 'static,
    ) -> Self {
        let key = identity.signing_key.serialize_der().try_into().unwrap();
        let config = rustls::ServerConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        )
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key);
        let mut config = config.unwrap();
        config.alpn_protocols = vec![protocol.into()];
        Self::start_with(Some(Arc::new(config).into()), answer).await
    }

    async fn start_with(
        tls: Option<tokio_rustls::TlsAcceptor>,
        answer: impl Fn(&Seen) -> Answer + Send + Sync + 'static,
    ) -> Self {
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let origin = format!("http://{}", socket.local_addr().unwrap());
        let (seen, answer) = (Arc::new(Mutex::new(Vec::new())), Arc::new(answer));
        let log = seen.clone();
        let serve = move |port, request: Request<Incoming>| {
            let (log, answer) = (log.clone(), answer.clone());
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
                let seen = Seen {
                    verb: head.method,
                    version: head.version,
                    port,
                    path: head.uri.to_string(),
                    headers: head.headers,
                    json: serde_json::from_slice(&body).unwrap_or_default(),
                    body: String::from_utf8_lossy(&body).into(),
                };
                log.lock().push(seen.clone());
                match answer(&seen) {
                    Answer::Response(response) => Ok(response.map(|body| {
                        StreamBody::new(body.map(|part| io::Result::Ok(Frame::data(part))))
                    })),
                    Answer::HangUp => Err(io::Error::other("hung up")),
                    Answer::Never => std::future::pending().await,
                }
            }
        };
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, peer)) = socket.accept().await {
                stream.set_nodelay(true).unwrap();
                let (tls, serve) = (tls.clone(), serve.clone());
                connections.spawn(async move {
                    let (http, service) = (
                        auto::Builder::new(TokioExecutor::new()),
                        service_fn(move |request| serve(peer.port(), request)),
                    );
                    match tls {
                        Some(tls) => {
                            http.serve_connection(TokioIo::new(tls.accept(stream).await?), service)
                                .await
                        }
                        None => http.serve_connection(TokioIo::new(stream), service).await,
                    }
                });
            }
        });
        Self { origin, seen, task }
    }

    pub(crate) fn seen(&self) -> Vec<Seen> {
        self.seen.lock().clone()
    }

    /// For a test that sends too much to keep.
    pub(crate) fn forget(&self) {
        self.seen.lock().clear();
    }

    pub(crate) fn matching(&self, wanted: impl Fn(&Seen) -> bool) -> Vec<Seen> {
        self.seen.lock().iter().filter(|seen| wanted(seen)).cloned().collect()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}
