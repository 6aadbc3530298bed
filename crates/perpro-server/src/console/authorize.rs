//! The authorization endpoint, and its consent page.

use askama::Template;
use perpro_core::Printable;
use perpro_gateway::people::{AuthorizationRequest, OAuthClient, Trouble, Visitor};
use url::Url;

use super::browser::{Browser, Served, leaving_page, redirect};
use crate::form::Form;

#[derive(Template)]
#[template(path = "consent.html")]
struct Consent<'a> {
    visitor: &'a Visitor,
    client: &'a OAuthClient,
    redirect: &'a str,
}

/// Where a redirect URI leads, in words.
pub(super) fn destination(redirect: &str) -> String {
    match Url::parse(redirect) {
        Ok(url) if url.scheme() == "https" => url.host_str().unwrap_or_default().to_owned(),
        Ok(url) if url.scheme() != "http" => format!("whichever app opens {}: links", url.scheme()),
        _ => "a program on this device".into(),
    }
}

fn read(mut query: Form) -> Result<AuthorizationRequest, Trouble> {
    Ok(AuthorizationRequest {
        client_id: query.need("client_id")?,
        redirect_uri: query.one("redirect_uri")?,
        response_type: query.one("response_type")?,
        challenge: query.one("code_challenge")?,
        challenge_method: query.one("code_challenge_method")?,
        state: query.one("state")?,
        resources: query.all("resource").unwrap_or_default(),
    })
}

pub(super) async fn serve(browser: &Browser<'_>, form: Option<Form>) -> Served {
    let (gateway, request) = (browser.gateway, read(browser.query())?);
    // A mistake shows before signing in, but no stranger makes the gateway fetch a document.
    if !OAuthClient::has_document(&request.client_id) {
        gateway.authorization(read(browser.query())?).await?;
    }
    let serve = async |visitor: &Visitor, form: Option<Form>| {
        let authorization = gateway.authorization(request).await?;
        let consents = match form {
            Some(mut form) => Some(form.need("decision")? == "allow"),
            None => None,
        };
        if consents == Some(false) {
            return redirect(&gateway.decline(visitor, &authorization).await?);
        }
        match gateway.authorize(visitor, &authorization, consents.is_some()).await {
            Ok(Some(back)) => redirect(&back),
            Ok(None) => Ok(leaving_page(&Consent {
                visitor,
                client: &authorization.client,
                redirect: &authorization.redirect,
            })),
            Err(trouble) if matches!(trouble.cause, "not_signed_in" | "provider_refused") => {
                browser.to_sign_in()
            }
            Err(trouble) => Err(trouble),
        }
    };
    browser.as_visitor(form, serve).await
}
