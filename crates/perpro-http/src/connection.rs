//! One open connection to an origin, in the version of HTTP that it speaks.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::Either;
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::{HeaderValue, Request, Response, Uri};
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::proxy::{CONNECT_TIMEOUT, Error, bare_host, connect};
use crate::public::Resolver;
use crate::{Payload, Socket};

/// Of silence while a request is open.
const PING_AFTER: Duration = Duration::from_secs(30);

pub(crate) enum Connection {
    /// Takes one request at a time.
    Single(Box<Single>),
    Multiplexed(http2::SendRequest<Payload>),
}

pub(crate) struct Single {
    pub(crate) sender: http1::SendRequest<Payload>,
    host: HeaderValue,
    /// The one that reads the requests, if any does.
    proxy: Option<Intercept>,
}

impl Connection {
    pub(crate) async fn open(
        resolver: Resolver,
        uri: &Uri,
        tls: Option<Arc<ClientConfig>>,
    ) -> Result<Self, Error> {
        let (stream, proxy) = connect(resolver, uri.clone()).await?;
        let stream = Socket(stream);
        let Some(tls) = tls else { return Self::single(stream, uri, proxy).await };
        let name = ServerName::try_from(bare_host(uri).to_owned())?;
        let stream =
            timeout(CONNECT_TIMEOUT * 2, TlsConnector::from(tls).connect(name, stream)).await??;
        if stream.get_ref().1.alpn_protocol() != Some(b"h2") {
            return Self::single(stream, uri, None).await;
        }
        // A peer that has vanished would otherwise be sent every call.
        let mut http = http2::Builder::new(TokioExecutor::new());
        http.timer(TokioTimer::new()).keep_alive_interval(PING_AFTER);
        let (sender, driver) = http.handshake(TokioIo::new(stream)).await?;
        tokio::spawn(driver);
        Ok(Self::Multiplexed(sender))
    }

    async fn single(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        uri: &Uri,
        proxy: Option<Intercept>,
    ) -> Result<Self, Error> {
        let host = uri.authority().ok_or("the URL has no host")?.as_str().parse()?;
        let (mut sender, driver) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(driver);
        sender.ready().await?;
        Ok(Self::Single(Box::new(Single { sender, host, proxy })))
    }

    /// Another handle, if it takes several requests at once.
    pub(crate) fn share(&self) -> Option<Self> {
        match self {
            Self::Single(_) => None,
            Self::Multiplexed(sender) => Some(Self::Multiplexed(sender.clone())),
        }
    }

    pub(crate) fn is_ready(&self) -> bool {
        match self {
            Self::Single(single) => single.sender.is_ready(),
            Self::Multiplexed(sender) => sender.is_ready(),
        }
    }

    /// The error gives the request back if none of it was sent.
    pub(crate) fn send(
        &mut self,
        uri: &Uri,
        mut request: Request<Payload>,
    ) -> impl Future<Output = Result<Response<Incoming>, TrySendError<Request<Payload>>>> + use<>
    {
        match self {
            Self::Multiplexed(sender) => {
                *request.uri_mut() = uri.clone();
                Either::Left(sender.try_send_request(request))
            }
            Self::Single(single) => {
                let Single { sender, host, proxy } = &mut **single;
                *request.uri_mut() = match proxy {
                    Some(_) => uri.clone(),
                    None => uri.path_and_query().cloned().map(Uri::from).unwrap_or_default(),
                };
                request.headers_mut().entry(HOST).or_insert_with(|| host.clone());
                if let Some(auth) = proxy.as_ref().and_then(Intercept::basic_auth) {
                    request.headers_mut().insert(PROXY_AUTHORIZATION, auth.clone());
                }
                Either::Right(sender.try_send_request(request))
            }
        }
    }
}
