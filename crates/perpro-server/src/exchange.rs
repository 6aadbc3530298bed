//! The token exchange grant (RFC 8693), by which a caller delegates or gets a job's token.

use http::StatusCode;
use jiff::Timestamp;
use perpro_core::{Name, Terms};
use perpro_gateway::Engine;
use perpro_gateway::tokens::{Actor, TokenError, Trade};
use perpro_identity::Cause;
use serde_json::json;

use crate::api::{answer, lifetime, refuse, unauthenticated};
use crate::body::Response;
use crate::form::Form;

pub(crate) const GRANT: &str = "urn:ietf:params:oauth:grant-type:token-exchange";
const ACCESS_TOKEN: &str = "urn:ietf:params:oauth:token-type:access_token";

pub(crate) async fn serve(gateway: &Engine, source: &str, mut form: Form) -> Response {
    let token = form.one("subject_token");
    let token = match &token {
        Ok(token) => token.as_deref().map(str::trim).ok_or(Cause::Missing.into()),
        Err(_) => Err(Cause::Doubled.into()),
    };
    let caller = match gateway.authenticate(token, source).await {
        Ok(caller) => caller,
        Err(rejection) => return unauthenticated(&rejection),
    };
    match async { gateway.trade(&caller, read(gateway, form).await?).await }.await {
        Ok((token, secret)) => answer(
            StatusCode::OK,
            &json!({
                "access_token": secret.expose(),
                "issued_token_type": ACCESS_TOKEN,
                "token_type": "Bearer",
                "expires_in": token.expires.duration_since(Timestamp::now()).as_secs(),
                "scope": token.identity.scopes.join(" "),
                "id": token.id,
            }),
        ),
        Err(why) => {
            refuse(gateway, &caller, source, why, (StatusCode::BAD_REQUEST, "invalid_grant")).await
        }
    }
}

async fn read(gateway: &Engine, mut form: Form) -> Result<Trade, TokenError> {
    let invalid = |text: &str| TokenError::Invalid(text.into());
    for ignored in ["client_id", "subject_token_type", "actor_token_type"] {
        form.all(ignored);
    }
    if form.one("requested_token_type")?.is_some_and(|kind| kind != ACCESS_TOKEN) {
        return Err(invalid("requested_token_type: only an access token is issued"));
    }
    if !["resource", "audience"]
        .map(|key| form.all(key))
        .iter()
        .flatten()
        .flatten()
        .all(|url| gateway.is_resource(url))
    {
        return Err(invalid("resource: the token is good only for this gateway"));
    }
    let actor = match (form.one("actor")?, form.one("actor_token")?) {
        (name, None) => name.map(Actor::Named),
        (None, Some(token)) => Some(Actor::Verified(
            gateway.verifier().verify(token.trim()).await.map_err(TokenError::Lapsed)?,
        )),
        (Some(_), Some(_)) => return Err(invalid("give actor or actor_token, not both")),
    };
    let context = form.one("context")?.map(|text| Name::new(&text)).transpose();
    let max_calls = form.one("max_calls")?.map(|text| text.parse()).transpose();
    let trade = Trade {
        actor,
        scopes: form.words("scope"),
        context: context.map_err(|error| invalid(&format!("context: {error}")))?,
        lifetime: form.one("expires_in")?.as_deref().map(lifetime).transpose()?,
        terms: Terms {
            objective: form.one("objective")?,
            tools: form.words("tools"),
            when: form.one("when")?,
            max_calls: max_calls.map_err(|_| invalid("max_calls: give a whole number"))?,
        },
    };
    // A misspelt limit must not give a token without it.
    form.unread().map_or(Ok(trade), |key| Err(invalid(&format!("there is no parameter `{key}`"))))
}
