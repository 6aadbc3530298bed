//! The tower layer at a tool server's own door.

use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use aws_lc_rs::hmac;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{Either, Full};
use perpro_core::{Digest, Limits, Name, Printable};
use perpro_http::{Address, Client};
use tower_layer::Layer;
use tower_service::Service;

use crate::{
    Caller, Cause, ClaimNames, IssuerSettings, KeySource, Profile, Trust, Verifier, Workspace,
    bearer_token,
};

const SESSION: HeaderName = HeaderName::from_static("mcp-session-id");
const METADATA: &str = "/.well-known/oauth-protected-resource";

/// A layer that lets a request in only with a JWT for this server, and gives it a [`Caller`].
///
/// Every bad token gets the same 401, and 503 while there are no keys to check it with. The
/// cause goes to `tracing`. The layer serves the RFC 9728
/// metadata, so put it around the whole router. An older client's session opens only for the
/// [owner](Caller::owner) that began it.
///
/// ```
/// use perpro_identity::{Caller, Protect};
///
/// async fn whoami(request: http::request::Parts) -> String {
///     Caller::of(&request).map(|caller| caller.identity().principal.name().into()).unwrap_or_default()
/// }
///
/// let protect = Protect::behind_gateway("https://mcp.example.com", "https://notes.internal/mcp")?;
/// let app: axum::Router = axum::Router::new().route("/mcp", axum::routing::post(whoami)).layer(protect);
/// # Ok::<(), perpro_identity::ProtectError>(())
/// ```
#[derive(Clone)]
pub struct Protect {
    /// The name that qualifies its subjects. A gateway's are qualified already.
    name: Option<String>,
    issuer: (String, Address),
    resource: (String, Address),
    audience: String,
    require: Vec<(String, Vec<serde_json::Value>)>,
    /// Made at the first request, and shared by all routes.
    door: Arc<OnceLock<Door>>,
    session_key: hmac::Key,
}

/// Why a [`Protect`] cannot be made.
#[derive(Debug)]
pub struct ProtectError(String);

impl std::fmt::Display for ProtectError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for ProtectError {}

struct Door {
    is_sound: bool,
    verifier: Verifier,
    challenge: HeaderValue,
    metadata: Bytes,
}

impl Protect {
    /// Takes the assertions of the perpro at `gateway`, its `public_url`. `resource` is this
    /// server's URL as the gateway has it.
    ///
    /// # Errors
    /// If either is no URL, or the gateway's is plain `http` off loopback.
    pub fn behind_gateway(gateway: &str, resource: &str) -> Result<Self, ProtectError> {
        Self::new(None, gateway.trim_end_matches('/'), resource)
    }

    /// Takes the JWTs of an OAuth or OpenID issuer, whose keys it discovers. Its subjects, groups
    /// and clients become `name:id`.
    ///
    /// # Errors
    /// As for [`Self::behind_gateway`].
    pub fn with_issuer(name: &str, issuer: &str, resource: &str) -> Result<Self, ProtectError> {
        perpro_core::Qualified::new(name, "any")
            .map_err(|_| ProtectError("the issuer's name is empty, or holds a colon".into()))?;
        Self::new(Some(name.to_owned()), issuer, resource)
    }

    fn new(name: Option<String>, issuer: &str, resource: &str) -> Result<Self, ProtectError> {
        let parse = |what, url: &str, insecure| {
            Address::parse(url, insecure)
                .map(|address| (url.to_owned(), address))
                .map_err(|error| ProtectError(format!("the {what}: {error}")))
        };
        let key = perpro_core::random::<32>()
            .ok_or_else(|| ProtectError("the system gave no random bytes".into()))?;
        Ok(Self {
            name,
            issuer: parse("issuer", issuer, false)?,
            resource: parse("resource", resource, true)?,
            audience: resource.to_owned(),
            require: Vec::new(),
            door: Arc::default(),
            session_key: hmac::Key::new(hmac::HMAC_SHA256, &key),
        })
    }

    /// For tokens whose `aud` is not the resource's URL.
    pub fn audience(self, audience: &str) -> Self {
        Self { audience: audience.to_owned(), door: Arc::default(), ..self }
    }

    /// Takes only tokens in which this claim has one of these values. An issuer that serves the
    /// whole world needs it, or every request is refused.
    pub fn require(mut self, claim: &str, values: &[&str]) -> Self {
        self.require.push((claim.to_owned(), values.iter().map(|value| (*value).into()).collect()));
        Self { door: Arc::default(), ..self }
    }

    /// For replicas that share their sessions. Otherwise each process has a random key.
    pub fn session_key(self, key: &[u8; 32]) -> Self {
        Self { session_key: hmac::Key::new(hmac::HMAC_SHA256, key), ..self }
    }

    fn metadata_path(&self) -> String {
        [METADATA, self.resource.1.path().trim_end_matches('/')].concat()
    }

