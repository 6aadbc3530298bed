//! Asking an issuer about an opaque token (RFC 7662).

use std::time::Duration;

use perpro_core::Secret;
use perpro_http::Address;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::{OnceCell, Semaphore};

use crate::claims::Claims;
use crate::issuer::Issuer;
use crate::{Cause, Rejection};

/// Made-up tokens must not turn the gateway into a flood against the issuer.
const AT_ONCE: usize = 32;
const LONGEST_WAIT: Duration = Duration::from_secs(15);

pub struct Introspection {
    /// From discovery if absent.
    pub url: Option<Address>,
    pub client_id: String,
    pub client_secret: Secret,
    /// Only tokens that start with this are sent here.
    pub prefix: String,
    /// How long an answer is believed, and so how late a revocation can be seen.
    pub cache: Duration,
}

pub(crate) struct State {
    endpoint: OnceCell<Address>,
    turns: Semaphore,
}

impl Default for State {
    fn default() -> Self {
        Self { endpoint: OnceCell::new(), turns: Semaphore::new(AT_ONCE) }
    }
}

impl Issuer {
    /// The claims of a token that the issuer calls active.
    pub(crate) async fn introspect(
        &self,
        how: &Introspection,
        token: &str,
    ) -> Result<Claims, Rejection> {
        let answer = tokio::time::timeout(LONGEST_WAIT, self.ask(how, token)).await;
        let claims =
            answer.unwrap_or_else(|_| Err("too many are waiting".into())).map_err(|failure| {
                Cause::Unverifiable
                    .because(format_args!("introspection at {}: {failure}", self.settings.name))
            })?;
        if claims.get("active") != Some(&Value::Bool(true)) {
            return Err(Cause::Inactive.into());
        }
        if claims.get("iss").is_some() && !claims.text("iss").is_some_and(|iss| self.resembles(iss))
        {
            return Err(Cause::WrongIssuer.into());
        }
        let kinds =
            ["token_type", "token_use", "typ"].into_iter().filter_map(|claim| claims.text(claim));
        for kind in kinds.map(str::to_ascii_lowercase) {
            if kind == "dpop" {
                return Err(Cause::SenderConstrained.into());
            }
            if kind.starts_with("refresh") || matches!(&*kind, "offline" | "id" | "id_token") {
                return Err(Cause::Claim.because("it is not an access token"));
            }
        }
        Ok(claims)
    }

    async fn ask(&self, how: &Introspection, token: &str) -> Result<Claims, String> {
        let _turn = self.introspecting.turns.acquire().await;
        let endpoint = self.introspecting.endpoint.get_or_try_init(async || {
            if let Some(url) = &how.url {
                return Ok(url.clone());
            }
            let found = self.discover().await?.introspection_endpoint;
            let found = found.ok_or("its metadata has no introspection_endpoint")?;
            self.settings
                .address
                .join(&found)
                .map_err(|error| format!("introspection_endpoint: {error}"))
        });
        let endpoint = endpoint.await?;

        let mut request =
            perpro_http::form(&[("token", Some(token)), ("token_type_hint", Some("access_token"))]);
        perpro_http::authorize_client(&mut request, &how.client_id, &how.client_secret);
        let answer: Box<RawValue> =
            self.client.fetch(endpoint, request).await.map_err(|e| e.to_string())?;
        Claims::parse(answer.get().to_owned())
            .ok_or_else(|| "the answer is not a JSON object".into())
    }
}
