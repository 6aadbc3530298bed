//! Accepts connections, with or without TLS, until it is told to stop.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use perpro_gateway::Gateway;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::body::Incoming;
use crate::site::Site;

/// For the TLS handshake, and again for the headers of the first request.
const FIRST_TIMEOUT: Duration = Duration::from_secs(10);
/// Also how long an idle connection is kept, which is longer than most clients and balancers do.
const HEADER_TIMEOUT: Duration = Duration::from_secs(75);
/// Room for the largest token.
const LARGEST_HEADERS: u32 = 64 << 10;
/// What one HTTP/1 connection reads ahead, and so also its largest head.
const LARGEST_BUFFER: usize = 128 << 10;

pub(crate) enum Answerer {
    Site(Box<Site>),
    Health(Gateway),
}

/// As the evidence has it.
pub(crate) fn source(peer: SocketAddr) -> Arc<str> {
    peer.ip().to_canonical().to_string().into()
}

/// Ends when, after `stopping`, its last connection has. Dropping it closes them all.
pub(crate) async fn accept(
    socket: TcpListener,
    tls: Arc<ArcSwapOption<rustls::ServerConfig>>,
    answerer: Arc<Answerer>,
    stopping: CancellationToken,
) {
    let mut http = Builder::new(TokioExecutor::new());
    http.http1()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_buf_size(LARGEST_BUFFER)
        .auto_date_header(false);
    http.http2()
        .timer(TokioTimer::new())
        .max_header_list_size(LARGEST_HEADERS)
        .keep_alive_interval(HEADER_TIMEOUT)
        .auto_date_header(false);
    let (http, mut connections) = (Arc::new(http), JoinSet::new());
    loop {
        let accepted = tokio::select! {
            () = stopping.cancelled() => break,
            Some(_) = connections.join_next() => continue,
            accepted = socket.accept() => accepted,
        };
        let Ok((stream, peer)) =
            accepted.inspect_err(|error| tracing::warn!("cannot accept a connection: {error}"))
        else {
            // Usually out of file descriptors, which retrying at once would not mend.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let stream = perpro_http::Socket(stream);
        let connection = Connection {
            http: http.clone(),
            answerer: answerer.clone(),
            stopping: stopping.child_token(),
            peer,
        };
        match tls.load_full() {
            None => connections.spawn(connection.serve(stream)),
            Some(tls) => {
                let handshake =
                    tokio::time::timeout(FIRST_TIMEOUT, TlsAcceptor::from(tls).accept(stream));
                connections.spawn(async {
                    if let Ok(Ok(stream)) = handshake.await {
                        connection.serve(stream).await;
                    }
                })
            }
        };
    }
    drop(socket);
    while connections.join_next().await.is_some() {}
}

struct Connection {
    http: Arc<Builder<TokioExecutor>>,
    answerer: Arc<Answerer>,
    stopping: CancellationToken,
    peer: SocketAddr,
}

impl Connection {
    async fn serve(self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let Self { http, answerer, stopping, peer } = self;
        let (source, requests) = (source(peer), AtomicU64::new(0));
        let service = service_fn(|request: http::Request<_>| {
            requests.fetch_add(1, Ordering::Relaxed);
            let (answerer, source) = (answerer.clone(), source.clone());
            async move {
                Ok::<_, Infallible>(match &*answerer {
                    Answerer::Site(site) => site.answer(request.map(Incoming::Own), source).await,
                    Answerer::Health(gateway) => {
                        crate::health::answer(&gateway.engine(), request.uri().path())
                    }
                })
            }
        });
        let idle = async {
            let mut seen = 0;
            tokio::time::sleep(FIRST_TIMEOUT).await;
            while std::mem::replace(&mut seen, requests.load(Ordering::Relaxed)) != seen {
                tokio::time::sleep(HEADER_TIMEOUT).await;
            }
        };
        let mut serving = std::pin::pin!(http.serve_connection(TokioIo::new(stream), service));
        // On their own waker, so that they are not looked at each time that a request moves on.
        let ending = async {
            tokio::select! { () = stopping.cancelled() => {} () = idle => {} }
        };
        let mut ending = FuturesUnordered::from_iter([ending]);
        tokio::select! {
            biased;
            // An error here is a client that left, or one that does not speak HTTP.
            _ = &mut serving => return,
            _ = ending.next() => {}
        }
        if requests.load(Ordering::Relaxed) > 0 {
            serving.as_mut().graceful_shutdown();
            let _ = serving.await;
        }
    }
}
