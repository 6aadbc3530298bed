//! Google's Security Token Service, for workload and workforce identity federation.

use futures_util::FutureExt;
use perpro_settings::Field;

use super::address;
use crate::hop::{Exchange, Hop, Input};
use crate::oauth::{ClientAuth, TOKEN_EXCHANGE, TokenClient, TokenType};

pub(super) const CLOUD_PLATFORM: &str = "https://www.googleapis.com/auth/cloud-platform";

struct GoogleSts {
    client: TokenClient,
    audience: String,
    scope: String,
    subject_type: TokenType,
    options: Option<String>,
}

pub(super) fn read(field: &Field<'_>) -> Option<Box<dyn Hop>> {
    let keys = ["audience", "scope", "subject_token_type", "user_project"];
    let url = address(field, &keys, Some("https://sts.googleapis.com/v1/token".into()));
    let audience =
        field.required("audience", r#"name the pool's provider, from "//iam.googleapis.com/""#);
    Some(Box::new(GoogleSts {
        client: TokenClient { url: url?, auth: ClientAuth::Public(None).into() },
        audience: audience?,
        scope: field.words("scope").unwrap_or(CLOUD_PLATFORM.into()),
        subject_type: TokenType::read(field, "subject_token_type").unwrap_or(TokenType::Jwt),
        options: field
            .optional("user_project")
            .map(|project| serde_json::json!({ "userProject": project }).to_string()),
    }))
}

impl Hop for GoogleSts {
    fn scope(&self) -> Option<&str> {
        Some(&self.scope)
    }

    fn audience(&self) -> &str {
        &self.audience
    }

    fn exchange<'a>(&'a self, input: Input<'a>) -> Exchange<'a> {
        let parameters = [
            ("grant_type", Some(TOKEN_EXCHANGE)),
            ("audience", Some(&*self.audience)),
            ("scope", Some(&*self.scope)),
            ("requested_token_type", Some(TokenType::Access.urn())),
            ("subject_token", input.token),
            ("subject_token_type", Some(self.subject_type.urn())),
            ("options", self.options.as_deref()),
        ];
        async move { self.client.grant(input.http, &parameters).await?.issued(Some(TokenType::Access)) }.boxed()
    }
}
