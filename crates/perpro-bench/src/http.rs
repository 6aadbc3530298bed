//! Single requests for setting up. The load itself comes from wrk.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1;
use hyper::header::HOST;
use hyper::{Response, http::request::Builder};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::timeout;

/// Streamable HTTP demands these on every POST, in both eras.
pub(crate) const POST_HEADERS: [(&str, &str); 2] =
    [("Content-Type", "application/json"), ("Accept", "application/json, text/event-stream")];

pub(crate) async fn send(
    address: SocketAddr,
    request: Builder,
    body: String,
) -> Result<Response<Bytes>> {
    let request = request.header(HOST, address.to_string()).body(Full::<Bytes>::from(body))?;
    let exchange = async {
        let stream = TcpStream::connect(address).await?;
        let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let (head, body) = sender.send_request(request).await?.into_parts();
        Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
    };
    timeout(Duration::from_secs(10), exchange)
        .await
        .with_context(|| format!("no answer from {address}"))?
}
