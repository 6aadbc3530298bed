//! The admin API, as `openapi.json` describes it.

use crate::body::Incoming;
use http::request::Parts;
use http::{Method, StatusCode};
use perpro_core::{Name, Terms};
use perpro_gateway::Engine;
use perpro_gateway::tokens::{Dispatcher, Order, TokenError};
use perpro_identity::Caller;
use perpro_store::{Selection, Token};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::Route;
use crate::api::{answer, lifetime, refuse, small_body};
use crate::body::{Response, not_allowed};
use crate::form::Form;

pub(crate) const DESCRIPTION: &str = include_str!("openapi.json");

/// A misspelt limit must not give a token without it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Mint {
    subject: String,
    #[serde(default)]
    groups: Vec<String>,
    #[serde(default)]
    actors: Vec<String>,
    workspace: Option<Name>,
    context: Option<Name>,
    expires_in: Option<Value>,
    objective: Option<String>,
    tools: Option<Vec<String>>,
    when: Option<String>,
    max_calls: Option<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Revoke {
    Id(String),
    Subject(String),
    Context(Name),
}

pub(crate) async fn serve(
    gateway: &Engine,
    caller: &Caller,
    source: &str,
    route: Route,
    head: &Parts,
    body: Incoming,
) -> Response {
    let served = async {
        let forbidden = || TokenError::Forbidden("the caller is not a minter".into());
        let dispatcher = gateway.dispatcher(caller).ok_or_else(forbidden)?;
        match (route, &head.method) {
            (Route::Tokens, &Method::POST) => {
                mint(&dispatcher, read(gateway, caller, body).await?).await
            }
            (Route::Tokens, &Method::GET) => {
                list(&dispatcher, head.uri.query().unwrap_or_default()).await
            }
            (Route::Tokens, _) => Ok(not_allowed("GET, POST")),
            (_, &Method::POST) => revoke(&dispatcher, read(gateway, caller, body).await?).await,
            _ => Ok(not_allowed("POST")),
        }
    };
    match served.await {
        Ok(response) => response,
        Err(why) => {
            refuse(gateway, caller, source, why, (StatusCode::FORBIDDEN, "forbidden")).await
        }
    }
}

async fn read<T: DeserializeOwned>(
    gateway: &Engine,
    caller: &Caller,
    body: Incoming,
) -> Result<T, TokenError> {
    let body = small_body(body).await?;
    // A body can be sent slowly.
    gateway.verifier().admit(caller).map_err(TokenError::Lapsed)?;
    serde_json::from_slice(&body).map_err(|error| TokenError::Invalid(error.to_string()))
}

fn describe(tokens: &[Token]) -> Vec<Value> {
    tokens.iter().map(|token| token.describe(None)).collect()
}

async fn mint(dispatcher: &Dispatcher<'_>, request: Mint) -> Result<Response, TokenError> {
    let Mint {
        subject,
        groups,
        actors,
        workspace,
        context,
        expires_in,
        objective,
        tools,
        when,
        max_calls,
    } = request;
    let lifetime =
        expires_in.map(|time| lifetime(time.to_string().trim_matches('"'))).transpose()?;
    let terms = Terms { objective, tools, when, max_calls };
    let (token, secret) = dispatcher
        .mint(Order { subject, groups, actors, workspace, context, terms, lifetime })
        .await?;
    Ok(answer(StatusCode::CREATED, &token.describe(Some(secret.expose()))))
}

async fn list(dispatcher: &Dispatcher<'_>, query: &str) -> Result<Response, TokenError> {
    let mut query = Form::parse(query.as_bytes());
    let subject = query.one("subject")?.map(|subject| dispatcher.subject(&subject)).transpose()?;
    let (context, after) = (query.one("context")?, query.one("after")?.unwrap_or_default());
    if let Some(key) = query.unread() {
        return Err(TokenError::Invalid(format!("there is no parameter `{key}`")));
    }
    let wanted = |Token { identity, .. }: &Token| {
        (subject.is_none() || identity.subject() == subject.as_ref())
            && (context.is_none()
                || identity.context.as_ref().map(Name::as_str) == context.as_deref())
    };
    let (tokens, next) = dispatcher.list(&after, wanted).await?;
    Ok(answer(StatusCode::OK, &json!({ "tokens": describe(&tokens), "next": next })))
}

async fn revoke(dispatcher: &Dispatcher<'_>, request: Revoke) -> Result<Response, TokenError> {
    let selection = match request {
        Revoke::Id(id) => Selection::Id(id),
        Revoke::Subject(subject) => Selection::Subject(dispatcher.subject(&subject)?),
        Revoke::Context(context) => Selection::Context(context),
    };
    Ok(answer(
        StatusCode::OK,
        &json!({ "tokens": describe(&dispatcher.revoke(&selection).await?) }),
    ))
}
