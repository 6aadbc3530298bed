//! Microsoft Entra's on-behalf-of flow.

use futures_util::FutureExt;
use perpro_core::Secret;
use perpro_settings::Field;

use super::token_client;
use crate::hop::{Exchange, Hop, Input};
use crate::oauth::{JWT_BEARER, Style, TokenClient};

/// Entra has no audience parameter: the scope names the API.
struct EntraObo {
    client: TokenClient,
    scope: String,
}

pub(super) fn read(field: &Field<'_>) -> Option<Box<dyn Hop>> {
    field.need("scope", r#"name the API, like "api://tracker/.default""#);
    let tenant = match field.get("token_url") {
        Some(_) => field.optional("tenant"),
        None => Some(field.required("tenant", "give the directory's id, or token_url")?),
    };
    let url = tenant
        .map(|tenant| format!("https://login.microsoftonline.com/{tenant}/oauth2/v2.0/token"));
    let client =
        token_client(field, &["tenant", "scope"], url, Style::Post)?.confidential(field)?;
    Some(Box::new(EntraObo { client, scope: field.words("scope")? }))
}

impl Hop for EntraObo {
    fn scope(&self) -> Option<&str> {
        Some(&self.scope)
    }

    fn audience(&self) -> &str {
        &self.scope
    }

    fn secrets(&self) -> Vec<Secret> {
        self.client.secrets()
    }

    fn exchange<'a>(&'a self, input: Input<'a>) -> Exchange<'a> {
        let parameters = [
            ("grant_type", Some(JWT_BEARER)),
            ("assertion", input.token),
            ("requested_token_use", Some("on_behalf_of")),
            ("scope", Some(&*self.scope)),
        ];
        async move { self.client.grant(input.http, &parameters).await?.issued(None) }.boxed()
    }
}
