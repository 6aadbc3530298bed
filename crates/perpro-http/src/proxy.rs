//! Connects directly, or through the proxy that the usual variables name.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll};
use std::time::Duration;

use http::Uri;
use http::uri::Scheme;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tower_service::Service;

use crate::public::Resolver;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

type Error = Box<dyn std::error::Error + Send + Sync>;

static PROXIES: LazyLock<Matcher> = LazyLock::new(Matcher::from_env);

/// A proxy's loopback is not ours, and plain HTTP to loopback holds secrets.
pub(crate) fn proxy_for(uri: &Uri) -> Option<Intercept> {
    let host = uri.host()?.trim_matches(['[', ']']);
    let own =
        host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    if own { None } else { PROXIES.intercept(uri) }
}

fn tcp(resolver: Resolver) -> HttpConnector<Resolver> {
    let mut tcp = HttpConnector::new_with_resolver(resolver);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(Duration::from_secs(30)));
    tcp.enforce_http(false);
    tcp
}

#[derive(Clone)]
pub(crate) struct Connector(pub(crate) Resolver);

/// With whether it leads to a proxy that reads the requests.
pub(crate) struct Stream(TokioIo<TcpStream>, bool);

async fn connect(resolver: Resolver, mut uri: Uri) -> Result<Stream, Error> {
    let Some(proxy) = proxy_for(&uri) else {
        return Ok(Stream(tcp(resolver).call(uri).await?, false));
    };
    if proxy.uri().scheme() != Some(&Scheme::HTTP) {
        return Err("the proxy's URL does not start with http://".into());
    }
    let mut to_proxy = tcp(Resolver { only_public: false });
    if uri.scheme() == Some(&Scheme::HTTP) && !resolver.only_public {
        return Ok(Stream(to_proxy.call(proxy.uri().clone()).await?, true));
    }
    // The proxy must not find another address than the one that was checked.
    if resolver.only_public {
        let found = resolver.find(uri.host().unwrap_or_default().trim_matches(['[', ']'])).await?;
        let address = found.first().ok_or("the name has no address")?.ip();
        uri = format!("https://{}", SocketAddr::new(address, uri.port_u16().unwrap_or(443)))
            .parse()?;
    }
    let mut tunnel = proxy
        .basic_auth()
        .into_iter()
        .fold(Tunnel::new(proxy.uri().clone(), to_proxy), |tunnel, auth| {
            tunnel.with_auth(auth.clone())
        });
    Ok(Stream(tokio::time::timeout(2 * CONNECT_TIMEOUT, tunnel.call(uri)).await??, false))
}

impl Service<Uri> for Connector {
    type Response = Stream;
    type Error = Error;
    type Future = Pin<Box<dyn Future<Output = Result<Stream, Error>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        Box::pin(connect(self.0, uri))
    }
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.1)
    }
}

impl Read for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl Write for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
