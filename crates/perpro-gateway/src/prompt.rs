//! Sends a person to a page of the gateway's, in whichever way their client can.

use std::time::Duration;

use perpro_core::{Id, RefusalCode};
use perpro_wire::{Abilities, Era, Method, Object, Reply, RpcError, array, quote};

use crate::asked::Asked;
use crate::people::LINK_TOOL;
use crate::pipeline::input_request;
use crate::refusal::{Refusal, Told};
use crate::route::Route;

/// Names the gateway's own request among `inputRequests`.
pub(crate) const LINK: &str = "perpro-link";
/// How long a retry waits for the person. Clients give up after a minute.
pub(crate) const PERSON_WAIT: Duration = Duration::from_secs(45);

impl Asked {
    /// What the person said to the prompt that this request follows. Opening a link proves nothing.
    pub(crate) fn opened_link(&self) -> Option<bool> {
        Some(self.params.object("inputResponses")?.object(LINK)?.text("action")? == "accept")
    }

    pub(crate) fn link_required(&self, route: &str, detail: String) -> Box<Refusal> {
        let url = self.gateway.link_url(route, self.identity());
        let sentence = format!(
            "The user has not linked their {route} account for this, so the call did not run. Ask them to open {url} and then try again."
        );
        let more = Object::new().with("url", quote(&url));
        Refusal::new(Told::Code(RefusalCode::ConnectionRequired, sentence, more), "not_linked")
            .because(detail)
    }

    /// As a tool's definition.
    pub(crate) fn link_tool(&self, route: &Route) -> Object {
        let name = if self.visit.endpoint.is_direct() {
            LINK_TOOL.into()
        } else {
            format!("{}__{LINK_TOOL}", route.name())
        };
        let description = format!(
            "Lets the user link their own {0} account. The other {0} tools appear once they have.",
            route.name()
        );
        Object::new()
            .with("name", quote(&name))
            .with("description", quote(&description))
            .with("inputSchema", r#"{"type":"object","properties":{}}"#)
    }

    /// `None` if the client cannot open a link, or its user would not. `facts` are the refusal's.
    pub(crate) fn prompt(
        &self,
        call: Id,
        code: RefusalCode,
        url: &str,
        facts: &Object,
    ) -> Option<Reply> {
        let able = self.capabilities.abilities().covers(Abilities::URL)
            && self.method.is_some_and(Method::takes_input);
        let message = match code {
            RefusalCode::ConnectionRequired => "Link your account to use this server.",
            RefusalCode::ApprovalRequired => "This call waits for a person's approval.",
            _ => return None,
        };
        let link = Object::new()
            .with("mode", r#""url""#)
            .with("url", quote(url))
            .with("message", quote(message));
        (able && self.opened_link() != Some(false)).then(|| match self.era() {
            Era::New => {
                let requests = Object::new().with(LINK, input_request("elicitation/create", link));
                Ok(self.complete(
                    Object::new()
                        .with("resultType", r#""input_required""#)
                        .with("inputRequests", requests),
                    facts.clone(),
                ))
            }
            Era::Old => {
                let links = array([link.with("elicitationId", quote(&call.to_string())).into()]);
                let data = facts.clone().with("elicitations", links);
                Err(RpcError::new(RpcError::URL_ELICITATION, format!("{message} {url}"))
                    .with_data(data)
                    .into())
            }
        })
    }
}
