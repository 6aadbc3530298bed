//! Takes each HTTP request to its route, and lets none reach MCP without a verified caller.

use std::sync::Arc;

use bytes::Bytes;
use http::header::WWW_AUTHENTICATE;

use crate::body::Incoming;
use http::{HeaderValue, Method, Request, StatusCode};
use perpro_core::clip;
use perpro_gateway::{Engine, Gateway};
use perpro_identity::{Caller, bearer_token};
use tokio::time::Instant;

use crate::body::{Response, empty, json, not_allowed, with};

use crate::guard::Guard;
use crate::{ROUTES, Route, admin, api, console, mcp, oauth};

pub(crate) struct Site {
    gateway: Gateway,
    router: matchit::Router<Route>,
    guard: Guard,
    challenge: HeaderValue,
}

fn resource_metadata(gateway: &Engine) -> serde_json::Value {
    let mut metadata = serde_json::json!({ "resource": format!("{}/mcp", gateway.public_url()), "bearer_methods_supported": ["header"] });
    // RFC 9728 has an empty list left out.
    if let (Some(members), servers @ [_, ..]) =
        (metadata.as_object_mut(), gateway.authorization_servers())
    {
        members.insert("authorization_servers".into(), servers.into());
    }
    metadata
}

impl Site {
    pub(crate) fn new(gateway: Gateway, serves: fn(Route) -> bool) -> Self {
        let (mut router, engine) = (matchit::Router::new(), gateway.engine());
        // A test reaches every path of the table.
        ROUTES
            .iter()
            .filter(|(_, route)| serves(*route))
            .for_each(|(path, route)| _ = router.insert(*path, *route));
        let challenge = format!(
            r#"Bearer resource_metadata="{}/.well-known/oauth-protected-resource/mcp""#,
            engine.public_url()
        );
        Self {
            router,
            guard: Guard::new(&engine.listener),
            challenge: challenge.try_into().unwrap_or(HeaderValue::from_static("Bearer")),
            gateway,
        }
    }

    pub(crate) async fn answer(&self, request: Request<Incoming>, source: Arc<str>) -> Response {
        let ((head, body), gateway, arrived) =
            (request.into_parts(), &self.gateway.engine(), Instant::now());
        if let Err((cause, value)) = self.guard.check(&head) {
            gateway.turn_away(Default::default(), &source, cause, Some(clip(value, 128))).await;
            return empty(StatusCode::FORBIDDEN);
        }
        let path = head.uri.path();
        let (route, name) = match self.router.at(path.strip_suffix('/').unwrap_or(path)) {
            Ok(found) => (*found.value, found.params.get("name")),
            Err(_) => return empty(StatusCode::NOT_FOUND),
        };

        let document = |text: Bytes| match head.method {
            Method::GET | Method::HEAD => json(StatusCode::OK, vec![text]),
            _ => not_allowed("GET, HEAD"),
        };
        let response = match route {
            Route::ResourceMetadata => document(resource_metadata(gateway).to_string().into()),
            Route::ServerMetadata => document(oauth::metadata(gateway).to_string().into()),
            Route::KeySet => document(gateway.key_set().into()),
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
                let caller = match Caller::of(&head).filter(|_| route == Route::Mcp) {
                    Some(_) if head.headers.contains_key(http::header::AUTHORIZATION) => {
                        gateway
                            .authenticate(Err(perpro_identity::Cause::Doubled.into()), &source)
                            .await
                    }
                    Some(vouched) => Box::pin(gateway.confirm(vouched, &source)).await,
                    None => gateway.authenticate(bearer_token(&head), &source).await,
                };
                match caller {
                    Ok(caller) if route == Route::Mcp => {
                        mcp::serve(
                            gateway,
                            caller,
                            gateway.endpoint(name),
                            source,
                            arrived,
                            head,
                            body,
                        )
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
