//! Connections for the workloads that wrk cannot drive.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::header::HOST;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) address: SocketAddr,
    pub(crate) tls: Option<TlsConnector>,
    pub(crate) http2: bool,
}

pub(crate) struct Connection {
    sender: Sender,
    host: String,
}

enum Sender {
    One(http1::SendRequest<Full<Bytes>>),
    Two(http2::SendRequest<Full<Bytes>>),
}

impl Target {
    pub(crate) fn plain(address: SocketAddr) -> Self {
        Self { address, tls: None, http2: false }
    }

    pub(crate) async fn connect(&self) -> Result<Connection> {
        let stream = TcpStream::connect(self.address).await?;
        stream.set_nodelay(true)?;
        let sender = match &self.tls {
            Some(tls) => self.greet(tls.connect(self.address.ip().into(), stream).await?).await?,
            None => self.greet(stream).await?,
        };
        Ok(Connection { sender, host: self.address.to_string() })
    }

    /// Room for this many calls at once. With HTTP/2, sixteen share a connection.
    pub(crate) async fn lanes(&self, count: usize) -> Result<Vec<Connection>> {
        let mut lanes = Vec::new();
        for n in 0..count {
            let lane = match lanes.last() {
                Some(Connection { sender: Sender::Two(shared), host }) if n % 16 != 0 => {
                    Connection { sender: Sender::Two(shared.clone()), host: host.clone() }
                }
                _ => self.connect().await?,
            };
            lanes.push(lane);
        }
        Ok(lanes)
    }

    async fn greet(
        &self,
        io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) -> Result<Sender> {
        if self.http2 {
            let (sender, driver) = http2::handshake(TokioExecutor::new(), TokioIo::new(io)).await?;
            tokio::spawn(driver);
            return Ok(Sender::Two(sender));
        }
        let (sender, driver) = http1::handshake(TokioIo::new(io)).await?;
        tokio::spawn(driver);
        Ok(Sender::One(sender))
    }
}

impl Connection {
    /// Returns at the answer's headers.
    pub(crate) async fn open(&mut self, request: Request<String>) -> Result<Response<Incoming>> {
        let mut request = request.map(Full::from);
        match &mut self.sender {
            Sender::One(sender) => {
                request.headers_mut().insert(HOST, self.host.parse()?);
                sender.ready().await?;
                Ok(sender.send_request(request).await?)
            }
            Sender::Two(sender) => {
                *request.uri_mut() = format!("https://{}{}", self.host, request.uri()).parse()?;
                sender.ready().await?;
                Ok(sender.send_request(request).await?)
            }
        }
    }

    pub(crate) async fn send(&mut self, request: Request<String>) -> Result<Response<String>> {
        let exchange = async {
            let (head, body) = self.open(request).await?.into_parts();
            let body = String::from_utf8(body.collect().await?.to_bytes().into())?;
            Ok(Response::from_parts(head, body))
        };
        timeout(PATIENCE, exchange).await.context("no answer")?
    }
}
