//! A gateway with its listeners, from start through reloads to the drain.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use perpro_gateway::config::{Config, Tls};
use perpro_gateway::{Gateway, StartError};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::listener::{Answerer, accept};
use crate::site::Site;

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
    #[error(
        "no upstream is configured\n  help: give --config FILE, or wrap one server with `perpro serve -- COMMAND…`"
    )]
    NoUpstream,
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

pub struct Server {
    socket: TcpListener,
    admin: Option<TcpListener>,
    drain: Duration,
    reloader: Reloader,
}

#[derive(Clone)]
pub struct Reloader {
    gateway: Gateway,
    tls: Arc<ArcSwapOption<rustls::ServerConfig>>,
}

/// Also puts in the port that was chosen.
pub(crate) fn bind(address: &mut SocketAddr) -> Result<TcpListener, ServeError> {
    let listen = || {
        let socket = if address.is_ipv4() {
            tokio::net::TcpSocket::new_v4()
        } else {
            tokio::net::TcpSocket::new_v6()
        }?;
        socket.set_reuseaddr(true)?;
        socket.bind(*address)?;
        // With the usual 128, a burst of clients would have to wait for a retransmission.
        socket.listen(4096)
    };
    let socket = listen().map_err(|error| ServeError::Bind(*address, error))?;
    *address = socket.local_addr()?;
    Ok(socket)
}

fn usable(config: &Config) -> Result<Option<Arc<rustls::ServerConfig>>, ServeError> {
    if config.upstreams.is_empty() {
        return Err(ServeError::NoUpstream);
    }
    config.listener.tls.as_ref().map(acceptor).transpose()
}

impl Reloader {
    pub async fn reload(&self, config: Result<Config, StartError>) -> Result<(), ServeError> {
        let mut tls = None;
        let config = config.map_err(ServeError::from).and_then(|config| {
            tls = usable(&config)?;
            Ok(config)
        });
        self.gateway.reload_with(config).await.map(|()| self.tls.store(tls))
    }
}

impl Server {
    pub async fn start(mut config: Config) -> Result<Self, ServeError> {
        let (tls, socket) =
            (Arc::new(usable(&config)?.into()), bind(&mut config.listener.address)?);
        let admin = config.running.admin.as_mut().map(bind).transpose()?;
        let (listener, admin_address, drain) =
            (config.listener.clone(), config.running.admin, config.running.drain);
        let gateway = Gateway::start_with(config).await?;
        admin_address.inspect(|address| tracing::info!("health and metrics at http://{address}/"));
        tracing::info!("listening on {}, as {}/mcp", listener.address, listener.public_url());
        Ok(Self { socket, admin, drain, reloader: Reloader { gateway, tls } })
    }

    pub fn public_url(&self) -> String {
        self.reloader.gateway.engine().public_url().to_owned()
    }

    pub fn reloader(&self) -> Reloader {
        self.reloader.clone()
    }

    /// Checks that a certificate and its key are usable, without listening.
    pub fn check_tls(tls: &Tls) -> Result<(), ServeError> {
        acceptor(tls).map(drop)
    }

    /// Serves until `stop` ends, lets calls in flight finish, and closes the gateway.
    pub async fn run(self, stop: impl Future<Output = ()>) {
        let Self { socket, admin, drain, reloader: Reloader { gateway, tls } } = self;
        let health = |socket| {
            accept(
                socket,
                Arc::default(),
                Arc::new(Answerer::Health(gateway.clone())),
                CancellationToken::new(),
            )
        };
        let (admin, stopping) =
            (admin.map(|socket| tokio::spawn(health(socket))), CancellationToken::new());
        let site = Arc::new(Answerer::Site(Box::new(Site::new(gateway.clone(), |_| true))));
        let mut serving = Box::pin(accept(socket, tls, site, stopping.clone()));
        tokio::select! { () = stop => {} () = &mut serving => {} }
        gateway.engine().drain();
        stopping.cancel();
        let _ = tokio::time::timeout(drain, async {
            serving.await;
            gateway.engine().settled().await
        })
        .await;
        gateway.close().await;
        admin.inspect(|task| task.abort());
    }
}

fn acceptor(tls: &Tls) -> Result<Arc<rustls::ServerConfig>, ServeError> {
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
    Ok(Arc::new(config))
}
