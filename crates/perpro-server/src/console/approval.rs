//! The page on which a person approves one call.

use askama::Template;
use perpro_core::Printable;
use perpro_gateway::approvals::{Decision, LONGEST_NOTE, Review};
use perpro_gateway::people::{Trouble, Visitor};
use perpro_store::ApprovalState;

use super::browser::{Browser, Served, page};
use super::home::moment;
use crate::form::Form;

#[derive(Template)]
#[template(path = "approval.html")]
struct Page<'a> {
    visitor: &'a Visitor,
    review: Review,
    longest_note: usize,
}

pub(super) async fn serve(
    browser: &Browser<'_>,
    visitor: &Visitor,
    id: &str,
    form: Option<Form>,
) -> Served {
    let Some(mut form) = form else {
        return Ok(page(&Page {
            visitor,
            review: browser.gateway.review(visitor, id).await?,
            longest_note: LONGEST_NOTE,
        }));
    };
    let decision = match &*form.need("decision")? {
        "approve" => Decision::Approve,
        // A browser counts a line break as one character, and sends two.
        "deny" => Decision::Deny(form.one("note")?.map(|note| note.replace("\r\n", "\n"))),
        _ => return Err(Trouble::invalid("invalid_request", "There is no such decision.")),
    };
    browser.gateway.decide(visitor, id, &decision).await?;
    browser.go(&format!("/console/approvals/{id}"))
}
