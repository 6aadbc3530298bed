//! Takes each HTTP request to its route, and lets none reach MCP without a verified caller.

use std::sync::Arc;

use bytes::Bytes;
use http::header::WWW_AUTHENTICATE;

use http::{HeaderValue, Method, Request, StatusCode};
use hyper::body::Incoming;
use perpro_core::clip;
use perpro_gateway::Gateway;
use perpro_gateway::config::Listener;

use crate::body::{Response, empty, json, not_allowed, with};

use crate::guard::Guard;
use crate::{ROUTES, Route, ServeError, admin, api, bearer, console, mcp, oauth};

pub(crate) struct Site {
    gateway: Arc<Gateway>,
    router: matchit::Router<Route>,
    guard: Guard,
    challenge: HeaderValue,
    metadata: Bytes,
    discovery: Bytes,
}

impl Site {
    pub(crate) fn new(gateway: Arc<Gateway>, listener: &Listener) -> Result<Self, ServeError> {
        let mut router = matchit::Router::new();
        for &(path, route) in ROUTES {
            router.insert(path, route).map_err(|error| ServeError::Setup(error.to_string()))?;
        }
        let public = listener.public_url();
        let challenge = format!(
            r#"Bearer resource_metadata="{public}/.well-known/oauth-protected-resource/mcp""#
        );
        let challenge = challenge
            .try_into()
            .map_err(|_| ServeError::Setup("public_url cannot stand in a header".into()))?;
        let mut metadata = serde_json::json!({ "resource": format!("{public}/mcp"), "bearer_methods_supported": ["header"] });
        // RFC 9728 has an empty list left out.
        if let (Some(members), servers @ [_, ..]) =
            (metadata.as_object_mut(), gateway.authorization_servers())
        {
            members.insert("authorization_servers".into(), servers.into());
        }

        Ok(Self {
            discovery: oauth::metadata(&gateway).to_string().into(),
            router,
            guard: Guard::new(listener),
            challenge,
            metadata: metadata.to_string().into(),
            gateway,
        })
    }

    pub(crate) async fn answer(&self, request: Request<Incoming>, source: Arc<str>) -> Response {
        let (head, body) = request.into_parts();
        if let Err((cause, value)) = self.guard.check(&head) {
            self.gateway
                .turn_away(Default::default(), &source, cause, Some(clip(value, 128)))
                .await;
            return empty(StatusCode::FORBIDDEN);
        }
        let path = head.uri.path();
        let (route, name) = match self.router.at(path.strip_suffix('/').unwrap_or(path)) {
            Ok(found) => (*found.value, found.params.get("name")),
            Err(_) => return empty(StatusCode::NOT_FOUND),
        };

        let (gateway, document) = (&self.gateway, |text: Bytes| match head.method {
            Method::GET | Method::HEAD => json(StatusCode::OK, vec![text]),
            _ => not_allowed("GET, HEAD"),
        });
        let response = match route {
            Route::ResourceMetadata => document(self.metadata.clone()),
            Route::ServerMetadata => document(self.discovery.clone()),
            Route::KeySet => document(gateway.key_set().to_owned().into()),
            Route::AdminDescription => document(admin::DESCRIPTION.into()),
            Route::ClientDocument => {
                document(gateway.own_description(name.unwrap_or_default()).to_string().into())
            }
            // The rest are boxed, so that an MCP request does not carry their state.
            Route::TokenEndpoint | Route::Registration | Route::Revocation => {
                Box::pin(oauth::serve(gateway, &source, route, &head, body)).await
            }
            Route::Console(page) => {
                Box::pin(console::serve(
                    gateway,
                    &source,
                    page,
                    name.unwrap_or_default(),
                    &head,
                    body,
                ))
                .await
            }
            Route::Mcp | Route::Tokens | Route::Revocations => {
                match gateway.authenticate(bearer::token(&head), &source).await {
                    Ok(caller) if route == Route::Mcp => {
                        mcp::serve(gateway, caller, gateway.endpoint(name), source, head, body)
                            .await
                    }
                    Ok(caller) => {
                        Box::pin(admin::serve(gateway, &caller, &source, route, &head, body)).await
                    }
                    Err(rejection) => api::unauthenticated(&rejection),
                }
            }
        };
        match response.status() {
            StatusCode::UNAUTHORIZED => {
                with(empty(StatusCode::UNAUTHORIZED), WWW_AUTHENTICATE, self.challenge.clone())
            }
            _ => response,
        }
    }
}
