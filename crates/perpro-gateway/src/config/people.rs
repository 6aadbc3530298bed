//! Settings for signing in and for linking accounts.

use std::sync::Arc;
use std::time::Duration;

use perpro_broker::oauth::{CLIENT_KEYS, ClientAuth, Style};
use perpro_core::Secret;
use perpro_settings::Field;

use crate::people::{Linking, Login, OAuthSettings};

const SHORTEST_KEY: usize = 32;

pub(super) fn login((name, issuer): &(&str, Field<'_>)) -> Option<Login> {
    let field = issuer.get("login")?;
    field.only(&[CLIENT_KEYS.as_slice(), &["scope", "resource", "token_lifetime"]].concat());
    field.need("client_id", "name the gateway's client at this provider")?;
    Some(Login {
        issuer: (*name).to_owned(),
        scope: field.words("scope"),
        resource: field.optional("resource"),
        token_lifetime: field
            .duration("token_lifetime", Duration::from_secs(1))
            .unwrap_or(Duration::from_secs(3600)),
        auth: Arc::new(ClientAuth::read(&field, Style::Basic)?),
    })
}

pub(super) fn master_keys(root: &Field<'_>) -> Vec<Secret> {
    let key = |item: &Field<'_>| {
        let key = item.secret()?;
        match key.expose().len() < SHORTEST_KEY {
            true => item
                .reject("it has fewer than 32 characters", "make one with `openssl rand -hex 32`"),
            false => Some(key),
        }
    };
    root.get("master_key").and_then(|keys| keys.list(key)).unwrap_or_default()
}

/// `has_url` says whether there is a server to discover anything from.
pub(super) fn linking(credential: &Field<'_>, has_url: bool) -> Option<Linking> {
    match (credential.get("api_key"), credential.get("oauth")) {
        (Some(key), Some(_)) => key.reject("oauth is given too", "keep one of them"),
        (Some(hint), None)
            if hint.value.content().is_string() && hint.any_text() != Some("true") =>
        {
            Some(Linking::ApiKey(hint.string()))
        }
        (Some(_), None) if credential.flag("api_key") => Some(Linking::ApiKey(None)),
        (_, None) if has_url => Some(Linking::OAuth(Box::default())),
        (_, None) => Some(Linking::ApiKey(None)),
        (None, Some(field)) => {
            oauth(&field, has_url).map(|settings| Linking::OAuth(Box::new(settings)))
        }
    }
}

fn oauth(field: &Field<'_>, has_url: bool) -> Option<OAuthSettings> {
    let keys = [
        "issuer",
        "authorize_url",
        "token_url",
        "scope",
        "resource",
        "parameters",
        "insecure_http",
    ];
    field.only(&[CLIENT_KEYS.as_slice(), &keys].concat());
    let address =
        |key| field.get(key).and_then(|url| url.address(url.text()?, field.flag("insecure_http")));
    let has = |key| field.get(key).is_some();
    if has("authorize_url") || has("token_url") {
        for key in ["authorize_url", "token_url", "client_id"] {
            field.need(key, "give authorize_url, token_url and client_id together");
        }
    } else if has("client_id") || !has_url {
        // Or the upstream could name a server of its own, and be sent the client's secret.
        field.need(
            "issuer",
            "say which authorization server it is, or give authorize_url and token_url",
        );
    }
    let parameters = field.get("parameters").map(|table| table.entries()).unwrap_or_default();
    Some(OAuthSettings {
        issuer: address("issuer"),
        endpoints: address("authorize_url").zip(address("token_url")),
        client: Some(ClientAuth::read(field, Style::Basic)?)
            .filter(|auth| auth.id().is_some())
            .map(Arc::new),
        scope: field.words("scope"),
        resource: field.optional("resource"),
        parameters: parameters
            .iter()
            .filter_map(|(key, value)| Some(((*key).to_owned(), value.string()?)))
            .collect(),
    })
}
