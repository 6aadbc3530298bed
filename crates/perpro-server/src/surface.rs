use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body_util::BodyExt;
use perpro_gateway::Gateway;

use crate::body::{Body, Incoming};
use crate::site::Site;

/// All that `perpro serve` answers, as a tower service.
///
/// Its paths start at the root, so mount it as a fallback or by `route_service`, and set
/// `public_url` to where clients find it. It reads two extensions of a request:
///
/// - A [`Caller`](perpro_gateway::Caller) stands in for the bearer token at `/mcp`, so that your own
///   middleware can authenticate. With an `Authorization` header too the request is refused, so
///   remove the one that you have used.
/// - A [`SocketAddr`] is recorded as the client's address.
///
/// ```no_run
/// # async fn serve() -> Result<(), Box<dyn std::error::Error>> {
/// use perpro_gateway::{Gateway, Source};
///
/// let gateway = Gateway::start(Source::find(None)?).await?;
/// let app = axum::Router::new().fallback_service(perpro_server::Surface::new(&gateway));
/// axum::serve(tokio::net::TcpListener::bind("127.0.0.1:8400").await?, app).await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Surface(Arc<Site>);

impl Surface {
    /// It follows the gateway through its reloads.
    pub fn new(gateway: &Gateway) -> Self {
        Self(Arc::new(Site::new(gateway.clone(), |_| true)))
    }
}

impl<B> tower_service::Service<Request<B>> for Surface
where
    B: hyper::body::Body<Data = Bytes> + Send + 'static,
    B::Error: Into<Box<dyn std::error::Error + Send + Sync>>,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let source = request
            .extensions()
            .get()
            .map_or("embedded".into(), |peer: &SocketAddr| crate::listener::source(*peer));
        let (site, request) = (
            self.0.clone(),
            request.map(|body| {
                Incoming::Mounted(
                    body.map_err(|error| std::io::Error::other(error.into())).boxed_unsync(),
                )
            }),
        );
        Box::pin(async move { Ok(site.answer(request, source).await) })
    }
}
