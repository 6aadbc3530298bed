use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, PROXY_AUTHORIZATION, USER_AGENT};
use http::uri::Scheme;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::Connect;
use hyper_util::client::legacy::{self, ResponseFuture};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::pki_types::CertificateDer;
use serde::de::DeserializeOwned;

use crate::proxy::{Connector, proxy_for};
use crate::public::{Resolver, is_public};
use crate::{Address, BodyError, read_body};

/// Node and uvicorn close an idle connection after five seconds. A call sent at that moment
/// would have an unknown outcome, so this side lets go first.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
const FETCH_TIMEOUT: Duration = Duration::from_secs(10);
const LARGEST_DOCUMENT: usize = 1 << 20;

type Pool<C> = legacy::Client<C, Full<Bytes>>;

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
    plain: Pool<Connector>,
    /// Loading the system's roots costs time and memory, so it waits for the first use.
    tls: OnceLock<Pool<HttpsConnector<Connector>>>,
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
            plain: pool(Connector(resolver)),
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

    fn tls(&self) -> HttpsConnector<Connector> {
        let config = crate::tls_client(self.roots()).with_no_client_auth();
        HttpsConnectorBuilder::new()
            .with_tls_config(config)
            .https_only()
            .enable_all_versions()
            .wrap_connector(Connector(self.0.resolver))
    }

    /// The URI must come from an [`Address`].
    pub fn send(
        &self,
        mut request: Request<Full<Bytes>>,
    ) -> impl Future<Output = Result<Response<Incoming>, SendError>> + use<> {
        let agent =
            const { HeaderValue::from_static(concat!("perpro/", env!("CARGO_PKG_VERSION"))) };
        request.headers_mut().entry(USER_AGENT).or_insert(agent);
        // An address that is written out never meets the resolver.
        let written = || request.uri().host()?.trim_matches(['[', ']']).parse().ok();
        let response: Option<ResponseFuture> = match request.uri().scheme() == Some(&Scheme::HTTP) {
            _ if self.0.resolver.only_public
                && written().is_some_and(|address| !is_public(address)) =>
            {
                None
            }
            true => {
                if let Some(auth) =
                    proxy_for(request.uri()).as_ref().and_then(|proxy| proxy.basic_auth())
                {
                    request.headers_mut().insert(PROXY_AUTHORIZATION, auth.clone());
                }
                Some(self.0.plain.request(request))
            }
            false => Some(self.0.tls.get_or_init(|| pool(self.tls())).request(request)),
        };
        async {
            response
                .ok_or_else(|| SendError::NotSent("it is a private address".into()))?
                .await
                .map_err(|error| {
                    let cause =
                        perpro_core::causes(std::error::Error::source(&error).unwrap_or(&error));
                    if error.is_connect() {
                        SendError::NotSent(cause)
                    } else {
                        SendError::Broken(cause)
                    }
                })
        }
    }

    pub async fn get<T: DeserializeOwned>(&self, address: &Address) -> Result<T, FetchError> {
        self.fetch(address, Request::default()).await
    }

    /// Sends `request` to `address` and reads a small JSON document, within a bounded time.
    pub async fn fetch<T: DeserializeOwned>(
        &self,
        address: &Address,
        request: Request<Full<Bytes>>,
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
        mut request: Request<Full<Bytes>>,
    ) -> Result<Response<Bytes>, FetchError> {
        *request.uri_mut() = address.uri();
        request.headers_mut().entry(ACCEPT).or_insert(HeaderValue::from_static("application/json"));
        let (head, body) = self.send(request).await?.into_parts();
        Ok(Response::from_parts(head, read_body(body, LARGEST_DOCUMENT).await?))
    }
}

fn pool<C: Connect + Clone>(connector: C) -> Pool<C> {
    legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_TIMEOUT)
        .build(connector)
}