    fn open(&self) -> Door {
        let ((url, address), usual) = (self.issuer.clone(), ClaimNames::default());
        let (workspace, claims) = match self.name {
            Some(_) => (Workspace::Fixed(Name::default_workspace()), usual),
            None => (Workspace::Asserted, ClaimNames { context: Some("context".into()), ..usual }),
        };
        let metadata = serde_json::json!({ "resource": self.resource.0, "authorization_servers": [url], "bearer_methods_supported": ["header"] });
        let challenge = format!(
            r#"Bearer resource_metadata="{}{}""#,
            self.resource.1.origin(),
            self.metadata_path()
        );
        let profile = Profile {
            name: self.name.clone().unwrap_or("gateway".into()),
            fingerprint: Digest::default(),
            require: self.require.clone(),
            claims,
            workspace,
        };
        let issuer = IssuerSettings {
            keys: KeySource::Discovery,
            keys_refresh: Duration::from_secs(60),
            keys_max_age: Duration::from_hours(24),
            audiences: vec![self.audience.clone()],
            introspection: None,
            profile,
            url,
            address,
        };
        Door {
            is_sound: !self.require.is_empty() || !crate::is_public(&self.issuer.0),
            verifier: Verifier::start(
                Trust { issuers: vec![issuer], ..Trust::default() },
                Limits::CEILING,
                &Client::default(),
                None,
            ),
            challenge: challenge.try_into().unwrap_or(HeaderValue::from_static("Bearer")),
            metadata: metadata.to_string().into(),
        }
    }

    /// The id that the client gets: the server's own, and a tag that only its owner can use.
    fn bind(&self, id: &HeaderValue, caller: &Caller) -> Option<HeaderValue> {
        let tag =
            hmac::sign(&self.session_key, &[caller.owner().as_bytes(), id.as_bytes()].concat());
        HeaderValue::from_bytes(&[id.as_bytes(), b".", const_hex::encode(tag).as_bytes()].concat())
            .ok()
    }

    fn unbind(&self, bound: &HeaderValue, caller: &Caller) -> Option<HeaderValue> {
        let id = HeaderValue::from_str(bound.to_str().ok()?.rsplit_once('.')?.0).ok()?;
        aws_lc_rs::constant_time::verify_slices_are_equal(
            self.bind(&id, caller)?.as_bytes(),
            bound.as_bytes(),
        )
        .ok()
        .map(|()| id)
    }

    /// The error is the whole answer.
    async fn admit(&self, request: &mut Parts) -> Result<Caller, Box<Response<Full<Bytes>>>> {
        let door = self.door.get_or_init(|| self.open());
        let path = request.uri.path();
        if request.method == Method::GET
            && path.starts_with(METADATA)
            && (path == METADATA || path == self.metadata_path())
        {
            return Err(answer(
                StatusCode::OK,
                Some((CONTENT_TYPE, HeaderValue::from_static("application/json"))),
                door.metadata.clone(),
            ));
        }
        let caller = async {
            if !door.is_sound {
                return Err(Cause::Requirement
                    .because("this issuer serves the whole world, so call Protect::require"));
            }
            door.verifier.verify(bearer_token(request)?).await
        }
        .await
        .map_err(|rejection| {
            tracing::info!("refused a request: {}", Printable(&rejection));
            match rejection.cause {
                Cause::Unverifiable => answer(StatusCode::SERVICE_UNAVAILABLE, None, Bytes::new()),
                _ => answer(
                    StatusCode::UNAUTHORIZED,
                    Some((WWW_AUTHENTICATE, door.challenge.clone())),
                    Bytes::new(),
                ),
            }
        })?;
        if let Some(bound) = request.headers.get(SESSION) {
            // This replaces all that the request has.
            request.headers.insert(SESSION, self.unbind(bound, &caller).ok_or_else(no_session)?);
        }
        request.extensions.insert(caller.clone());
        Ok(caller)
    }
}

fn answer(
    status: StatusCode,
    header: Option<(HeaderName, HeaderValue)>,
    body: Bytes,
) -> Box<Response<Full<Bytes>>> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().extend(header);
    Box::new(response)
}

fn no_session() -> Box<Response<Full<Bytes>>> {
    answer(StatusCode::NOT_FOUND, None, Bytes::new())
}

impl<S> Layer<S> for Protect {
    type Service = Protected<S>;

    fn layer(&self, inner: S) -> Protected<S> {
        Protected { protect: Arc::new(self.clone()), inner }
    }
}

/// A service behind [`Protect`].
#[derive(Clone)]
pub struct Protected<S> {
    protect: Arc<Protect>,
    inner: S,
}

impl<S, In, Out> Service<Request<In>> for Protected<S>
where
    S: Service<Request<In>, Response = Response<Out>> + Clone + Send + 'static,
    S::Future: Send,
    In: Send + 'static,
{
    type Response = Response<Either<Out, Full<Bytes>>>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Self::Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        // The one that was polled is the one that is ready.
        let spare = self.inner.clone();
        let (mut inner, protect) =
            (std::mem::replace(&mut self.inner, spare), self.protect.clone());
        Box::pin(async move {
            let (mut head, body) = request.into_parts();
            let caller = match protect.admit(&mut head).await {
                Ok(caller) => caller,
                Err(answer) => return Ok(answer.map(Either::Right)),
            };
            let had_session = head.headers.contains_key(SESSION);
            let mut response = inner.call(Request::from_parts(head, body)).await?;
            if had_session && response.status() == StatusCode::NOT_FOUND {
                return Ok(no_session().map(Either::Right));
            }
            let bound =
                response.headers_mut().remove(SESSION).and_then(|id| protect.bind(&id, &caller));
            response.headers_mut().extend(bound.map(|id| (SESSION, id)));
            Ok(response.map(Either::Left))
        })
    }
}
