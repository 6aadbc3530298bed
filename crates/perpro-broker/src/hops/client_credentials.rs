//! The gateway's own account, which is the same for every caller.

use futures_util::FutureExt;
use perpro_core::{Identity, Secret};
use perpro_settings::Field;

use super::{Purpose, token_client};
use crate::hop::{Account, Exchange, Hop, Input};
use crate::oauth::{Style, TokenClient};
use crate::{Failure, Form};

struct ClientCredentials {
    client: TokenClient,
    purpose: Purpose,
}

pub(super) fn read(field: &Field<'_>) -> Option<Box<dyn Hop>> {
    let client = token_client(field, &Purpose::KEYS, None, Style::Basic)?.confidential(field)?;
    Some(Box::new(ClientCredentials { purpose: Purpose::read(field, &client), client }))
}

impl Hop for ClientCredentials {
    fn takes(&self, form: Form) -> bool {
        form == Form::Nothing
    }

    fn scope(&self) -> Option<&str> {
        self.purpose.scope.as_deref()
    }

    fn audience(&self) -> &str {
        &self.purpose.name
    }

    fn account(&self, _: Option<&Identity>) -> Result<Account, Failure> {
        Ok(Account::Shared)
    }

    fn general_account(&self) -> Account {
        Account::Shared
    }

    fn secrets(&self) -> Vec<Secret> {
        self.client.secrets()
    }

    fn exchange<'a>(&'a self, input: Input<'a>) -> Exchange<'a> {
        let parameters = self.purpose.after(&[("grant_type", Some("client_credentials"))]);
        async move { self.client.grant(input.http, &parameters).await?.issued(None) }.boxed()
    }
}
