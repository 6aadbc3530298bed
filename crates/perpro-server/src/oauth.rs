//! The endpoints of the authorization server that programs call. People's are in the console.

use std::sync::Arc;

use crate::body::Incoming;
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{Method, StatusCode};
use perpro_gateway::Engine;
use perpro_gateway::people::{Granted, Trouble};
use serde_json::{Value, json};

use crate::api::{answer, error, small_body};
use crate::body::{Response, not_allowed};
use crate::form::Form;
use crate::{Route, exchange};

/// RFC 8414, and as much of OpenID discovery as token services need to find the assertions' keys.
pub(crate) fn metadata(gateway: &Engine) -> Value {
    let at = |path| format!("{}{path}", gateway.public_url());
    let mut metadata = json!({
        "issuer": gateway.public_url(),
        "jwks_uri": at("/.well-known/jwks.json"),
        "token_endpoint": at("/oauth/token"),
        "revocation_endpoint": at("/oauth/revoke"),
        "token_endpoint_auth_methods_supported": ["none"],
        "revocation_endpoint_auth_methods_supported": ["none"],
        "grant_types_supported": [exchange::GRANT],
        "response_types_supported": ["id_token"],
        "subject_types_supported": ["public"],
        "id_token_signing_alg_values_supported": ["ES256"],
    });
    let with_login = json!({
        "authorization_endpoint": at("/oauth/authorize"),
        "registration_endpoint": at("/oauth/register"),
        "grant_types_supported": ["authorization_code", "refresh_token", exchange::GRANT],
        "response_types_supported": ["code"],
        "code_challenge_methods_supported": ["S256"],
        "client_id_metadata_document_supported": true,
        "authorization_response_iss_parameter_supported": true,
    });
    if let (Some(members), Value::Object(more), Some(_)) =
        (metadata.as_object_mut(), with_login, gateway.logins().next())
    {
        members.extend(more);
    }
    metadata
}

pub(crate) async fn serve(
    gateway: &Arc<Engine>,
    source: &str,
    route: Route,
    head: &Parts,
    body: Incoming,
) -> Response {
    if head.method != Method::POST {
        return not_allowed("POST");
    }
    let body = small_body(body).await.unwrap_or_default();
    let mut form = Form::parse(&body);
    let served = match (route, form.one("grant_type").unwrap_or_default().as_deref()) {
        (Route::Registration, _) => {
            gateway.register(&body).map(|client| answer(StatusCode::CREATED, &client))
        }
        (Route::Revocation, _) => {
            async {
                gateway
                    .give_up(&form.need("token")?)
                    .await
                    .map(|()| answer(StatusCode::OK, &json!({})))
            }
            .await
        }
        (_, Some(exchange::GRANT)) => return exchange::serve(gateway, source, form).await,
        (_, Some(kind @ ("authorization_code" | "refresh_token"))) => {
            grant(gateway, kind, head, form).await
        }
        _ => Err(Trouble::invalid(
            "unsupported_grant_type",
            "Post a form of up to 64 KiB with a known grant_type.",
        )),
    };
    let trouble = match served {
        Ok(response) => return response,
        Err(trouble) => trouble,
    };
    gateway.record_trouble(&trouble, source).await;
    match trouble.cause {
        _ if trouble.is_passing() => {
            error(trouble.status, "temporarily_unavailable", &trouble.text)
        }
        "invalid_request"
        | "invalid_target"
        | "unsupported_grant_type"
        | "invalid_redirect_uri"
        | "invalid_client_metadata" => error(StatusCode::BAD_REQUEST, trouble.cause, &trouble.text),
        // One answer for every cause, which is in the evidence.
        _ => error(StatusCode::BAD_REQUEST, "invalid_grant", "Sign in again."),
    }
}

/// Some clients send their id as Basic credentials, even with no secret.
fn basic_id(head: &Parts) -> Option<String> {
    let pair = BASE64_STANDARD
        .decode(head.headers.get(AUTHORIZATION)?.to_str().ok()?.strip_prefix("Basic ")?)
        .ok()?;
    let id = pair.rsplitn(2, |byte| *byte == b':').last()?;
    form_urlencoded::parse(id).next().map(|(id, _)| id.into_owned())
}

async fn grant(
    gateway: &Arc<Engine>,
    kind: &str,
    head: &Parts,
    mut form: Form,
) -> Result<Response, Trouble> {
    if !form.all("resource").iter().flatten().all(|resource| gateway.is_resource(resource)) {
        return Err(Trouble::invalid("invalid_target", "The token is good only for this gateway."));
    }
    let client = form.one("client_id")?.or_else(|| basic_id(head));
    let Granted { access_token, expires_in, refresh_token } = match kind {
        "refresh_token" => gateway.refresh(&form.need("refresh_token")?, client.as_deref()).await?,
        _ => {
            let (code, redirect, verifier) =
                (form.need("code")?, form.one("redirect_uri")?, form.one("code_verifier")?);
            gateway
                .redeem_code(
                    &code,
                    &client.unwrap_or_default(),
                    redirect.as_deref(),
                    &verifier.unwrap_or_default(),
                )
                .await?
        }
    };
    let mut granted = json!({ "access_token": access_token.expose(), "token_type": "Bearer", "expires_in": expires_in });
    if let Some((members, token)) = granted.as_object_mut().zip(refresh_token) {
        members.insert("refresh_token".into(), token.expose().into());
    }
    Ok(answer(StatusCode::OK, &granted))
}
