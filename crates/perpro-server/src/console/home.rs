use askama::Template;
use http::StatusCode;
use jiff::Timestamp;
use perpro_core::Printable;
use perpro_gateway::people::{Overview, Trouble, Visitor};

use super::authorize::destination;
use super::browser::{Browser, Served, message, page};
use crate::form::Form;

#[derive(Template)]
#[template(path = "home.html")]
struct Home<'a> {
    visitor: &'a Visitor,
    overview: Overview,
    /// Each with whether it waits for this visitor.
    approvals: Vec<(perpro_store::Approval, bool)>,
    url: &'a str,
}

pub(super) fn moment(time: &Timestamp) -> String {
    time.strftime("%-d %b %Y, %H:%M UTC").to_string()
}

pub(super) async fn serve(browser: &Browser<'_>, visitor: &Visitor, form: Option<Form>) -> Served {
    let gateway = browser.gateway;
    let Some(mut form) = form else {
        return Ok(page(&Home {
            visitor,
            overview: gateway.overview(visitor).await?,
            approvals: gateway.pending_approvals(visitor).await?,
            url: gateway.public_url(),
        }));
    };
    let action = form.need("action")?;
    match action.split_once(' ').unwrap_or((&action, "")) {
        ("unlink", upstream) => gateway.unlink(visitor, upstream).await?,
        ("revoke-client", client) => gateway.revoke_client(visitor, client).await?,
        ("revoke-token", id) => gateway.revoke_own_token(visitor, id).await?,
        ("agree", minter) => gateway.agree(visitor, minter).await?,
        ("withdraw", minter) => gateway.withdraw(visitor, minter).await?,
        ("sign-out", _) => {
            gateway.sign_out(visitor).await?;
            let done = message(
                StatusCode::OK,
                "You are signed out",
                "Your clients and linked accounts keep working.",
            );
            return Ok(browser.with_session(done, None));
        }
        _ => return Err(Trouble::invalid("invalid_request", "There is no such action.")),
    }
    browser.go("/console")
}
