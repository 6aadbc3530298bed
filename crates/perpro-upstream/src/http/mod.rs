//! Streamable HTTP, as a client.

mod answers;
mod sigv4;
mod standing;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::{ArcSwap, ArcSwapOption};
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, LOCATION};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use perpro_core::{Credential, Material};
use perpro_http::{Address, Client, Payload};
use perpro_wire::{Message, mirror};

use crate::{Endpoint, Fault, Reach, Settings};
pub(crate) use answers::Answers;
pub use sigv4::sign_for_s3;
pub(crate) use standing::hold_stream;

const DELIVERY_TIMEOUT: Duration = Duration::from_secs(10);

/// What one link's requests have in common. The TCP connections under it are pooled for all.
pub(crate) struct Connection {
    client: Client,
    settings: Arc<Settings>,
    address: ArcSwap<Address>,
    headers: HeaderMap,

    /// Old era only.
    pub(crate) session: OnceLock<HeaderValue>,
    pub(crate) version: OnceLock<HeaderValue>,
    /// The holder's latest, for what is sent between requests.
    credential: ArcSwapOption<Credential>,
}

impl Connection {
    pub(crate) fn new(client: Client, settings: Arc<Settings>, endpoint: &Endpoint) -> Self {
        Self {
            client,
            settings,
            address: ArcSwap::new(endpoint.address.clone()),
            headers: endpoint.headers.clone(),

            session: OnceLock::new(),
            version: OnceLock::new(),
            credential: ArcSwapOption::empty(),
        }
    }

    pub(crate) fn credential(&self) -> Option<Credential> {
        self.credential.load().as_deref().cloned()
    }

    pub(crate) fn renew(&self, credential: Option<&Credential>) {
        if self.credential.load().as_deref() != credential {
            self.credential.store(credential.cloned().map(Arc::new));
        }
    }

    pub(crate) fn request(
        self: &Arc<Self>,
        message: &Message,
        own: HeaderMap,
        credential: Option<&Credential>,
    ) -> Answers {
        let opens = matches!(message, Message::Request { method, .. } if method == "initialize");

        answers::of(
            self.clone(),
            self.headers(own),
            message.parts().into(),
            credential.cloned(),
            opens,
        )
    }

    pub(crate) async fn deliver(&self, message: &Message) {
        self.send_and_forget(Method::POST, message.parts().into()).await;
    }

    pub(crate) async fn end_session(&self) {
        if self.session.get().is_some() {
            self.send_and_forget(Method::DELETE, Payload::default()).await;
        }
    }

    async fn send_and_forget(&self, method: Method, body: Payload) {
        let (headers, credential) = (self.headers(HeaderMap::new()), self.credential());
        let _ = tokio::time::timeout(
            DELIVERY_TIMEOUT,
            self.send(method, headers, body, credential.as_ref()),
        )
        .await;
    }

    fn headers(&self, mut headers: HeaderMap) -> HeaderMap {
        headers.extend(self.headers.iter().map(|(name, value)| (name.clone(), value.clone())));
        headers.insert(
            ACCEPT,
            const { HeaderValue::from_static("application/json, text/event-stream") },
        );
        headers.insert(CONTENT_TYPE, const { HeaderValue::from_static("application/json") });
        let of_session = [(mirror::SESSION, &self.session), (mirror::VERSION, &self.version)];
        for (name, value) in of_session {
            if let Some(value) = value.get() {
                headers.insert(name, value.clone());
            }
        }
        headers
    }

    /// Follows one redirect within the origin, as servers make between `/mcp` and `/mcp/`.
    async fn send(
        &self,
        method: Method,
        headers: HeaderMap,
        body: Payload,
        credential: Option<&Credential>,
    ) -> Result<Response<Incoming>, Fault> {
        let fault_of = |error| Fault::of_sending(error, Reach::Unknown);
        let address = self.address.load_full();
        let mut request = Request::new(body);
        (*request.method_mut(), *request.headers_mut()) = (method, headers);
        // Only the first request can be redirected, so only it pays for a copy.
        let spare = self.version.get().is_none().then(|| Box::new(request.clone()));
        let response =
            self.client.send(addressed(request, &address, credential)?).await.map_err(fault_of)?;
        let moved = matches!(
            response.status(),
            StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT
        );
        let target = || address.join(response.headers().get(LOCATION)?.to_str().ok()?).ok();
        match (spare, moved.then(target).flatten()) {
            (Some(request), Some(target)) if target.origin() == address.origin() => {
                self.address.store(Arc::new(target.clone()));
                Box::pin(self.client.send(addressed(*request, &target, credential)?))
                    .await
                    .map_err(fault_of)
            }
            _ => Ok(response),
        }
    }
}

fn addressed(
    mut request: Request<Payload>,
    address: &Address,
    credential: Option<&Credential>,
) -> Result<Request<Payload>, Fault> {
    *request.uri_mut() = address.uri();
    match credential.map_or(Some(()), |credential| present(credential, &mut request)) {
        Some(()) => Ok(request),
        None => Err(Fault::not_run("bad_credential", "the credential cannot stand in a header")),
    }
}

fn secret_header(text: String) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

fn present(credential: &Credential, request: &mut Request<Payload>) -> Option<()> {
    let (name, value) = match (&credential.material, &credential.place) {
        (Material::Token(token), None) => (AUTHORIZATION, ["Bearer ", token.expose()].concat()),
        (Material::Token(token), Some(name)) => {
            (HeaderName::try_from(&**name).ok()?, token.expose().to_owned())
        }
        (Material::Aws(keys), _) => return sigv4::sign(keys, &keys.service, request),
        (Material::Certificate(_), _) => return None,
    };
    request.headers_mut().insert(name, secret_header(value)?);
    Some(())
}
