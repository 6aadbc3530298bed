//! Connects directly, or through the proxy that the usual variables name.

use std::net::{IpAddr, SocketAddr};
use std::sync::LazyLock;
use std::time::Duration;

use http::Uri;
use http::uri::Scheme;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::net::TcpStream;
use tower_service::Service;

use crate::public::Resolver;

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) type Error = Box<dyn std::error::Error + Send + Sync>;

static PROXIES: LazyLock<Matcher> = LazyLock::new(Matcher::from_env);

/// Without the brackets around an IPv6 address.
pub(crate) fn bare_host(uri: &Uri) -> &str {
    uri.host().unwrap_or_default().trim_matches(['[', ']'])
}

/// A proxy's loopback is not ours, and plain HTTP to loopback holds secrets.
fn proxy_for(uri: &Uri) -> Option<Intercept> {
    let host = bare_host(uri);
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

/// Comes with the proxy, if that is to read the requests.
pub(crate) async fn connect(
    resolver: Resolver,
    mut uri: Uri,
) -> Result<(TcpStream, Option<Intercept>), Error> {
    let Some(proxy) = proxy_for(&uri) else {
        return Ok((tcp(resolver).call(uri).await?.into_inner(), None));
    };
    if proxy.uri().scheme() != Some(&Scheme::HTTP) {
        return Err("the proxy's URL does not start with http://".into());
    }
    let mut to_proxy = tcp(Resolver { only_public: false });
    if uri.scheme() == Some(&Scheme::HTTP) && !resolver.only_public {
        return Ok((to_proxy.call(proxy.uri().clone()).await?.into_inner(), Some(proxy)));
    }
    // The proxy must not find another address than the one that was checked.
    if resolver.only_public {
        let found = resolver.find(bare_host(&uri)).await?;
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
    Ok((tokio::time::timeout(2 * CONNECT_TIMEOUT, tunnel.call(uri)).await??.into_inner(), None))
}
