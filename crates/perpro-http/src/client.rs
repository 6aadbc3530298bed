use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, USER_AGENT};
use http::uri::{Authority, Scheme};
use http::{HeaderValue, Request, Response, StatusCode, Uri};
use hyper::body::Incoming;
use rustls::ClientConfig;
use rustls::pki_types::CertificateDer;
use serde::de::DeserializeOwned;

use crate::connection::Connection;
use crate::pool::Pool;
use crate::proxy::bare_host;
use crate::public::{Resolver, is_public};
use crate::{Address, BodyError, Payload, read_body};

const FETCH_TIMEOUT: Duration = Duration::from_secs(10);
const LARGEST_DOCUMENT: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum SendError {
    #[error("cannot connect: {0}")]
    NotSent(String),
    #[error("the connection broke: {0}")]
    Broken(String),
}

#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error(transparent)]
    Send(#[from] SendError),
    #[error(transparent)]
    Body(#[from] BodyError),
    #[error("no answer within {FETCH_TIMEOUT:?}")]
    Timeout,
    #[error("the answer was HTTP {0}")]
    Status(StatusCode),
    #[error("the answer is not the expected JSON")]
    Nonsense,
}

impl FetchError {
    /// Whether the server is there, and only this address was wrong.
    pub fn is_answer(&self) -> bool {
        matches!(self, Self::Status(_) | Self::Nonsense)
    }
}

/// Keeps connections open, keeps no cookies, and repeats no request that was sent.
#[derive(Clone)]
pub struct Client(Arc<Pools>);

struct Pools {
    resolver: Resolver,
    plain: Pool,
    secure: Pool,
    /// Loading the system's roots costs time and memory, so it waits for the first use.
    tls: OnceLock<Arc<ClientConfig>>,
    /// Trusted besides the system's.
    authorities: Vec<CertificateDer<'static>>,
}

impl Default for Client {
    fn default() -> Self {
        Self::trusting(Vec::new())
    }
}

impl Client {
    fn with(resolver: Resolver, authorities: Vec<CertificateDer<'static>>) -> Self {
        Self(Arc::new(Pools {
            resolver,
            plain: Pool::default(),
            secure: Pool::default(),
            tls: OnceLock::new(),
            authorities,
        }))
    }

    /// One that trusts these CAs too.
    pub fn trusting(authorities: Vec<CertificateDer<'static>>) -> Self {
        Self::with(Resolver { only_public: false }, authorities)
    }

    /// A like one that connects to no private address.
    pub fn only_public(&self) -> Self {
        Self::with(Resolver { only_public: true }, self.0.authorities.clone())
    }

    /// The system's, and its own.
    pub fn roots(&self) -> Arc<rustls::RootCertStore> {
        crate::tls::roots(&self.0.authorities)
    }

    fn tls(&self) -> Arc<ClientConfig> {
        let mut config = crate::tls_client(self.roots()).with_no_client_auth();
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Arc::new(config)
    }

    async fn connect(&self, uri: &Uri, secure: bool) -> Result<Connection, SendError> {
        // An address that is written out never meets the resolver.
        if self.0.resolver.only_public
            && bare_host(uri).parse().is_ok_and(|address| !is_public(address))
        {
            return Err(SendError::NotSent("it is a private address".into()));
        }
        let tls = secure.then(|| self.0.tls.get_or_init(|| self.tls()).clone());
        let opened = Connection::open(self.0.resolver, uri, tls).await;
        opened.map_err(|error| SendError::NotSent(perpro_core::causes(&*error)))
    }

    /// The URI must come from an [`Address`].
    pub async fn send(
        &self,
        mut request: Request<Payload>,
    ) -> Result<Response<Incoming>, SendError> {
        let agent =
            const { HeaderValue::from_static(concat!("perpro/", env!("CARGO_PKG_VERSION"))) };
        request.headers_mut().entry(USER_AGENT).or_insert(agent);
        let uri = std::mem::take(request.uri_mut());
        let (origin, secure) =
            (uri.authority().map_or("", Authority::as_str), uri.scheme() != Some(&Scheme::HTTP));
        let pool = if secure { &self.0.secure } else { &self.0.plain };
        loop {
            let (mut connection, reused) = match pool.take(origin) {
                Some(connection) => (connection, true),
                None => match Box::pin(self.connect(&uri, secure)).await {
                    Ok(connection) => {
                        if let Some(shared) = connection.share() {
                            pool.put(origin, shared);
                        }
                        (connection, false)
                    }
                    // A server that takes no more connections may have finished with one since.
                    Err(error) => (pool.take(origin).ok_or(error)?, false),
                },
            };
            let mut failure = match connection.send(&uri, request).await {
                Ok(response) => {
                    if let Connection::Single(single) = connection {
                        pool.put_when_ready(origin, single);
                    }
                    return Ok(response);
                }
                Err(failure) => failure,
            };
            request = match failure.take_message() {
                // It closed while it was idle.
                Some(unsent) if reused => unsent,
                Some(_) => return Err(SendError::NotSent(perpro_core::causes(failure.error()))),
                None => return Err(SendError::Broken(perpro_core::causes(failure.error()))),
            };
        }
    }

    pub async fn get<T: DeserializeOwned>(&self, address: &Address) -> Result<T, FetchError> {
        self.fetch(address, Request::default()).await
    }

    /// Sends `request` to `address` and reads a small JSON document, within a bounded time.
    pub async fn fetch<T: DeserializeOwned>(
        &self,
        address: &Address,
        request: Request<Payload>,
    ) -> Result<T, FetchError> {
        let response = tokio::time::timeout(FETCH_TIMEOUT, self.exchange(address, request))
            .await
            .unwrap_or(Err(FetchError::Timeout))?;
        if !response.status().is_success() {
            return Err(FetchError::Status(response.status()));
        }
        // The parser's own message would quote the answer, which may hold a token.
        serde_json::from_slice(response.body()).map_err(|_| FetchError::Nonsense)
    }

    /// Sends `request` to `address` and reads a small answer, whatever its status.
    pub async fn exchange(
        &self,
        address: &Address,
        mut request: Request<Payload>,
    ) -> Result<Response<Bytes>, FetchError> {
        *request.uri_mut() = address.uri();
        request.headers_mut().entry(ACCEPT).or_insert(HeaderValue::from_static("application/json"));
        let (head, body) = self.send(request).await?.into_parts();
        Ok(Response::from_parts(head, read_body(body, LARGEST_DOCUMENT).await?))
    }
}
