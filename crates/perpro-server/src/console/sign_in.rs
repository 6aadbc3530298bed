use askama::Template;
use http::StatusCode;
use perpro_core::Identity;
use perpro_gateway::people::{Arrival, Trouble};

use super::browser::{Browser, Served, leaving_page, message, page};
use crate::form::Form;

#[derive(Template)]
#[template(path = "sign_in.html")]
struct Choice<'a> {
    issuers: Vec<&'a str>,
    next: &'a str,
}

#[derive(Template)]
#[template(path = "enter.html")]
struct Enter {
    identity: Identity,
}

/// Where to go once signed in.
fn next(query: &mut Form) -> Result<String, Trouble> {
    let ours = |next: &String| next.starts_with("/console") || next.starts_with("/oauth/authorize");
    Ok(query.one("next")?.filter(ours).unwrap_or("/console".into()))
}

pub(super) async fn begin(browser: &Browser<'_>) -> Served {
    let (mut query, issuers) = (browser.query(), browser.gateway.logins().collect::<Vec<_>>());
    let next = next(&mut query)?;
    match (query.one("issuer")?.as_deref(), issuers.as_slice()) {
        (_, []) => Ok(message(
            StatusCode::FORBIDDEN,
            "Sign in with a link",
            "This gateway has no provider to sign in at. Its operator can make you a link with perpro console-link.",
        )),
        (Some(issuer), _) | (None, &[issuer]) => {
            browser.depart(browser.gateway.begin_sign_in(issuer, &next).await?)
        }
        (None, _) => Ok(leaving_page(&Choice { issuers, next: &next })),
    }
}

pub(super) async fn finish(browser: &Browser<'_>) -> Served {
    let callback = browser.callback()?;
    let response = match browser.gateway.finish_sign_in(&callback).await? {
        Arrival::In(session, next) => browser.with_session(browser.go(&next)?, Some(&session)),
        Arrival::Again(departure) => browser.depart(departure)?,
    };
    Ok(browser.end_trip(response, &callback))
}

/// Only the button uses the link up, since chat programs open links to preview them.
pub(super) async fn enter(browser: &Browser<'_>, form: Option<Form>) -> Served {
    let code = browser.query().need("code")?;
    match form {
        None => Ok(page(&Enter { identity: browser.gateway.link_holder(&code).await? })),
        Some(_) => Ok(browser.with_session(
            browser.go(&next(&mut browser.query())?)?,
            Some(&browser.gateway.enter(&code).await?),
        )),
    }
}
