//! RFC 8693.

use futures_util::FutureExt;
use perpro_core::Secret;
use perpro_settings::{Field, LiveSecret};

use super::{Purpose, token_client};
use crate::Form;
use crate::hop::{Exchange, Hop, Input};
use crate::oauth::{Style, TOKEN_EXCHANGE, TokenClient, TokenType, afresh};

const KEYS: [&str; 4] =
    ["subject_token_type", "requested_token_type", "actor_token", "actor_token_type"];

struct TokenExchange {
    client: TokenClient,
    purpose: Purpose,
    subject_type: TokenType,
    requested_type: Option<TokenType>,
    actor: Option<(LiveSecret, TokenType)>,
}

pub(super) fn read(field: &Field<'_>) -> Option<Box<dyn Hop>> {
    let client =
        token_client(field, &[KEYS.as_slice(), &Purpose::KEYS].concat(), None, Style::Basic)?;
    let kind = |key| TokenType::read(field, key).unwrap_or(TokenType::Access);
    let actor = match field.get("actor_token") {
        Some(token) => Some((token.live_secret()?, kind("actor_token_type"))),
        None => {
            field.forbid(&["actor_token_type"], "it applies only with actor_token");
            None
        }
    };
    Some(Box::new(TokenExchange {
        purpose: Purpose::read(field, &client),
        subject_type: kind("subject_token_type"),
        requested_type: TokenType::read(field, "requested_token_type"),
        client,
        actor,
    }))
}

impl Hop for TokenExchange {
    fn yields(&self) -> Form {
        if self.requested_type == Some(TokenType::IdJag) { Form::Grant } else { Form::Token }
    }

    fn scope(&self) -> Option<&str> {
        self.purpose.scope.as_deref()
    }

    fn audience(&self) -> &str {
        &self.purpose.name
    }

    fn secrets(&self) -> Vec<Secret> {
        self.client
            .secrets()
            .into_iter()
            .chain(self.actor.iter().map(|(token, _)| token.current()))
            .collect()
    }

    fn exchange<'a>(&'a self, input: Input<'a>) -> Exchange<'a> {
        async move {
            let actor = self.actor.as_ref().map(|(token, _)| afresh(token)).transpose()?;
            let parameters = self.purpose.after(&[
                ("grant_type", Some(TOKEN_EXCHANGE)),
                ("subject_token", input.token),
                ("subject_token_type", Some(self.subject_type.urn())),
                ("requested_token_type", self.requested_type.map(TokenType::urn)),
                ("actor_token", actor.as_ref().map(Secret::expose)),
                ("actor_token_type", self.actor.as_ref().map(|(_, kind)| kind.urn())),
            ]);
            self.client.grant(input.http, &parameters).await?.issued(self.requested_type)
        }
        .boxed()
    }
}
