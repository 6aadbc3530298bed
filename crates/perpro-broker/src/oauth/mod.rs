//! The one client for every OAuth grant.

mod client_auth;
mod client_key;
mod reply;

use std::sync::Arc;

use jiff::Timestamp;
use perpro_core::Secret;
use perpro_http::{Address, Client};
use perpro_settings::Field;

use crate::Failure;
pub(crate) use client_auth::afresh;
pub use client_auth::{CLIENT_KEYS, ClientAuth, Style};
pub use reply::{Reply, TokenType};

pub(crate) const TOKEN_EXCHANGE: &str = "urn:ietf:params:oauth:grant-type:token-exchange";
pub(crate) const JWT_BEARER: &str = "urn:ietf:params:oauth:grant-type:jwt-bearer";

#[derive(Clone)]
pub struct TokenClient {
    pub url: Address,
    pub auth: Arc<ClientAuth>,
}

impl TokenClient {
    /// For a grant that only a client with a credential may use.
    pub(crate) fn confidential(self, field: &Field<'_>) -> Option<Self> {
        match *self.auth {
            ClientAuth::Public(_) => field.reject(
                "the client has no credential",
                "add client_secret, client_key or client_assertion",
            ),
            _ => Some(self),
        }
    }

    /// Parameters without a value are left out.
    pub async fn grant(
        &self,
        http: &Client,
        parameters: &[(&str, Option<&str>)],
    ) -> Result<Reply, Failure> {
        let (request, sent) = (self.auth.request(&self.url, parameters)?, Timestamp::now());
        Reply::read(&http.exchange(&self.url, request).await?, sent)
    }

    pub(crate) fn secrets(&self) -> Vec<Secret> {
        self.auth.secret().into_iter().collect()
    }
}
