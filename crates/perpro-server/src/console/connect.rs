//! The page on which a person links an account.

use askama::Template;
use http::StatusCode;
use perpro_core::Printable;
use perpro_gateway::people::{Linking, Offer, Visitor};

use super::browser::{Browser, Served, leaving_page, message};
use crate::body::Response;
use crate::form::Form;

#[derive(Template)]
#[template(path = "connect.html")]
struct Connect<'a> {
    visitor: &'a Visitor,
    upstream: &'a str,
    offer: Offer<'a>,
}

fn linked(upstream: &str) -> Response {
    message(
        StatusCode::OK,
        &format!("Your {upstream} account is linked"),
        "You can close this page and go back to your agent.",
    )
}

pub(super) async fn serve(
    browser: &Browser<'_>,
    visitor: &Visitor,
    upstream: &str,
    form: Option<Form>,
) -> Served {
    let (gateway, mut query) = (browser.gateway, browser.query());
    let offer = gateway
        .offer(visitor, upstream, query.one("for")?.as_deref(), query.one("dispatcher")?.as_deref())
        .await?;
    let Some(mut form) = form else {
        return Ok(leaving_page(&Connect { visitor, upstream, offer }));
    };
    if let Some(minter) = offer.minter.filter(|_| form.all("agree").is_some()) {
        gateway.agree(visitor, &minter).await?;
        return if offer.linked {
            Ok(linked(upstream))
        } else {
            Ok(leaving_page(&Connect { visitor, upstream, offer: Offer { minter: None, ..offer } }))
        };
    }
    match offer.linking {
        Linking::ApiKey(_) => {
            gateway.link_key(visitor, upstream, &form.need("key")?).await.map(|()| linked(upstream))
        }
        Linking::OAuth(_) => browser.depart(gateway.begin_link(visitor, upstream).await?),
    }
}

pub(super) async fn finish(browser: &Browser<'_>, visitor: &Visitor, upstream: &str) -> Served {
    let callback = browser.callback()?;
    browser.gateway.finish_link(visitor, upstream, &callback).await?;
    Ok(browser.end_trip(linked(upstream), &callback))
}
