//! Accepts connections, with or without TLS, until it is told to stop.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;

use perpro_gateway::config::{Config, Tls};
use perpro_gateway::{Gateway, StartError};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::site::Site;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Also how long an idle connection is kept, which is longer than most clients and balancers do.
const HEADER_TIMEOUT: Duration = Duration::from_secs(75);
/// How long calls in flight get to finish when the server stops.
const DRAIN: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error(
        "cannot listen on {0}: {1}\n  help: stop what is using it, or set `listen` (PERPRO_LISTEN) to another address"
    )]
    Bind(SocketAddr, std::io::Error),
    #[error(
        "{place}: tls: {cause}\n  help: give a certificate chain and its private key, both in PEM"
    )]
    Tls { place: String, cause: String },
    #[error(transparent)]
    Start(#[from] StartError),
    #[error("{0}")]
    Setup(String),
}

pub struct Server {
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
    gateway: Arc<Gateway>,
    site: Arc<Site>,
    public_url: String,
}

impl Server {
    pub async fn start(mut config: Config) -> Result<Self, ServeError> {
        let tls = config.listener.tls.as_ref().map(acceptor).transpose()?;
        let failed = |error| ServeError::Bind(config.listener.address, error);
        let socket = TcpListener::bind(config.listener.address).await.map_err(failed)?;
        config.listener.address = socket.local_addr().map_err(failed)?;
        let listener = config.listener.clone();
        let gateway = Gateway::start(config).await?;
        let site = Arc::new(Site::new(gateway.clone(), &listener)?);
        tracing::info!("listening on {}, as {}/mcp", listener.address, listener.public_url());
        Ok(Self { socket, tls, gateway, site, public_url: listener.public_url() })
    }

    pub fn public_url(&self) -> &str {
        &self.public_url
    }

    /// Checks that a certificate and its key are usable, without listening.
    pub fn check_tls(tls: &Tls) -> Result<(), ServeError> {
        acceptor(tls).map(drop)
    }

    /// Serves until `stop` ends, lets calls in flight finish, and closes the gateway.
    pub async fn run(self, stop: impl Future<Output = ()>) {
        let Self { socket, tls, gateway, site, .. } = self;
        let mut http = Builder::new(TokioExecutor::new());
        http.http1()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .auto_date_header(false);
        // Room for the largest token.
        http.http2()
            .timer(TokioTimer::new())
            .max_header_list_size(64 << 10)
            .keep_alive_interval(HEADER_TIMEOUT)
            .auto_date_header(false);
        let (http, stopping, mut connections) =
            (Arc::new(http), CancellationToken::new(), JoinSet::new());
        let mut stop = std::pin::pin!(stop);
        loop {
            let accepted = tokio::select! {
                () = &mut stop => break,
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
            let connection = Connection {
                http: http.clone(),
                site: site.clone(),
                stopping: stopping.child_token(),
                peer,
            };
            match tls.as_ref() {
                None => connections.spawn(connection.serve(stream)),
                Some(tls) => {
                    let handshake = tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(stream));
                    connections.spawn(async {
                        if let Ok(Ok(stream)) = handshake.await {
                            connection.serve(stream).await;
                        }
                    })
                }
            };
        }
        drop(socket);
        gateway.drain();
        stopping.cancel();
        let finished = async {
            while connections.join_next().await.is_some() {}
            gateway.settled().await;
        };
        let _ = tokio::time::timeout(DRAIN, finished).await;
        connections.shutdown().await;
        gateway.close().await;
    }
}

struct Connection {
    http: Arc<Builder<TokioExecutor>>,
    site: Arc<Site>,
    stopping: CancellationToken,
    peer: SocketAddr,
}

impl Connection {
    async fn serve(self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let Self { http, site, stopping, peer } = self;
        let source: Arc<str> = peer.ip().to_canonical().to_string().into();
        let requests = AtomicU64::new(0);
        let service = service_fn(|request| {
            requests.fetch_add(1, Ordering::Relaxed);
            let (site, source) = (site.clone(), source.clone());
            async move { Ok::<_, Infallible>(site.answer(request, source).await) }
        });
        let idle = async {
            let mut seen = None;
            while seen.replace(requests.load(Ordering::Relaxed)) != seen {
                tokio::time::sleep(HEADER_TIMEOUT).await;
            }
        };
        let mut serving = std::pin::pin!(http.serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            biased;
            // An error here is a client that left, or one that does not speak HTTP.
            _ = &mut serving => return,
            () = stopping.cancelled() => {}
            () = idle => {}
        }
        if requests.load(Ordering::Relaxed) > 0 {
            serving.as_mut().graceful_shutdown();
            let _ = serving.await;
        }
    }
}

fn acceptor(tls: &Tls) -> Result<TlsAcceptor, ServeError> {
    let failed = |cause: String| ServeError::Tls { place: tls.place.clone(), cause };
    let chain =
        CertificateDer::pem_file_iter(&tls.cert).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let chain = chain
        .ok()
        .filter(|chain| !chain.is_empty())
        .ok_or_else(|| failed("`cert` holds no certificate".into()))?;
    // The parser's message could quote the key.
    let key = PrivateKeyDer::from_pem_slice(tls.key.expose().as_bytes())
        .map_err(|_| failed("`key` holds no private key".into()))?;
    let config = rustls::ServerConfig::builder_with_provider(Arc::new(
        rustls::crypto::aws_lc_rs::default_provider(),
    ))
    .with_safe_default_protocol_versions()
    .and_then(|config| config.with_no_client_auth().with_single_cert(chain, key));
    let mut config = config.map_err(|error| failed(error.to_string()))?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}
